"""Choosing the frames that are worth a label, from what `frames.jsonl` says of each.

The hardest frames are often all hard in one way, and teach less than frames drawn by chance. So
each next frame is the one that adds most of the classes that the chosen ones show least of, in a
scene unlike theirs. Doubt only tips the balance.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from .ranking import Candidate

_SIGNATURE_BYTES = 16
_LEAST_SHARE = 1e-3  # of a frame; less of a class may be the model's noise
_DOUBT_POWER = 0.5


def _class_amounts(candidates: Sequence[Candidate]) -> NDArray[np.float32]:
    """Frames x classes, with each class measured against its own mean, so that all count alike."""
    names = sorted({name for frame in candidates for name in frame.shares})
    shares = np.array([[x.shares.get(name, 0) for name in names] for x in candidates], np.float32)
    return np.asarray(shares / (shares.mean(0) + _LEAST_SHARE))


def _scenes(candidates: Sequence[Candidate], amounts: NDArray[np.float32]) -> NDArray[np.float32]:
    """A row for each frame. What it holds, how it is laid out and its light weigh the same."""
    packed = b"".join(x.signature.to_bytes(_SIGNATURE_BYTES, "big") for x in candidates)
    layouts = np.unpackbits(np.frombuffer(packed, np.uint8)).reshape(len(candidates), -1)
    light = np.log1p([x.light for x in candidates])
    parts = [part - part.mean(0) for part in (np.sqrt(amounts), layouts, light)]
    spreads = [np.sqrt(part.var(0).sum()) + 1e-6 for part in parts]
    return np.hstack([x / spread for x, spread in zip(parts, spreads, strict=True)], dtype="f4")


def most_useful(candidates: Sequence[Candidate], count: int) -> list[Candidate]:
    """The most useful first, with no two that repeat each other."""
    if not candidates:
        return []
    amounts = _class_amounts(candidates)
    scenes = _scenes(candidates, amounts)
    lengths = np.square(scenes).sum(1)
    appeal = np.array([x.score + 1e-6 for x in candidates]) ** _DOUBT_POWER
    held = np.zeros(amounts.shape[1], np.float32)
    nearest = np.full(len(candidates), 2 * lengths.mean() + 1e-6)
    is_left = np.ones(len(candidates), bool)
    chosen: list[Candidate] = []
    while len(chosen) < count:
        gains = (np.sqrt(held + amounts) - np.sqrt(held)).sum(1) * appeal * nearest
        best = _best_new(candidates, gains, is_left, chosen)
        if best is None:
            break
        chosen.append(candidates[best])
        held += amounts[best]
        distances = lengths + lengths[best] - 2 * (scenes @ scenes[best])  # squared
        nearest = np.minimum(nearest, distances.clip(0))
    return chosen


def _best_new(
    candidates: Sequence[Candidate],
    gains: NDArray[np.floating],
    is_left: NDArray[np.bool_],
    chosen: Sequence[Candidate],
) -> int | None:
    """Each frame that it looks at is struck from `is_left`."""
    order = np.argsort(-gains)
    for best in map(int, order[is_left[order]]):
        is_left[best] = False
        if not any(map(candidates[best].repeats, chosen)):
            return best
    return None
