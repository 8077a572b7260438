"""How often each labelled frame is shown, when there are several sets.

A few frames from the target teach more than thousands from a simulator, and drawn evenly they would
hardly be seen. So each set gets an equal share of the views, unless it is too small to bear it.
"""

import numpy as np
from numpy.typing import NDArray

_MOST_SHARE = 1 / 40  # of the views, for one frame


def frame_weights(origins: NDArray[np.int64]) -> NDArray[np.float64]:
    """1 for each frame of the largest set, and at least 1 for the others."""
    _, set_of, sizes = np.unique(origins, return_inverse=True, return_counts=True)
    most_share = max(_MOST_SHARE, 1 / len(origins))
    a_frame, unshared = np.zeros(len(sizes)), 1.0
    for done, smallest in enumerate(np.argsort(sizes)):
        a_frame[smallest] = min(unshared / (len(sizes) - done) / sizes[smallest], most_share)
        unshared -= a_frame[smallest] * sizes[smallest]
    weights: NDArray[np.float64] = (a_frame / a_frame.min()).round(9)[set_of]
    return weights
