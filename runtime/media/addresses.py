"""Telling a live source from a file, and naming it without its password."""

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


def short_name(name: StrPath) -> str:
    """A name for the source's folder of results."""
    if scheme_of(name):
        host_and_path = shown(name).rpartition("@")[2].rpartition("://")[2].partition("?")[0]
        return "-".join(re.findall(r"[\w.]+", host_and_path))[:80].strip(".") or "stream"
    path = Path(name).resolve() if Path(name).is_dir() else Path(name)
    return (path.name if path.is_dir() else path.stem).strip(".") or "source"


def without_secrets(message: str, names: Iterable[object]) -> str:
    """For errors that took an address for a path."""
    for name in (x for x in names if isinstance(x, str) and scheme_of(x)):
        for form in (name, str(Path(name))):
            message = message.replace(form, shown(name))
    return message


def check_not_live(name: StrPath) -> None:
    if is_live(name):
        raise AdventrtError(f"{shown(name)} is a live source; record it, and give the file")
