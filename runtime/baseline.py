"""A few numbers that describe a frame, by region, and their range over a model's own domain."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

GRID = (8, 16)
_TAIL = 0.02  # of a domain's frames, which may be odd themselves
_ANYTHING = np.array([[0, 0, 0], [255, 1020, 1]], float)[..., None, None]
"""The range of a cell that no frame showed: all that a statistic can be."""


class Statistics(NamedTuple):
    regions: NDArray[np.float32]
    """3 x GRID: brightness in levels, detail (the mean size of the Laplacian), and doubt.

    Doubt is the entropy after an erosion, which removes the thin ridges along class borders.
    A cell that the camera's mask hides is NaN.
    """
    whole: NDArray[np.float32]
    """The frame's brightness, detail, doubt and black level."""
    signature: int
    """128 bits, of which a near-duplicate shares almost all."""
    picture: NDArray[np.uint8]
    """The RGB thumbnail that was measured, black where `counted` is 0."""
    counted: NDArray[np.uint8] | None
    """1 on the thumbnail's pixels that the camera's mask does not touch. None with no mask."""


@dataclass(frozen=True, eq=False)
class Baseline:
    """The lowest and highest statistics of a domain's frames: 2 x 4, and 2 x 3 x GRID."""

    whole: NDArray[Any]
    regions: NDArray[Any]

    @classmethod
    def of_statistics(cls, frames: Iterable[Statistics]) -> "Baseline":
        """Each cell's range is over the frames that show it."""
        pairs = [(frame.whole, frame.regions) for frame in frames]
        whole, regions = (np.array(column, float) for column in zip(*pairs, strict=True))
        never_shown = np.isnan(regions).all(0)
        ends = _TAIL, 1 - _TAIL
        ranges = np.nanquantile(np.where(never_shown, 0, regions), ends, axis=0)
        return cls(np.quantile(whole, ends, axis=0), np.where(never_shown, _ANYTHING, ranges))

    @property
    def known(self) -> NDArray[np.bool_]:
        """GRID: false for the cells that were masked in every frame."""
        return np.asarray((self.regions != _ANYTHING).any((0, 1)))

    def content(self) -> dict[str, Any]:
        return {name: values.round(4).tolist() for name, values in vars(self).items()}

    @classmethod
    def from_content(cls, content: dict[str, Any]) -> "Baseline":
        shapes = {"whole": (2, 4), "regions": (2, 3, *GRID)}
        return cls(
            *(np.array(content[name], float).reshape(shape) for name, shape in shapes.items())
        )
