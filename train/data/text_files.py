"""The small text files that people type: lists of classes, and boxes."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ...cpp_ops.arguments import MAX_CLASSES
from ...runtime.classes import class_key
from ...runtime.errors import AdventrtError


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise AdventrtError(f"{path} is not UTF-8 text; save it as UTF-8") from error


def read_lines(path: Path) -> dict[int, str]:
    """By line number, without blank lines or stray spaces."""
    lines = (" ".join(line.split()) for line in read_text(path).splitlines())
    return {number: line for number, line in enumerate(lines, 1) if line}


def checked_classes(
    names: Sequence[str], origin: object, fewest: int = 2, most: int = MAX_CLASSES
) -> tuple[str, ...]:
    if not fewest <= len(names) <= most:
        raise AdventrtError(
            f"{origin} names {len(names)} classes; list {fewest} to {most}, one a line"
        )
    name, count = Counter(map(class_key, names)).most_common(1)[0]
    if count > 1:
        raise AdventrtError(f"{origin} names {name!r} {count} times; give each id its own name")
    return tuple(names)
