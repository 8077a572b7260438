"""The mean and spread that someone else's model takes off its input, as they state them."""

import math
from collections.abc import Sequence
from typing import Any

from ..runtime.errors import AdventrtError

Levels = tuple[float, ...]
Stated = float | str | Sequence[float] | None


def _three(name: str, stated: Any) -> Levels:
    if stated is None:
        raise AdventrtError(
            f"a model's preprocessing is never guessed; give its {name}, in levels from 0 to 255: "
            "mean 0 and std 255 stand for RGB/255"
        )
    if hasattr(stated, "tolist"):  # an array or a tensor
        stated = stated.flatten().tolist()
    parts = stated.split(",") if isinstance(stated, str) else stated
    try:
        levels = tuple(map(float, parts if isinstance(parts, Sequence) else [parts]))
    except (TypeError, ValueError):
        levels = ()
    if len(levels) not in (1, 3) or not all(map(math.isfinite, levels)):
        raise AdventrtError(f"{name} is {stated!r}; give one number, or three as R,G,B")
    return levels if len(levels) == 3 else levels * 3


def in_levels(mean: Stated, std: Stated) -> tuple[Levels, Levels]:
    """Each as three numbers in RGB order, from one number, three, or text with commas."""
    means, spreads = _three("mean", mean), _three("std", std)
    if min(spreads) <= 0:
        raise AdventrtError(f"std is {std}; it must be above 0")
    if min(spreads) < 1 or (0 < max(means) < 1):
        raise AdventrtError(
            f"mean {mean} and std {std} look like shares of 1; they are in levels from 0 to 255, "
            "so multiply both by 255"
        )
    return means, spreads
