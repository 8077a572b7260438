"""Writing that never leaves half a file or mixes with earlier results, and versioned JSON."""

import fcntl
import itertools
import json
import os
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from .errors import AdventrtError, reason

StrPath = str | os.PathLike[str]


def user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "adventrt"


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def scratch_beside(path: Path) -> Iterator[Path]:
    """A free, hidden name in `path`'s folder. Whatever is left under it gets removed."""
    scratch = path.with_name(f".{uuid.uuid4().hex[:8]}{path.suffix}")
    try:
        yield scratch
    finally:
        remove(scratch)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A temporary name that becomes `path` if the block succeeds."""
    with scratch_beside(path) as scratch:
        yield scratch
        scratch.replace(path)


def write_json(path: Path, content: dict[str, Any], file_format: int) -> None:
    text = json.dumps({"format": file_format, **content}, indent=2)
    with atomic(path) as scratch:
        scratch.write_text(text + "\n", encoding="utf-8")


def read_json(path: Path, newest_format: int) -> dict[str, Any]:
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
        found = int(content.pop("format"))
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise AdventrtError(
            f"{path} is missing or damaged ({reason(error)}); copy or create it again"
        ) from error
    if found > newest_format:
        raise AdventrtError(
            f"{path} has format {found}, and this version reads up to {newest_format}; "
            "upgrade adventrt"
        )
    return content


def numbered(name: str) -> Iterator[str]:
    """`name`, `name-2`, `name-3`..."""
    return (f"{name}-{number}" if number > 1 else name for number in itertools.count(1))


@contextmanager
def claimed(folder: Path) -> Iterator[Path]:
    """Own `folder` for the block, or raise if another run does. Check its contents after this.

    The claim is a lock that the system drops with the process, so none outlives a kill. Folders
    that it had to make are removed if nothing was written to them.
    """
    if folder.exists() and not folder.is_dir():
        raise AdventrtError(f"{folder} is a file; --out takes a folder")
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    handle = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(handle)
        raise AdventrtError(
            f"another run is writing to {folder}; wait for it, or choose another --out"
        ) from None
    try:
        yield folder
    finally:
        with suppress(OSError):
            for path in made:
                path.rmdir()
        os.close(handle)


@contextmanager
def new_folder(parent: Path, name: str) -> Iterator[Path]:
    """The first of `numbered(name)` that is free, claimed. It goes if left empty."""
    made = [] if parent.exists() else [parent]
    for path in map(parent.joinpath, numbered(name)):
        with suppress(FileExistsError):
            path.mkdir(parents=True)
            break
    try:
        yield path
    finally:
        with suppress(OSError):
            for folder in (path, *made):
                folder.rmdir()


def check_output(folder: Path, names: Sequence[str], *, overwrite: bool) -> None:
    """Refuse to replace `names`, unless asked to and the first of them shows they are ours."""
    if folder.exists() and not folder.is_dir():
        raise AdventrtError(f"{folder} is a file; --out takes a folder")
    taken = [name for name in names if (folder / name).exists()]
    if taken and names[0] not in taken:
        raise AdventrtError(
            f"{folder / taken[0]} is in the way and is no earlier result; choose another --out"
        )
    if taken and not overwrite:
        raise AdventrtError(
            f"{folder} holds earlier results; choose another --out, or add --overwrite"
        )


def clear_output(folder: Path, names: Sequence[str]) -> None:
    """Make `folder` exist without the entries in `names`. Anything else in it stays."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in reversed(names):
        remove(folder / name)


def newest_with(folder: Path, marker: str) -> list[Path]:
    """The subfolders that have a `marker` file, the one written last first."""
    found = [path for path in folder.glob(f"*/{marker}") if not path.parent.name.startswith(".")]
    return [path.parent for path in sorted(found, key=lambda path: -path.stat().st_mtime_ns)]
