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
from ..frames import Result

REGION = "dirty"
_FRAME_SECONDS, _REGION_SECONDS = 0.3, 0.6  # for which a sign must hold
_QUIET_SECONDS = 1.5  # after which an event is over
_LONGEST_STEP = 0.2  # so that one frame after a pause cannot raise the alarm alone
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


def _odd_regions(frame: Statistics, baseline: Baseline, margin: float) -> NDArray[np.bool_]:
    """Sky and tarmac are blank too, so a blank region needs a second sign.

    It is darker or more doubtful than usual, or lies where the domain always shows something.
    """
    (brightness, detail, doubt), (low, high) = frame.regions, baseline.regions
    exposure = min(frame.whole[0] / max(baseline.whole[0, 0], 1), 1)
    darker = brightness < low[0] * exposure / _REGION_DARKER**margin
    blank = detail < exposure * baseline.whole[0, 1] / _REGION_BLANKER**margin
    always_shown = cv2.erode(low[1], np.ones((1, 5), np.uint8))  # lane marks move sideways
    hidden = (detail < exposure * always_shown / _REGION_HIDDEN**margin) & (brightness < high[0])
    return np.asarray(blank & (darker | hidden | (doubt > high[2] + margin * _REGION_DOUBT)))


class ShiftAlarm:
    """For one source. Give `update` each result in order."""

    def __init__(self, baseline: Baseline) -> None:
        self.events: list[Event] = []
        self._baseline, self._time = baseline, 0.0
        self._frame_odd, self._regions_odd = 0.0, np.zeros(GRID)  # seconds, which leak away
        self._first_sign: tuple[float, int] | None = None

    def update(self, result: Result) -> Event | None:
        """The event that is open at this frame."""
        assert result.statistics
        event = self.events[-1] if self.events and not self.events[-1].is_over else None
        margin = _LINGERING if event else 1
        cause = _frame_cause(result.statistics, self._baseline, margin)
        odd = _odd_regions(result.statistics, self._baseline, margin) & (cause is None)
        step, self._time = min(result.time - self._time, _LONGEST_STEP), result.time
        self._frame_odd = min(max(self._frame_odd + (step if cause else -step), 0), _FRAME_SECONDS)
        self._regions_odd = (self._regions_odd + np.where(odd, step, -step)).clip(
            0, _REGION_SECONDS
        )
        held = self._regions_odd >= _REGION_SECONDS

        if cause or odd.sum() >= _FEWEST_REGIONS:
            self._first_sign = self._first_sign or (result.time, result.index)
        elif not self._frame_odd and np.count_nonzero(self._regions_odd) < _FEWEST_REGIONS:
            self._first_sign = None
        if self._frame_odd < _FRAME_SECONDS and not event:
            cause = None
        cause = cause or (REGION if held.sum() >= _FEWEST_REGIONS else None)
        if cause:
            if event is None:
                now = result.time, result.index
                self.events.append(event := Event(*self._first_sign or now, result.time, *now))
            event.end, event.end_index = result.time, result.index
            event.causes[cause] += 1
            event.regions |= held
        elif event and result.time - event.end > _QUIET_SECONDS:
            event.is_over, event = True, None
        return event
