"""The ordered stage: one stream's history, for `smooth` and `every`."""

import threading
from contextlib import ExitStack
from dataclasses import dataclass, field

from ...cpp_ops.plans import Shape
from ..bundle import SEGMENT
from ..frames import Frame
from .motion import MotionFinder
from .stages import Stages, Work

_GAP_SECONDS = 1


@dataclass(frozen=True)
class InTime:
    smooth: bool
    every: int
    grid: Shape
    """The height and width of the segmenter's logits."""


class History:
    """It ends, and starts again, at a cut, a gap or a change of size."""

    def __init__(self, in_time: InTime, stages: Stages) -> None:
        self._in_time, self._motion = in_time, MotionFinder(in_time.grid)
        self._owned = ExitStack()
        self._logits = self._owned.enter_context(stages.memory())
        self._last: tuple[Shape, float] | None = None
        self._turns, self._last_turn_over = 0, threading.Event()
        self._last_turn_over.set()
        self._handing_out = threading.Lock()

    def next_turn(self) -> "Turn":
        """Call it for each frame, in the stream's order. Every turn must then be entered."""
        with self._handing_out:
            turn = Turn(self, self._turns % self._in_time.every == 0, self._last_turn_over)
            self._turns, self._last_turn_over = self._turns + 1, turn.over
            return turn

    def _follows_on(self, frame: Frame) -> bool:
        if self._last is None or (frame.capture and frame.capture.gap):
            return False
        shape, time = self._last
        return shape == frame.shape and 0 <= frame.time - time <= _GAP_SECONDS

    def advance(self, frame: Frame, work: Work, has_logits: bool) -> bool | None:
        """Give `work` its final logits. With `every`, say whether they were carried."""
        follows_on, self._last = self._follows_on(frame), None  # so that an error ends the history
        self._motion.see(work.motion_picture())
        motion = None
        if follows_on and not has_logits:
            motion = self._motion.for_carrying()
        elif follows_on and self._in_time.smooth:
            motion = self._motion.for_smoothing(age=self._in_time.every)
        if motion is None and not has_logits:
            work.run_network(SEGMENT)
        work.carry(self._logits, motion)
        self._last = frame.shape, frame.time
        if self._in_time.every == 1:
            return None
        return motion is not None and not has_logits

    def __enter__(self) -> "History":
        return self

    def __exit__(self, *exception: object) -> None:
        self._owned.close()


@dataclass(frozen=True)
class Turn:
    """A frame's place in its stream. Leaving its block lets the next frame in, whatever failed."""

    history: History
    is_key: bool
    """Whether the segmenter is due to see this frame."""
    earlier_over: threading.Event
    over: threading.Event = field(default_factory=threading.Event)

    def take(self, frame: Frame, work: Work) -> bool | None:
        """Wait for the frames before this one, then `History.advance`."""
        self.earlier_over.wait()
        carried = self.history.advance(frame, work, has_logits=self.is_key)
        self.over.set()
        return carried

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        try:
            self.earlier_over.wait()
        finally:
            self.over.set()
