"""Signs that adaptation has gone wrong, found without target labels."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

_COMMON_SHARE = 0.01  # of the pixels
_VANISHED = 0.02  # of the share that is expected of the class
_ALWAYS_RIGHT = 0.99
_WINDOWS = 3
_SETTLED = 0.25  # of the steps; before it, a young network has yet to find every class


def collapses(
    lines: Sequence[dict[str, float]],
    classes: Sequence[str],
    expected_shares: NDArray[np.float64],
    steps: int,
) -> list[str]:
    """What has held through the last few lines of a run's metrics.

    `expected_shares` are the classes' in the source, or else in the first labels for the target.
    """
    recent = [line for line in lines[-_WINDOWS:] if line["step"] > _SETTLED * steps]
    if len(recent) < _WINDOWS:
        return []
    found = []
    gone = [
        name
        for name, share in zip(classes, expected_shares, strict=True)
        if share >= _COMMON_SHARE
        and all(line.get(f"target_share/{name}", 1) < _VANISHED * share for line in recent)
    ]
    if gone:
        found.append(
            f"{', '.join(gone)}: common in the labels and hardly predicted on the target; if the "
            "target does show that, add +cp to --method or lower target_weight"
        )
    if all(line.get("discriminator_accuracy", 0) > _ALWAYS_RIGHT for line in recent):
        found.append(
            "the discriminator always tells the domains apart, so they are not being aligned; "
            "lower discriminator_lr or raise target_weight"
        )
    return found
