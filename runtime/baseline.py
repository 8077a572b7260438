"""A few numbers that describe a frame, by region, and their range over a model's own domain."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

GRID = (8, 16)
_TAIL = 0.02  # of a domain's frames, which may be odd themselves


class Statistics(NamedTuple):
    regions: NDArray[np.float32]
    """3 x GRID: brightness in levels, detail (the mean size of the Laplacian), and doubt.

    Doubt is the entropy after an erosion, which removes the thin ridges along class borders.
    """
    whole: NDArray[np.float32]
    """The frame's brightness, detail, doubt and black level."""
    signature: int
    """128 bits, of which a near-duplicate shares almost all."""


@dataclass(frozen=True, eq=False)
class Baseline:
    """The lowest and highest statistics of a domain's frames: 2 x 4, and 2 x 3 x GRID."""

    whole: NDArray[Any]
    regions: NDArray[Any]

    @classmethod
    def of_statistics(cls, frames: Iterable[Statistics]) -> "Baseline":
        columns = zip(*((frame.whole, frame.regions) for frame in frames), strict=True)
        return cls(*(np.quantile(np.array(x, float), (_TAIL, 1 - _TAIL), axis=0) for x in columns))

    def content(self) -> dict[str, Any]:
        return {name: values.round(4).tolist() for name, values in vars(self).items()}

    @classmethod
    def from_content(cls, content: dict[str, Any]) -> "Baseline":
        shapes = {"whole": (2, 4), "regions": (2, 3, *GRID)}
        return cls(
            *(np.array(content[name], float).reshape(shape) for name, shape in shapes.items())
        )
