"""When a file's frames are shown, whatever its container says or leaves out."""

from collections import deque
from fractions import Fraction
from typing import Any

import av

_WITHOUT_SHOWING_TIMES = {"avi", "asf"}
_MOST_WAITING = 256  # packets: far more than a decoder's threads and its reordering hold


class ShowingOrder:
    """Stamps for frames whose packets are stamped in the order of decoding.

    That is so in AVI and ASF, and in an MP4 that a bare stream was copied into. With B-frames,
    each frame then comes out with a neighbour's stamp: the nth one shown is due at the nth stamp.
    """

    def __init__(self, codec: av.VideoCodecContext, container_kinds: set[str]) -> None:
        self._codec = codec
        self._has_only_dts = bool(container_kinds & _WITHOUT_SHOWING_TIMES)
        self._is_in_decoding_order = True
        self._waiting: deque[tuple[int, int]] = deque(maxlen=_MOST_WAITING)
        self._last_stamp: int | None = None

    def add(self, packet: "av.Packet[Any]") -> None:
        if not self._is_in_decoding_order or packet.is_discard:
            return
        stamp = packet.dts if self._has_only_dts else packet.pts
        if stamp is None or (self._last_stamp is not None and stamp < self._last_stamp):
            self._is_in_decoding_order = False
            return
        self._waiting.append((stamp if packet.dts is None else packet.dts, stamp))
        self._last_stamp = stamp

    def stamp_of(self, decoded: av.VideoFrame) -> int | None:
        if not (self._is_in_decoding_order and self._waiting and self._codec.has_b_frames):
            return decoded.pts
        # A frame's `dts` is that of the packet that let it out, which is `held` after its own
        # turn. Any packets before that turn gave no frame.
        held, waiting = self._codec.reorder_depth, self._waiting
        while decoded.dts is not None and held + 1 < len(waiting):
            dts, _ = waiting[held + 1]
            if dts > decoded.dts:
                break
            waiting.popleft()
        _, stamp = waiting.popleft()
        return stamp


class Timeline:
    """Seconds since the first frame. They always rise, even past a clock that is reset."""

    def __init__(self, rate: Fraction, tick: Any) -> None:
        self._interval = 1 / float(rate)
        self._tick = (tick.numerator, tick.denominator) if tick else (0, 1)
        self._time = -self._interval
        self._origin: float | None = None

    def time_of(self, stamp: int | None) -> float:
        if stamp is None:
            self._time += self._interval
            return self._time
        numerator, denominator = self._tick
        seconds = stamp * numerator / denominator
        if self._origin is None or seconds - self._origin <= self._time:
            self._time += self._interval
            self._origin = seconds - self._time
        else:
            self._time = seconds - self._origin
        return self._time
