"""What is odd about one whole frame, against the range of a baseline."""

import cv2
import numpy as np

from ..baseline import Baseline, Statistics
from .statistics import black_level

# Margins past the baseline's range. These are ratios:
_DARKER, _DIMMER, _BUSIER, _FLATTER = 2.0, 1.25, 1.4, 1.25
_BLANKER, _BLANKER_IN_THE_DARK, _BLANKER_IN_FOG = 3.0, 2.2, 7.0
# and these are differences.
_HAZE_LEVELS, _THIN_HAZE_LEVELS, _NEAR_HAZE_LEVELS = 45, 15, 6
_DOUBT, _SOME_DOUBT = 0.1, 0.02
_TOO_BLACK = 0.1  # of the usual brightness, to tell night from a cap
_FAR_ROWS = 0.6  # of the picture from its top, which show what is far away
_SOFTEST = 0.45  # fine detail over coarse; a sharp street has 0.6 to 2.5 with any camera
_GAUDIEST = 120  # levels between a pixel's channels, on average, which no street reaches


def picture_cause(frame: Statistics, baseline: Baseline, margin: float) -> str | None:
    """`dark`, `blocked`, `fog` or None. `margin` scales how far past the range a sign must be."""
    brightness, detail, _, _ = frame.whole.tolist()
    dimmest, blankest, _, _ = baseline.whole[0].tolist()
    exposure = min(brightness / max(dimmest, 1), 1)
    if exposure < _TOO_BLACK:
        return "dark"
    usual_detail = blankest * exposure
    if detail < usual_detail / _FLATTER**margin and _is_soft(frame):
        return "blocked"
    if exposure < _DARKER**-margin:
        return "blocked" if detail < usual_detail / _BLANKER_IN_THE_DARK**margin else "dark"
    if _is_hazy(frame, baseline, margin):  # which takes much of the detail too
        return "blocked" if detail < usual_detail / _BLANKER_IN_FOG else "fog"
    return "blocked" if detail < usual_detail / _BLANKER**margin else None


def is_gloomy(frame: Statistics, baseline: Baseline) -> bool:
    """Dim, and hard for the model, as a lit street is at night. Shade by day is only dim."""
    brightness, _, doubt, _ = frame.whole.tolist()
    (dimmest, _, _, _), (_, _, most_doubt, _) = baseline.whole.tolist()
    return bool(brightness < dimmest / _DIMMER and doubt > most_doubt + _DOUBT)


def is_unfamiliar(frame: Statistics, baseline: Baseline, margin: float) -> bool:
    """Any other town adds some doubt, so a little needs a second sign in the picture."""
    _, detail, doubt, _ = frame.whole.tolist()
    _, busiest, most_doubt, _ = baseline.whole[1].tolist()
    if doubt <= most_doubt + margin * _SOME_DOUBT:
        return False
    is_busier = detail > busiest * _BUSIER**margin
    return doubt > most_doubt + margin * _DOUBT or is_busier or _is_gaudy(frame)


def _is_soft(frame: Statistics) -> bool:
    """Blur takes fine detail and leaves coarse. Fog and darkness take both alike."""
    steps = np.abs(np.diff(frame.regions[0]))
    steps = steps[~np.isnan(steps)]
    return bool(frame.whole[1] * steps.size < _SOFTEST * steps.sum())


def _is_hazy(frame: Statistics, baseline: Baseline, margin: float) -> bool:
    """Fog lifts the black level: of what is far away much, and of the road in front a little.

    Thin fog lifts it less, but leaves a bright picture flat.
    """
    brightness, detail, _, black = frame.whole.tolist()
    (dimmest, blankest, _, _), (_, _, _, highest) = baseline.whole.tolist()
    if black <= highest + margin * _NEAR_HAZE_LEVELS:
        return False
    is_flat = brightness > dimmest and detail < blankest / _FLATTER**margin
    if is_flat and black > highest + margin * _THIN_HAZE_LEVELS:
        return True
    far = slice(round(_FAR_ROWS * len(frame.picture)))
    grey = cv2.cvtColor(frame.picture[far], cv2.COLOR_RGB2GRAY)
    counted = None if frame.counted is None else frame.counted[far]
    return bool(max(black, black_level(grey, counted)) > highest + margin * _HAZE_LEVELS)


def _is_gaudy(frame: Statistics) -> bool:
    """As the colour bars are that a camera or a grabber sends when it has no picture."""
    red, green, blue = cv2.split(frame.picture)
    spread = cv2.max(cv2.max(red, green), blue) - cv2.min(cv2.min(red, green), blue)
    return cv2.mean(spread, frame.counted)[0] > _GAUDIEST
