"""A .zip as a labelling tool downloads it. It is unpacked once, into the user's cache."""

import shutil
import zipfile
import zlib
from pathlib import Path

from ...runtime.bundle import sha256
from ...runtime.console import log, progress
from ...runtime.errors import AdventrtError, reason
from ...runtime.files import scratch_beside, user_cache

_FAULTS = (OSError, EOFError, RuntimeError, ValueError, zipfile.BadZipFile, zlib.error)


def unpacked(path: Path) -> Path:
    try:
        with zipfile.ZipFile(path) as archive:
            members = [x for x in archive.infolist() if not x.filename.startswith("__MACOSX")]
            contents = ascii([(x.filename, x.file_size, x.CRC) for x in members])
            folder = user_cache() / "sets" / sha256(contents.encode())[:16]
            if not folder.is_dir():
                _unpack(archive, members, folder)
                log.info(f"Unpacked {path} into {folder}")
    except _FAULTS as error:
        raise AdventrtError(
            f"{path} could not be unpacked ({reason(error)}); download it again, "
            "or unpack it yourself and give the folder"
        ) from error
    return folder


def _unpack(archive: zipfile.ZipFile, members: list[zipfile.ZipInfo], folder: Path) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    needed, free = sum(x.file_size for x in members), shutil.disk_usage(folder.parent).free
    if needed > free:
        raise AdventrtError(
            f"{archive.filename} holds {needed / 1e9:.1f} GB, and {folder.parent} has room for "
            f"{free / 1e9:.1f}; unpack it elsewhere and give that folder"
        )
    with scratch_beside(folder) as scratch, progress("Unpacking", len(members)) as advance:
        scratch.mkdir()
        for member in members:
            member.filename = member.filename.replace("\\", "/")  # as PowerShell writes them
            archive.extract(member, scratch)  # which keeps every name inside `scratch`
            advance()
        try:
            scratch.rename(folder)
        except OSError:
            if not folder.is_dir():  # else another process has just unpacked it
                raise
