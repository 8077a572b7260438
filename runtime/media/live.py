"""A camera or a network stream: always its newest frame, through stalls and reconnections."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from fractions import Fraction
from typing import Any, NamedTuple

import av

from ..console import log
from ..errors import AdventrtError, reason
from ..files import StrPath
from ..frames import Capture, Frame
from .addresses import scheme_of, shown, url_of
from .codecs import SOFTWARE, Codecs
from .decoding import NoVideoError, Pictures, open_input

FIRST_FRAME_SECONDS = 10
_SILENCE_SECONDS = 3  # after which a connection counts as lost
_RETRY_SECONDS = (0.1, 0.2, 0.4, 0.8)
_GAP_SECONDS, _GAP_INTERVALS = 1, 3
_MOST_BACKLOG_SECONDS = 1
_OPTIONS = {
    "rtsp_flags": "prefer_tcp",  # lost UDP packets smear the picture until the next key frame
    "allowed_media_types": "video",
    "analyzeduration": "200000",
    "fpsprobesize": "0",
    "overrun_nonfatal": "1",
}
_REFUSALS = (av.HTTPUnauthorizedError, av.HTTPForbiddenError)


class _Arrival(NamedTuple):
    pictures: Pictures
    decoded: av.VideoFrame
    capture: Capture


class LiveSource:
    """A thread decodes all the time, as later frames depend on earlier ones, and keeps the newest.

    It gives up after `patience` seconds with no frame. `stop` ends the frames early.
    """

    expected_frames = damage = None

    def __init__(
        self,
        name: StrPath,
        codecs: Codecs = SOFTWARE,
        patience: float | None = None,
        stop: Callable[[], bool] | None = None,
    ) -> None:
        self.name, self.rate = shown(name), Fraction(25)
        self._is_device = not scheme_of(name)
        self._address = str(name) if self._is_device else url_of(name)
        self._codecs, self._patience, self._stop = codecs, patience, stop
        self._changed, self._closed = threading.Condition(), threading.Event()
        self._newest: _Arrival | None = None
        self._first_clock: float | None = None
        self._last_clock = time.monotonic()
        self._problem, self._failure = "no frame came", ""
        self._thread = threading.Thread(target=self._watch, name="adventrt-camera", daemon=True)
        self._thread.start()

    def _watch(self) -> None:
        tries = 0
        while not self._closed.is_set():
            before = self._last_clock
            try:
                self._receive()
            except (av.FFmpegError, NoVideoError) as error:
                self._problem = _without_address(error)
                hopeless = self._is_device or isinstance(error, _REFUSALS)
                if hopeless and self._first_clock is None:
                    self._failure = f"{self.name} cannot be opened ({self._problem}); check it"
                    return
            except Exception as error:  # this thread must not end unnoticed
                own = isinstance(error, AdventrtError)
                self._failure = (
                    str(error) if own else f"{self.name} failed ({type(error).__name__})"
                )
                return
            if self._last_clock != before and not self._closed.is_set():
                log.warning(f"{self.name}: {self._problem}; reconnecting")
                tries = 0
            self._closed.wait(_RETRY_SECONDS[min(tries, len(_RETRY_SECONDS) - 1)])
            tries += 1

    def _receive(self) -> None:
        """One connection, to its end."""
        kind, options = ("v4l2", {}) if self._is_device else (None, _OPTIONS)
        with open_input(
            self._address, self._codecs, options, format=kind, timeout=_SILENCE_SECONDS
        ) as container:
            pictures = Pictures(container, self.name)
            pictures.stream.codec_context.thread_type = "SLICE"  # frame threads hold frames back
            self.rate = pictures.rate if pictures.rate <= 240 else self.rate
            clock, reconnected = _CaptureClock(float(self.rate)), True
            for packet in container.demux(pictures.stream):
                captured = clock.of(packet)
                if self._closed.is_set() or clock.is_behind:
                    self._problem = "it comes faster than it can be decoded"
                    return
                try:
                    frames = packet.decode()
                except av.FFmpegError:  # joining in mid-stream, or a lost packet
                    frames = []
                for decoded in frames:
                    self._keep(pictures, decoded, captured, reconnected)
                    reconnected = False
                clock.idle()
        self._problem = "the stream ended"

    def _keep(
        self, pictures: Pictures, decoded: av.VideoFrame, clock: float, reconnected: bool
    ) -> None:
        if self._first_clock is None:
            self._first_clock = self._last_clock = clock
        clock = max(clock, self._last_clock)
        pause = clock - self._last_clock
        is_gap = reconnected or pause > max(_GAP_SECONDS, _GAP_INTERVALS / float(self.rate))
        if is_gap and pause:
            log.warning(f"{self.name}: frames came again after a gap of {pause:.1f} s")
        capture = Capture(time.time() - (time.monotonic() - clock), clock, 0, pause * is_gap)
        with self._changed:
            if self._newest:
                capture = capture.replacing(self._newest.capture)
            self._newest, self._last_clock = _Arrival(pictures, decoded, capture), clock
            self._changed.notify()

    def _take(self, index: int, wait_seconds: float, keep_yuv: bool) -> Frame | None:
        with self._changed:
            self._changed.wait_for(lambda: self._newest, wait_seconds)
            arrival, self._newest = self._newest, None
        if arrival is None or self._first_clock is None:
            return None
        image, aspect = arrival.pictures.upright(arrival.decoded, keep_yuv=keep_yuv)
        since_first = arrival.capture.clock - self._first_clock
        return Frame(image, index, since_first, pixel_aspect=aspect, capture=arrival.capture)

    def frames(self, *, keep_yuv: bool = False) -> Iterator[Frame]:
        index = 0
        while not (self._closed.is_set() or (self._stop and self._stop())):
            if frame := self._take(index, 0.1, keep_yuv):
                yield frame
                index += 1
                continue
            patience = self._patience or (math.inf if index else FIRST_FRAME_SECONDS)
            if self._failure or time.monotonic() - self._last_clock > patience:
                raise AdventrtError(
                    self._failure
                    or f"{self.name} gave no frame for {patience:g} s ({self._problem}); "
                    "check it, or wait longer with --patience"
                )

    def refreshed(self, frame: Frame) -> Frame:
        """`frame`, or a newer one in its place if one came while it waited for its turn."""
        newer = self._take(frame.index, 0, keep_yuv=True)
        if newer and newer.capture and frame.capture:
            return replace(newer, capture=newer.capture.replacing(frame.capture))
        return frame

    def close(self) -> None:
        self._closed.set()
        self._thread.join(2 * _SILENCE_SECONDS)


def _without_address(error: Exception) -> str:
    """FFmpeg's errors quote the address, password and all; `reason` takes only their cause."""
    return "it fell silent" if isinstance(error, av.ExitError) else reason(error)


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
