"""The names of sources: live or on disk, whole or in part, and fit to show without a password.

One part of a recording is named `PATH#PART`, as in `drive.mcap#/front/image` or `clip.mp4#2`.
"""

import re
from collections.abc import Iterable
from os.path import lexists
from pathlib import Path

from ..errors import AdventrtError
from ..files import StrPath

SCHEMES = ("rtsp", "rtsps", "udp", "tcp", "srt")
_URL = re.compile(r"\s*([a-z][a-z0-9+.-]+):/+", re.I)  # `Path` turns a URL's two slashes into one
_BARE_LOGIN = re.compile(r"\s*[^\s/:@]+:.*@", re.S)  # an address whose scheme was forgotten
# Cameras call a password many things, so all from the first setting that is not known to be safe.
_SECRET = re.compile(r"((?<!channel)(?<!subtype)(?<!stream)(?<!profile)=).*", re.I | re.S)


def scheme_of(name: StrPath) -> str:
    """Empty for a path."""
    match = _URL.match(str(name))
    if not (match or _BARE_LOGIN.match(str(name))) or lexists(str(name).partition("/")[0]):
        return ""
    return match[1].lower() if match else "unknown"


def is_live(name: StrPath) -> bool:
    return bool(scheme_of(name)) or Path(name).is_char_device()


def url_of(name: StrPath) -> str:
    if (scheme := scheme_of(name)) not in SCHEMES:
        raise AdventrtError(
            f"{shown(name)} is not a kind of stream that can be read; "
            f"give a file, a V4L2 device, or an address in {', '.join(SCHEMES)}"
        )
    return _URL.sub(f"{scheme}://", str(name).strip(), count=1)


def shown(name: StrPath) -> str:
    """The only form of a source's name that may be logged or written."""
    if not (scheme := scheme_of(name)):
        return str(name)
    rest = str(name)[match.end() :] if (match := _URL.match(str(name))) else str(name)
    # An @ inside `password=` must not be taken for the end of a login, nor the other way round.
    login, secret = rest.rfind("@"), _SECRET.search(rest)
    if secret and secret.end(1) <= login:
        return f"{scheme}://***"
    return f"{scheme}://" + "***@" * (login > 0) + _SECRET.sub(r"\1***", rest[login + 1 :])


def path_and_part(name: StrPath) -> tuple[Path, str]:
    """The part is empty for the whole. A path that exists is never split, whatever is in it."""
    whole, mark, part = str(name).rpartition("#")
    if mark and whole and not lexists(name) and lexists(whole):
        return Path(whole), part
    return Path(name), ""


def part_name(path: StrPath, part: str) -> str:
    return f"{path}#{part}" if part else str(path)


def absolute_name(name: StrPath) -> str | None:
    """A name that opens the same source from any folder. None for a live source."""
    if is_live(name):
        return None
    path, part = path_and_part(name)
    return part_name(path.absolute(), part)


def aliases_of(name: StrPath) -> list[str]:
    """What a user may call a source by, the closest first. The first is fit to show."""
    if scheme_of(name):
        return list(dict.fromkeys([shown(name), str(name), short_name(name)]))
    path, part = path_and_part(name)
    wholes = [str(path), str(path.absolute()), path.name, short_name(path)]
    parts = [*(part_name(x, part) for x in wholes), short_name(name), part, part.lstrip("/")]
    return list(dict.fromkeys(filter(None, [str(name), *parts, *wholes])))


def short_name(name: StrPath) -> str:
    """A name for the source's folder of results."""
    if scheme_of(name):
        host_and_path = shown(name).rpartition("@")[2].rpartition("://")[2].partition("?")[0]
        return "-".join(re.findall(r"[\w.]+", host_and_path))[:80].strip(".") or "stream"
    path, part = path_and_part(name)
    whole = (path.resolve().name if path.is_dir() else path.stem).strip(".") or "source"
    return "-".join([whole, *re.findall(r"\w+", part)])


def without_secrets(message: str, names: Iterable[object]) -> str:
    """For errors that took an address for a path."""
    for name in (x for x in names if isinstance(x, str) and scheme_of(x)):
        for form in (name, str(Path(name))):
            message = message.replace(form, shown(name))
    return message


def check_not_live(name: StrPath) -> None:
    if is_live(name):
        raise AdventrtError(f"{shown(name)} is a live source; record it, and give the file")
