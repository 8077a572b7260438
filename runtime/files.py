"""Writing that never leaves half a file or mixes with earlier results, and versioned JSON."""

import errno
import fcntl
import itertools
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from .errors import AdventrtError, reason

StrPath = str | os.PathLike[str]
DAMAGED_JSON = (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError)
"""What reading JSON raises if it is not of the shape that was written."""
_SCRATCH = ".adventrt-scratch-"
_LITTER = re.compile(  # the last is how older results named a scratch map
    rf"{re.escape(_SCRATCH)}.*|\.DS_Store|\._.*|Thumbs\.db|desktop\.ini|\.[0-9a-f]{{8}}\.png"
)
_DEEPEST_JSON = 32
_CANNOT_SYNC = (errno.EINVAL, errno.ENOTSUP)  # as some network file systems answer for a folder
_claims: set[int] = set()
"""The handles of the folders that this process owns."""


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
    scratch = path.with_name(f"{_SCRATCH}{uuid.uuid4().hex[:8]}{path.suffix}")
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


def sync(path: Path) -> None:
    """Wait until a file, or a folder's list of names, is on the disk."""
    handle = os.open(path, os.O_RDONLY)
    try:
        os.fsync(handle)
    except OSError as error:
        if error.errno not in _CANNOT_SYNC:
            raise
    finally:
        os.close(handle)


def write_durably(path: Path, text: str) -> None:
    """After a power cut the file has its old text or its new, and is never empty."""
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8")
        sync(scratch)


def write_json(path: Path, content: dict[str, Any], file_format: int) -> None:
    write_durably(path, json.dumps({"format": file_format, **content}, indent=2) + "\n")


def _check_depth(content: object) -> None:
    """What the parser can still nest may be too deep to copy, compare or write again."""
    level = [content]
    for _ in range(_DEEPEST_JSON):
        containers = (x for x in level if isinstance(x, dict | list))
        level = [item for x in containers for item in (x.values() if isinstance(x, dict) else x)]
    if level:
        raise ValueError(f"it is nested over {_DEEPEST_JSON} deep")


def read_json(path: Path, newest_format: int) -> dict[str, Any]:
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
        _check_depth(content)
        found = int(content.pop("format"))
    except (OSError, *DAMAGED_JSON) as error:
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


def _drop_inherited_claims() -> None:
    """A forked child that outlived a killed run would otherwise keep its folders locked."""
    while _claims:
        os.close(_claims.pop())


os.register_at_fork(after_in_child=_drop_inherited_claims)


def _lock(folder: Path) -> int:
    with ExitStack() as unless_locked:
        handle = os.open(folder, os.O_RDONLY)
        unless_locked.callback(os.close, handle)
        with suppress(BlockingIOError, FileNotFoundError):
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.path.samestat(os.fstat(handle), folder.stat()):  # its last owner may remove it
                unless_locked.pop_all()
                return handle
    raise AdventrtError(f"another run is writing to {folder}; wait for it, or choose another --out")


@contextmanager
def claimed(folder: Path) -> Iterator[Path]:
    """Own `folder` for the block, or raise if another run does. Check its contents after this.

    The claim is a lock that the system drops with the process, so none outlives a kill, and the
    scratch files of a killed owner are removed. So are folders that it had to make, if nothing
    was written to them.
    """
    if folder.exists() and not folder.is_dir():
        raise AdventrtError(f"{folder} is a file; --out takes a folder")
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    _claims.add(handle := _lock(folder))
    try:
        for leftover in list(folder.glob(f"{_SCRATCH}*")):
            remove(leftover)
        yield folder
    finally:
        with suppress(OSError):
            for path in made:
                path.rmdir()
        if handle in _claims:
            _claims.remove(handle)
            os.close(handle)


@contextmanager
def new_folder(parent: Path, name: str) -> Iterator[Path]:
    """Make the first of `numbered(name)` that is free. It is removed if nothing is put in it."""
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


def kept_in(folder: Path) -> list[Path]:
    """A folder's entries, if it exists, but for scratch files and what a file browser leaves."""
    entries = sorted(folder.iterdir()) if folder.is_dir() else []
    return [path for path in entries if not _LITTER.fullmatch(path.name)]


def clear_output(folder: Path, names: Sequence[str]) -> None:
    """Make `folder` exist without the entries in `names`. Anything else in it stays."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in reversed(names):
        remove(folder / name)


def newest_with(folder: Path, marker: str) -> list[Path]:
    """The subfolders that have a `marker` file, the one written last first."""
    found = [path for path in folder.glob(f"*/{marker}") if not path.parent.name.startswith(".")]
    return [path.parent for path in sorted(found, key=lambda path: -path.stat().st_mtime_ns)]
