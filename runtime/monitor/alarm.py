"""The shift alarm: stretches of frames that are unlike the model's own domain.

Entropy alone would not do, as a model is often confident in fog or on a black frame.
"""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..baseline import GRID, Baseline, Statistics
from ..errors import AdventrtError
from ..frames import Result
from .dirt import DirtWatch, Moment
from .signs import is_gloomy, is_unfamiliar, picture_cause
from .statistics import cell_means

REGION = "dirty"
MEANINGS = {
    "dark": "too little light",
    "fog": "fog, haze or glare",
    "blocked": "the lens is covered or blurred",
    "dirty": "something is on the lens",
    "unfamiliar": "the model doubts this scene",
}
"""By cause."""
_PICTURE_SECONDS = 0.3  # for which a sign must hold
_DOUBT_SECONDS = 0.85  # longer than it takes to find dirt, which adds doubt too
_SLOW_LEAK = 0.15  # for gloom, which comes and goes with street lamps and headlights
_QUIET_SECONDS = 1.5  # after which an event is over
_LONGEST_STEP = 0.2  # so that one frame after a pause cannot raise the alarm alone
_ASSUMED_STEP = 1 / 30  # between results whose times have never risen
_LINGERING = 0.7  # of each margin, while an event is open, so that thinning fog does not end it


@dataclass
class Event:
    start: float
    start_index: int
    raised: float
    """The time of the frame on which the alarm went off."""
    end: float
    end_index: int
    is_over: bool = False
    causes: Counter[str] = field(default_factory=Counter)
    regions: NDArray[np.bool_] = field(default_factory=lambda: np.zeros(GRID, bool))

    @property
    def cause(self) -> str:
        return self.causes.most_common(1)[0][0]

    def content(self) -> dict[str, Any]:
        content: dict[str, Any] = {
            k: round(getattr(self, k), 6) for k in ("start", "raised", "end")
        }
        content |= {"start_index": self.start_index, "end_index": self.end_index}
        content |= {"over": self.is_over, "cause": self.cause, "scope": "frame"}
        if self.cause == REGION:
            cells = np.argwhere(self.regions)
            corners = np.array([cells.min(0), cells.max(0) + 1]) / GRID
            content |= {"scope": "region", "region": corners[:, ::-1].ravel().tolist()}
        return content


class _Sign:
    """It counts the seconds for which it has shown. `leak` of each other second is taken off."""

    def __init__(self, needed_seconds: float, leak: float = 1) -> None:
        self._needed, self._leak, self._seconds = needed_seconds, leak, 0.0
        self.since: Moment | None = None
        """The frame that began the count."""

    def holds(self, shows: bool, now: Moment, step: float) -> bool:
        seconds = self._seconds + (step if shows else -self._leak * step)
        self._seconds = min(max(seconds, 0), self._needed)
        if shows:
            self.since = self.since or now
        elif not self._seconds:
            self.since = None
        return shows and seconds > self._needed - 1e-6


class ShiftAlarm:
    """Finds the stretches of one camera's frames that are unlike a bundle's `baseline`.

    Give `update` each result in order, from `stream` or from `predict`:

        alarm = ShiftAlarm(predictor.bundle.baseline)
        if event := alarm.update(predictor.predict(rgb)):
            print(event.cause)

    `events` lists every event so far.
    """

    def __init__(self, baseline: Baseline | None) -> None:
        if baseline is None:
            raise AdventrtError(
                "this bundle has no baseline for the shift alarm; "
                "export it again with --frames and footage that should count as normal"
            )
        self.events: list[Event] = []
        self._baseline, self._clock, self._dirt = baseline, _Clock(), DirtWatch(baseline)
        self._odd_picture, self._doubt = _Sign(_PICTURE_SECONDS), _Sign(_DOUBT_SECONDS)
        self._gloom = _Sign(_PICTURE_SECONDS, _SLOW_LEAK)
        self._quiet_seconds = 0.0

    def update(self, result: Result) -> Event | None:
        """The event that is open at this frame."""
        if result.statistics is None:
            raise AdventrtError("the shift alarm needs a segmenter; a detector alone has none")
        event = self.events[-1] if self.events and not self.events[-1].is_over else None
        passed = self._clock.seconds_to(result.time)
        now = result.time, result.index
        cause, since = self._cause(result.statistics, now, passed, is_open=event is not None)
        self._quiet_seconds = 0.0 if cause else self._quiet_seconds + passed
        if cause:
            if event is None:
                self.events.append(event := Event(*since or now, result.time, *now))
            event.end, event.end_index = now
            event.causes[cause] += 1
            if cause == REGION and self._dirt.dirt is not None:
                event.regions |= cell_means(self._dirt.dirt) > 0
        elif event and self._quiet_seconds > _QUIET_SECONDS:
            event.is_over, event = True, None
        return event

    def _cause(
        self, frame: Statistics, now: Moment, passed: float, *, is_open: bool
    ) -> tuple[str | None, Moment | None]:
        """This frame's, if a sign has held long enough or an event is open; and when it began."""
        baseline, step = self._baseline, min(passed, _LONGEST_STEP)
        cause = picture_cause(frame, baseline, 1)
        if is_open and not cause:
            cause = picture_cause(frame, baseline, _LINGERING)
        gloomy = is_gloomy(frame, baseline)
        unfamiliar = is_unfamiliar(frame, baseline, _LINGERING if is_open else 1)
        picture_holds = self._odd_picture.holds(cause is not None, now, step)
        gloom_holds = self._gloom.holds(gloomy, now, step)
        doubt_holds = self._doubt.holds(unfamiliar, now, step)
        if not cause:  # a dark or foggy picture is plain without any dirt
            self._dirt.update(frame, now, passed)
        elif picture_holds or is_open:
            self._dirt.forget()
            return cause, self._odd_picture.since
        if self._dirt.dirt is not None:
            return REGION, self._dirt.since
        if gloom_holds or (gloomy and is_open):
            return cause or "dark", self._gloom.since
        if doubt_holds or (unfamiliar and is_open):
            return cause or "unfamiliar", self._doubt.since
        return None, None


class _Clock:
    """The time between results. Where theirs goes back or stands still, the last pace holds."""

    def __init__(self) -> None:
        self._last: float | None = None
        self._pace = _ASSUMED_STEP

    def seconds_to(self, time: float) -> float:
        last, self._last = self._last, time
        if last is None:
            return 0.0
        if time > last:
            self._pace = min(time - last, _LONGEST_STEP)
            return time - last
        return self._pace
