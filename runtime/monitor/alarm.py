"""The shift alarm: stretches of frames that are unlike the model's own domain.

Entropy alone would not do, as a model is often confident in fog or on a black frame.
"""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ..baseline import GRID, Baseline, Statistics
from ..errors import AdventrtError
from ..frames import Result

REGION = "dirty"
MEANINGS = {
    "dark": "too little light",
    "fog": "fog, haze or glare",
    "blocked": "the lens is covered or blurred",
    "dirty": "something is on the lens",
    "unfamiliar": "the model doubts this scene",
}
"""By cause."""
_FRAME_SECONDS, _REGION_SECONDS = 0.3, 0.6  # for which a sign must hold
_QUIET_SECONDS = 1.5  # after which an event is over
_LONGEST_STEP = 0.2  # so that one frame after a pause cannot raise the alarm alone
_ASSUMED_STEP = 1 / 30  # between results whose times have never risen
_LINGERING = 0.7  # of each margin, while an event is open, so that thinning fog does not end it
_FEWEST_REGIONS = 5
# Margins past the baseline's own range.
_DARKER, _BLANKER = 2.0, 3.0  # as ratios, and so are the next
_REGION_DARKER, _REGION_BLANKER, _REGION_HIDDEN = 1.4, 2.5, 4.0
_BLACK_LEVELS, _DOUBT, _REGION_DOUBT = 45, 0.1, 0.15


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


def _frame_cause(frame: Statistics, baseline: Baseline, margin: float) -> str | None:
    brightness, detail, doubt, black = frame.whole.tolist()
    (dimmest, blankest, _, _), (_, _, most_doubt, highest_black) = baseline.whole.tolist()
    exposure = min(brightness / max(dimmest, 1), 1)
    if exposure < 0.1:  # too black to tell night from a cap
        return "dark"
    is_hazy = black > highest_black + margin * _BLACK_LEVELS
    if detail < blankest * exposure / _BLANKER ** (margin * (2 if is_hazy else 1)):
        return "blocked"
    if exposure < _DARKER**-margin:
        return "dark"
    if is_hazy:
        return "fog"
    return "unfamiliar" if doubt > most_doubt + margin * _DOUBT else None


def _detail_always_shown(baseline: Baseline) -> NDArray[Any]:
    """GRID: the least detail of a cell and of those beside it, as lane marks move sideways."""
    least = np.where(baseline.known, baseline.regions[0, 1], np.inf)
    return np.where(baseline.known, cv2.erode(least, np.ones((1, 5), np.uint8)), 0)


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
        self._baseline, self._always_shown = baseline, _detail_always_shown(baseline)
        self._clock = _Clock()
        self._frame_odd, self._regions_odd = 0.0, np.zeros(GRID)  # seconds, which leak away
        self._quiet_seconds = 0.0
        self._first_sign: tuple[float, int] | None = None

    def update(self, result: Result) -> Event | None:
        """The event that is open at this frame."""
        if result.statistics is None:
            raise AdventrtError("the shift alarm needs a segmenter; a detector alone has none")
        event = self.events[-1] if self.events and not self.events[-1].is_over else None
        passed = self._clock.seconds_to(result.time)
        margin = _LINGERING if event else 1
        cause = _frame_cause(result.statistics, self._baseline, margin)
        odd = np.zeros(GRID, bool) if cause else self._odd_regions(result.statistics, margin)
        self._count(result, bool(cause), odd, min(passed, _LONGEST_STEP))

        held = self._regions_odd >= _REGION_SECONDS
        if self._frame_odd < _FRAME_SECONDS and not event:
            cause = None
        if not cause and np.count_nonzero(held) >= _FEWEST_REGIONS:
            cause = REGION
        self._quiet_seconds = 0.0 if cause else self._quiet_seconds + passed
        if cause:
            if event is None:
                now = result.time, result.index
                self.events.append(event := Event(*self._first_sign or now, result.time, *now))
            event.end, event.end_index = result.time, result.index
            event.causes[cause] += 1
            event.regions |= held
        elif event and self._quiet_seconds > _QUIET_SECONDS:
            event.is_over, event = True, None
        return event

    def _odd_regions(self, frame: Statistics, margin: float) -> NDArray[np.bool_]:
        """Sky and tarmac are blank too, so a blank region needs a second sign.

        It is darker or more doubtful than usual, or lies where the domain always shows something.
        A masked one is NaN, and so shows no sign.
        """
        (brightness, detail, doubt), (low, high) = frame.regions, self._baseline.regions
        dimmest, blankest = self._baseline.whole[0, :2]
        exposure = min(frame.whole[0] / max(dimmest, 1), 1)
        blank = detail < exposure * blankest / _REGION_BLANKER**margin
        darker = brightness < low[0] * exposure / _REGION_DARKER**margin
        hidden = detail < exposure * self._always_shown / _REGION_HIDDEN**margin
        doubtful = doubt > high[2] + margin * _REGION_DOUBT
        return np.asarray(blank & (darker | (hidden & (brightness < high[0])) | doubtful))

    def _count(self, result: Result, is_odd: bool, odd: NDArray[np.bool_], step: float) -> None:
        """Add `step` seconds to the signs that show, and take it from those that do not."""
        self._frame_odd = min(max(self._frame_odd + (step if is_odd else -step), 0), _FRAME_SECONDS)
        self._regions_odd += np.where(odd, step, -step)
        self._regions_odd.clip(0, _REGION_SECONDS, out=self._regions_odd)
        if is_odd or np.count_nonzero(odd) >= _FEWEST_REGIONS:
            self._first_sign = self._first_sign or (result.time, result.index)
        elif not self._frame_odd and np.count_nonzero(self._regions_odd) < _FEWEST_REGIONS:
            self._first_sign = None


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
