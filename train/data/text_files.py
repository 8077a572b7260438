"""Reading the text files that hold labels, with errors that say where."""

import csv
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from ...runtime.errors import AdventrtError, reason

_FAULTS = (
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
    ArithmeticError,
    SyntaxError,
    csv.Error,
)


@contextmanager
def parsing(place: object, expected: str) -> Iterator[None]:
    """Whatever a file's contents make the block raise becomes a message that names `place`."""
    try:
        yield
    except RecursionError:
        raise AdventrtError(f"{place} is not {expected} (it is nested too deeply)") from None
    except _FAULTS as error:
        why = f"it lacks {error}" if isinstance(error, KeyError) else reason(error)
        raise AdventrtError(f"{place} is not {expected} ({why}); mend it") from error


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise AdventrtError(f"{path} is not UTF-8 text; save it as UTF-8") from error


def read_lines(path: Path) -> dict[int, str]:
    """By line number, without blank lines or spaces at the ends."""
    # Not `splitlines`, which would also break a line at a form feed, and so shift every id.
    lines = (line.strip() for line in read_text(path).split("\n"))
    return {number: line for number, line in enumerate(lines, 1) if line}


def load_json(path: Path) -> Any:
    return json.loads(read_text(path))


def load_xml(path: Path) -> ElementTree.Element:
    return ElementTree.fromstring(path.read_bytes().removeprefix(b"\xef\xbb\xbf").lstrip())


def load_yaml(path: Path) -> Any:
    """Every value stays text, so that a class may be called `no` or `007`."""
    import yaml

    try:
        return yaml.load(read_text(path), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise ValueError(" ".join(str(error).split())) from error
