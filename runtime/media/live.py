"""A live source: always its feed's newest frame, through stalls and reconnections."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple, Protocol

from ..console import log
from ..errors import AdventrtError
from ..files import StrPath
from ..frames import Capture, Frame, Rgb, Yuv420
from .addresses import shown

SILENCE_SECONDS = 3  # after which a connection counts as lost
UNKNOWN_RATE = Fraction(25)
_RETRY_SECONDS = (0.1, 0.2, 0.4, 0.8)
_GAP_SECONDS, _GAP_INTERVALS = 1, 3


class LostError(Exception):
    """A connection is gone, or could not be made. The text holds no password."""

    def __init__(self, cause: str, *, is_hopeless: bool = False) -> None:
        """With `is_hopeless`, a source that has never given a frame is not tried again."""
        super().__init__(cause)
        self.is_hopeless = is_hopeless


class Arrival(NamedTuple):
    picture: Callable[[bool], tuple[Rgb | Yuv420, Fraction]]
    """From `keep_yuv`, the picture and its pixels' aspect. A dropped frame never pays for it."""
    clock: float
    """When it reached this machine, on `time.monotonic`."""


class Feed(Protocol):
    rate: Fraction
    start_seconds: int
    """Within which the first frame is due."""

    def arrivals(self, closed: threading.Event) -> Iterator[Arrival]:
        """Of one connection, until `closed`. After `LostError` it is called again."""


class LiveSource:
    """A thread reads all the time, as later frames depend on earlier ones, and keeps the newest.

    It gives up after `patience` seconds with no frame. `stop` ends the frames early.
    """

    expected_frames = damage = None

    def __init__(
        self,
        name: StrPath,
        feed: Feed,
        patience: float | None = None,
        stop: Callable[[], bool] | None = None,
    ) -> None:
        self.name = shown(name)
        self._feed, self._patience, self._stop = feed, patience, stop
        self._changed, self._closed = threading.Condition(), threading.Event()
        self._newest: tuple[Arrival, Capture] | None = None
        self._first_clock: float | None = None
        self._last_clock = time.monotonic()
        self._problem, self._failure = "no frame came", ""
        self._thread = threading.Thread(target=self._watch, name="adventrt-camera", daemon=True)
        self._thread.start()

    @property
    def rate(self) -> Fraction:
        return self._feed.rate

    def _watch(self) -> None:
        try:
            self._stay_connected()
        except AdventrtError as error:
            self._failure = str(error)
        except Exception as error:  # this thread must not end unnoticed
            self._failure = f"{self.name} failed ({type(error).__name__})"

    def _stay_connected(self) -> None:
        tries = 0
        while not self._closed.is_set():
            count = 0
            try:
                for count, arrival in enumerate(self._feed.arrivals(self._closed), 1):
                    self._keep(arrival, reconnected=count == 1)
                return
            except LostError as error:
                self._problem = str(error)
                if error.is_hopeless and self._first_clock is None:
                    message = f"{self.name} cannot be opened ({error}); check it"
                    raise AdventrtError(message) from None
            if count and not self._closed.is_set():
                log.warning(f"{self.name}: {self._problem}; reconnecting")
                tries = 0
            self._closed.wait(_RETRY_SECONDS[min(tries, len(_RETRY_SECONDS) - 1)])
            tries += 1

    def _keep(self, arrival: Arrival, *, reconnected: bool) -> None:
        if self._first_clock is None:
            self._first_clock = self._last_clock = arrival.clock
        clock = max(arrival.clock, self._last_clock)
        pause = clock - self._last_clock
        is_gap = reconnected or pause > max(_GAP_SECONDS, _GAP_INTERVALS / float(self.rate))
        if is_gap and pause:
            log.warning(f"{self.name}: frames came again after a gap of {pause:.1f} s")
        date = time.time() - (time.monotonic() - clock)
        capture = Capture(date, clock, dropped=0, gap=pause if is_gap else 0.0)
        with self._changed:
            if self._newest:
                _, passed_over = self._newest
                capture = capture.replacing(passed_over)
            self._newest, self._last_clock = (arrival, capture), clock
            self._changed.notify()

    def _take(self, index: int, wait_seconds: float, keep_yuv: bool) -> Frame | None:
        with self._changed:
            self._changed.wait_for(lambda: self._newest, wait_seconds)
            newest, self._newest = self._newest, None
        if newest is None or self._first_clock is None:
            return None
        arrival, capture = newest
        image, aspect = arrival.picture(keep_yuv)
        since_first = capture.clock - self._first_clock
        return Frame(image, index, since_first, pixel_aspect=aspect, capture=capture)

    def frames(self, *, keep_yuv: bool = False) -> Iterator[Frame]:
        index = 0
        while not (self._closed.is_set() or (self._stop and self._stop())):
            is_over = not self._thread.is_alive()  # asked first, so that no last frame is lost
            if frame := self._take(index, 0 if is_over else 0.1, keep_yuv):
                yield frame
                index += 1
            elif is_over:
                if self._failure or not (index or self._closed.is_set()):
                    raise AdventrtError(self._failure or f"{self.name} gave no frame; check it")
                return
            else:
                self._check_patience(has_started=index > 0)

    def _check_patience(self, *, has_started: bool) -> None:
        patience = self._patience or (math.inf if has_started else self._feed.start_seconds)
        if time.monotonic() - self._last_clock > patience:
            raise AdventrtError(
                f"{self.name} gave no frame for {patience:g} s ({self._problem}); "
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
        self._thread.join(2 * SILENCE_SECONDS)
