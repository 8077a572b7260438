"""`gst:PIPELINE`: a user's GStreamer pipeline as a live source's feed."""

import re
import threading
import time
from collections.abc import Iterator
from contextlib import closing
from fractions import Fraction
from functools import partial

from ..errors import AdventrtError
from ..files import StrPath
from ..frames import Rgb, Yuv420
from .addresses import pipeline_words, shown, without_secrets
from .gstreamer import INSTALL, START_SECONDS, Buffer, Pipeline, PipelineError
from .live import SILENCE_SECONDS, UNKNOWN_RATE, Arrival, LostError

# `videoconvert` passes these through untouched, and makes the nearest of them from any other.
_CONVERTER = ["!", "videoconvert", "!", "video/x-raw,format={NV12,I420,RGB}"]
_FROM_NETWORK = re.compile(r"\b(rtsp|rtmp2?|udp|tcp\w+|srt\w*|souphttp|shm)src\b|\b(?!file)\w+:/")
_FROM_FILE = re.compile(r"filesrc\b|\bfile:/")
_HOPELESS = re.compile(r"erroneous pipeline|Unauthorized|Forbidden|Not authorized", re.I)


class PipelineFeed:
    """A pipeline that fails is started again. One that ends is over, unless it reads a network."""

    start_seconds = START_SECONDS

    def __init__(self, name: StrPath) -> None:
        self._name, self.rate = str(name), UNKNOWN_RATE
        self._words = _without_appsink(pipeline_words(name))
        if not self._words:
            raise AdventrtError(
                f"{shown(name)} is no pipeline; quote all of it, with its own quotes closed, "
                "as in 'gst:v4l2src ! videoconvert'"
            )
        self._is_remote = bool(_FROM_NETWORK.search(self._name))

    def arrivals(self, closed: threading.Event) -> Iterator[Arrival]:
        try:
            with closing(Pipeline([*self._words, *_CONVERTER], paced=True)) as pipeline:
                yield from self._read(pipeline, closed)
        except EOFError:
            if self._is_remote:
                raise LostError("the stream ended") from None
        except PipelineError as error:
            cause = without_secrets(str(error), [self._name]) + self._hint(str(error))
            if _FROM_FILE.search(self._name):  # to start again would repeat its frames
                raise AdventrtError(f"{shown(self._name)} failed ({cause}); check it") from None
            hopeless = not self._is_remote or bool(_HOPELESS.search(str(error)))
            raise LostError(cause, is_hopeless=hopeless) from None

    def _read(self, pipeline: Pipeline, closed: threading.Event) -> Iterator[Arrival]:
        last = None
        while not closed.is_set():
            if buffer := pipeline.read(0.1):
                last, self.rate = time.monotonic(), buffer.caps.rate or self.rate
                yield Arrival(partial(_picture, buffer), last)
            elif last and time.monotonic() - last > max(SILENCE_SECONDS, 3 / float(self.rate)):
                raise LostError("it fell silent")

    def _hint(self, cause: str) -> str:
        if re.search(r'no element "(gdppay|videoconvert)"', cause):
            return f"; {INSTALL}"
        if "to videoconvert" not in cause and "not-negotiated" not in cause:
            return ""
        if "NVMM" in self._name or "nvv4l2" in self._name or "nvargus" in self._name:
            return "; it must end in ordinary memory, as after `nvvidconv ! video/x-raw`"
        return "; it must end in raw video, with no sink, in a mode that its source has"


def _without_appsink(words: list[str]) -> list[str]:
    """A pipeline that was written for OpenCV ends in one."""
    last_link = max((at for at, word in enumerate(words) if word == "!"), default=0)
    return words[:last_link] if words[last_link + 1 : last_link + 2] == ["appsink"] else words


def _picture(buffer: Buffer, keep_yuv: bool) -> tuple[Rgb | Yuv420, Fraction]:
    picture = buffer.picture()
    if isinstance(picture, Yuv420) and not keep_yuv:
        return picture.rgb(), buffer.caps.pixel_aspect
    return picture, buffer.caps.pixel_aspect
