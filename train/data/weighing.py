"""How often each labelled frame is shown, when there are several sets.

A few frames from the target teach more than thousands from a simulator, and drawn evenly they would
hardly be seen. So the smaller sets together get as many views as the largest.
"""

import numpy as np
from numpy.typing import NDArray

_MOST_SHARE = 1 / 40  # of the views, for one frame of a smaller set


def frame_weights(origins: NDArray[np.int64]) -> NDArray[np.float64]:
    """1 for each frame of the largest set, and at least 1 for the others."""
    is_minor = origins != np.bincount(origins).argmax()
    minor, major = is_minor.sum(), (~is_minor).sum()
    share = min(minor * _MOST_SHARE, 0.5)
    weight = share / (1 - share) * major / max(minor, 1)
    return np.where(is_minor, max(weight, 1.0), 1.0)
