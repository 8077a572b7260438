"""The names of sources: live or on disk, whole or in part, and fit to show without a password.

One part of a recording is named `PATH#PART`, as in `drive.mcap#/front/image` or `clip.mp4#2`.
"""

import re
import shlex
from collections.abc import Iterable
from os.path import lexists
from pathlib import Path

from ..errors import AdventrtError
from ..files import StrPath

SCHEMES = ("rtsp", "rtsps", "udp", "tcp", "srt")
GSTREAMER = "gst"
_PIPELINE = re.compile(r"\s*gst:", re.I)
_URL = re.compile(r"\s*([a-z][a-z0-9+.-]+):/+", re.I)  # `Path` turns a URL's two slashes into one
_BARE_LOGIN = re.compile(r"\s*[^\s/:@]+:.*@", re.S)  # an address whose scheme was forgotten
# Cameras call a password many things, so all from the first setting that is not known to be safe.
_SECRET = re.compile(r"((?<!channel)(?<!subtype)(?<!stream)(?<!profile)=).*", re.I | re.S)
_SECRET_PROPERTY = re.compile(
    r"[\w:-]*(pass|pw|secret|token|key(?!-|frame)|auth|cred|cookie|header|streamid|user-id)[\w-]*=",
    re.I,
)
_ADDRESS_WITHIN = re.compile(r"[a-z][a-z0-9+.-]+:/|(?<==)[^\s/:@=]+:.*@", re.I | re.S)
_SHORTEST_SCRUBBED = 3  # shorter words are too common to be hidden wherever they occur


def scheme_of(name: StrPath) -> str:
    """Empty for a path."""
    text = str(name)
    if _PIPELINE.match(text):
        scheme = GSTREAMER
    elif match := _URL.match(text):
        scheme = match[1].lower()
    elif _BARE_LOGIN.match(text):
        scheme = "unknown"
    else:
        return ""
    return "" if lexists(text.partition("/")[0]) else scheme


def is_live(name: StrPath) -> bool:
    return bool(scheme_of(name)) or Path(name).is_char_device()


def url_of(name: StrPath) -> str:
    if (scheme := scheme_of(name)) not in SCHEMES:
        raise AdventrtError(
            f"{shown(name)} is not a kind of stream that can be read; "
            f"give a file, a V4L2 device, gst:PIPELINE, or an address in {', '.join(SCHEMES)}"
        )
    return _URL.sub(f"{scheme}://", str(name).strip(), count=1)


def pipeline_words(name: StrPath) -> list[str]:
    """Split and unquoted as a shell would, with nothing expanded. Empty if a quote is left open."""
    try:
        return shlex.split(str(name).partition(":")[2].replace("\\\n", " "))
    except ValueError:
        return []


def shown(name: StrPath) -> str:
    """The only form of a source's name that may be logged or written."""
    scheme = scheme_of(name)
    if scheme == GSTREAMER:
        return f"{GSTREAMER}:{_shown_pipeline(pipeline_words(name)) or '***'}"
    if scheme:
        return _shown_address(str(name))
    if (secret := _SECRET_PROPERTY.match(str(name))) and not lexists(path_and_part(name)[0]):
        return f"{secret[0]}***"  # one word of a pipeline that was not quoted
    return str(name)


def _shown_address(address: str) -> str:
    match = _URL.match(address)
    scheme, rest = (match[1].lower(), address[match.end() :]) if match else ("unknown", address)
    # An @ inside `password=` must not be taken for the end of a login, nor the other way round.
    login, secret = rest.rfind("@"), _SECRET.search(rest)
    if secret and secret.end(1) <= login:
        return f"{scheme}://***"
    hidden_login = "***@" if login > 0 else ""
    return f"{scheme}://{hidden_login}" + _SECRET.sub(r"\1***", rest[login + 1 :])


def _with_whole_assignments(words: list[str]) -> list[str]:
    """GStreamer allows spaces round an `=`."""
    joined: list[str] = []
    for word in words:
        is_open = bool(joined) and joined[-1].endswith("=") and joined[-1].count("=") == 1
        if joined and word != "!" and (word.startswith("=") or is_open):
            joined[-1] += word
        else:
            joined.append(word)
    return joined


def _shown_pipeline(words: list[str]) -> str:
    """A password with a space in it may run on into the words that follow."""
    kept, left, after_secret = [], _with_whole_assignments(words), False
    while left:
        word = left.pop(0)
        if secret := _SECRET_PROPERTY.search(word):
            address = _ADDRESS_WITHIN.search(word, 0, secret.start())
        else:
            address = _ADDRESS_WITHIN.search(word)
        if address and not word[address.start() :].startswith("file:"):
            later_addresses = (at for at, x in enumerate(left) if _URL.search(x))
            own = left[: next(later_addresses, len(left))]
            run_on = max((at + 1 for at, x in enumerate(own) if "@" in x), default=0)
            whole, left = " ".join([word[address.start() :], *left[:run_on]]), left[run_on:]
            kept.append(word[: address.start()] + _shown_address(whole))
            after_secret = kept[-1].endswith("***")
        elif secret:
            kept.append(f"{word[: secret.end()]}***")
            after_secret = True
        elif word == "!" or not after_secret:
            kept.append(word)
            after_secret = False
        elif word.startswith(("location=", "latency=", "protocols=", "name=")):
            kept.append(word)
    return " ".join(kept)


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
    if scheme_of(name) == GSTREAMER:
        element = shown(name).partition(":")[2].partition("!")[0]
        return "-".join([GSTREAMER, *re.findall(r"[\w.]+", element)])[:80].strip(".")
    if scheme_of(name):
        host_and_path = shown(name).rpartition("@")[2].rpartition("://")[2].partition("?")[0]
        return "-".join(re.findall(r"[\w.]+", host_and_path))[:80].strip(".") or "stream"
    path, part = path_and_part(shown(name))
    whole = (path.resolve().name if path.is_dir() else path.stem).strip(".") or "source"
    return "-".join([whole, *re.findall(r"\w+", part)])


def without_secrets(message: str, names: Iterable[object]) -> str:
    """For messages that may quote a name: as typed, as a path, in another case, or in pieces."""
    texts = [x for x in names if isinstance(x, str)]
    within = [x[found.start() :] for x in texts if (found := _ADDRESS_WITHIN.search(x))]
    secret = [x for x in texts + within if shown(x) != x]
    for name in sorted(secret, key=len, reverse=True):
        for form in (name, str(Path(name))):
            message = message.replace(form, shown(name))
    for name in secret:
        for word in _hidden_words(name):
            alone = rf"(?<![^\W_])(?<!--){re.escape(word)}(?![^\W_])"
            message = re.sub(alone, "***", message, flags=re.I)
    return message


def _hidden_words(name: str) -> set[str]:
    """Those that `shown` leaves out, but for a login's user, who is often `camera` or `stream`."""
    without_user = re.sub(r"(:/+)[^\s/:@]+:", r"\1", name)
    words, safe = (set(re.findall(r"[^\W_]+", x.lower())) for x in (without_user, shown(name)))
    return {word for word in words - safe if len(word) >= _SHORTEST_SCRUBBED}


def check_not_live(name: StrPath) -> None:
    if is_live(name):
        raise AdventrtError(f"{shown(name)} is a live source; record it, and give the file")
