"""A network stream or a V4L2 camera, read by FFmpeg, as a live source's feed."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from fractions import Fraction
from functools import partial
from typing import Any

import av
from av.container import InputContainer

from ..console import log
from ..errors import reason
from ..files import StrPath
from ..frames import Rgb, Yuv420
from . import v4l2
from .addresses import scheme_of, shown, url_of
from .decoding import JETSON, SOFTWARE_DECODER, NoVideoError, Pictures, open_input
from .gstreamer import PipelineError
from .jetson import Decoder, jetson_decoder
from .live import SILENCE_SECONDS, UNKNOWN_RATE, Arrival, LostError

_MOST_BACKLOG_SECONDS = 1
_HIGHEST_RATE = 240  # above which FFmpeg has guessed it from the clock's ticks
_OPTIONS = {
    "rtsp_flags": "prefer_tcp",  # lost UDP packets smear the picture until the next key frame
    "allowed_media_types": "video",
    "analyzeduration": "200000",
    "fpsprobesize": "0",
    "overrun_nonfatal": "1",
}
_REFUSALS = (av.HTTPUnauthorizedError, av.HTTPForbiddenError)


class StreamFeed:
    start_seconds = 10

    def __init__(self, name: StrPath, decoder: str = SOFTWARE_DECODER) -> None:
        self._name, self._decoder, self.rate = shown(name), decoder, UNKNOWN_RATE
        self._is_device = not scheme_of(name)
        self._address = str(name) if self._is_device else url_of(name)
        self._mode: dict[str, str] = {}

    def arrivals(self, closed: threading.Event) -> Iterator[Arrival]:
        try:
            with self._open() as container:
                yield from self._read(container, closed)
        except (av.FFmpegError, OSError, NoVideoError) as error:
            # FFmpeg's errors quote the address, password and all; `reason` takes only the cause.
            cause = "it fell silent" if isinstance(error, av.ExitError) else reason(error)
            hopeless = self._is_device or isinstance(error, _REFUSALS)
            raise LostError(cause, is_hopeless=hopeless) from None
        except PipelineError as error:
            self._decoder = SOFTWARE_DECODER
            log.warning(f"{self._name}: {JETSON} gave up ({error}); decoding in software")
            raise LostError("its decoder changed") from None
        raise LostError("the stream ended")

    def _open(self) -> InputContainer:
        if not self._is_device:
            return open_input(self._address, self._decoder, _OPTIONS, timeout=SILENCE_SECONDS)
        # Asked once, as a camera that is plugged in again has forgotten it.
        self._mode = self._mode or v4l2.mode_options(self._address)
        return open_input(
            self._address, self._decoder, self._mode, format="v4l2", timeout=SILENCE_SECONDS
        )

    def _read(self, container: InputContainer, closed: threading.Event) -> Iterator[Arrival]:
        pictures = Pictures(container, self._name)
        pictures.stream.codec_context.thread_type = "SLICE"  # frame threads hold frames back
        if pictures.rate <= _HIGHEST_RATE:
            self.rate = pictures.rate
        clock = _CaptureClock(float(self.rate))
        with closing(_Decoding(pictures, self.rate, self._decoder == JETSON)) as decoding:
            for packet in container.demux(pictures.stream):
                captured = clock.of(packet)
                if closed.is_set() or clock.is_behind:
                    raise LostError("it comes faster than it can be decoded")
                for picture in decoding.decode(packet):
                    yield Arrival(picture, captured)
                clock.idle()


class _Decoding:
    """In FFmpeg; and on a Jetson's decoder from the first key frame after a plain picture."""

    def __init__(self, pictures: Pictures, rate: Fraction, has_jetson: bool) -> None:
        self._pictures, self._wait_seconds = pictures, float(0.5 / rate)
        self._may_move, self._has_moved = has_jetson, False
        self._jetson: Decoder | None = None

    def decode(
        self, packet: "av.Packet[Any]"
    ) -> list[Callable[[bool], tuple[Rgb | Yuv420, Fraction]]]:
        if self._jetson and packet.size and (self._has_moved or packet.is_keyframe):
            self._has_moved = True
            return [x.picture for x in self._jetson.decode(packet, self._wait_seconds)]
        try:
            frames = packet.decode()
        except av.FFmpegError:  # joining in mid-stream, or a lost packet
            return []
        if frames and self._may_move:
            self._may_move = False
            self._jetson = jetson_decoder(self._pictures, frames[0], strict=False)
        return [partial(self._pictures.upright, decoded) for decoded in frames]

    def close(self) -> None:
        if self._jetson:
            self._jetson.close()


class _CaptureClock:
    """When each packet reached this machine, on the monotonic clock.

    One that had to be waited for has just come. Others sat in a buffer, and are dated from the
    last one that did not, by the stream's own stamps.
    """

    def __init__(self, rate: float) -> None:
        self._short_wait = 0.25 / rate
        self._offset = math.inf
        self._idle_since = self._waited_at = time.monotonic()
        self.is_behind = False

    def idle(self) -> None:
        self._idle_since = time.monotonic()

    def of(self, packet: "av.Packet[Any]") -> float:
        now = time.monotonic()
        if packet.dts is None or packet.time_base is None:
            return now
        offset = now - float(packet.dts * packet.time_base)
        if now - self._idle_since > self._short_wait or offset < self._offset:
            self._offset, self._waited_at = offset, now
        backlog = offset - self._offset
        self.is_behind = min(backlog, now - self._waited_at) > _MOST_BACKLOG_SECONDS
        return now - backlog
