"""A few numbers that describe a frame, by region, and their range over a model's own domain."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from ..cpp_ops import entropy_map, resize

THUMBNAIL, GRID = (64, 128), (8, 16)
_SIGNATURE = (8, 16)
_SAME_SIGNATURE_BITS = 16
_BORDER = np.ones((3, 3), np.uint8)
_BLACK_RANK = 80  # a hundredth of a thumbnail
_TAIL = 0.02  # of a domain's frames, which may be odd themselves


class Statistics(NamedTuple):
    regions: NDArray[np.float32]
    """3 x GRID: brightness in levels, detail (the mean size of the Laplacian), and doubt.

    Doubt is the entropy after an erosion, which removes the thin ridges along class borders.
    """
    black_level: float
    signature: int
    """128 bits, of which a near-duplicate shares almost all."""

    @property
    def whole(self) -> NDArray[np.float32]:
        """The frame's brightness, detail, doubt and black level."""
        return np.append(self.regions.mean((1, 2)), np.float32(self.black_level))

    @classmethod
    def of_thumbnails(cls, rgb: NDArray[np.uint8], entropy: NDArray[Any]) -> "Statistics":
        grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY).astype(np.float32)
        steps = np.abs(cv2.Laplacian(grey, cv2.CV_32F))
        maps = cv2.merge([grey, steps, cv2.erode(entropy, _BORDER)])
        regions = cv2.resize(maps, GRID[::-1], interpolation=cv2.INTER_AREA).transpose(2, 0, 1)
        small = cv2.resize(grey, _SIGNATURE[::-1], interpolation=cv2.INTER_AREA)
        bits = np.packbits(small > np.roll(small, 1, 1) + 1)
        black = np.partition(grey.ravel(), _BLACK_RANK)[_BLACK_RANK]
        return cls(
            np.asarray(regions, np.float32), float(black), int.from_bytes(bits.tobytes(), "big")
        )

    @classmethod
    def of(
        cls, network_input: NDArray[np.uint8], logits: NDArray[Any], align_corners: bool
    ) -> "Statistics":
        _, entropy = entropy_map(logits, THUMBNAIL, align_corners, threads=1)
        return cls.of_thumbnails(resize(network_input, THUMBNAIL, threads=1), entropy)


def look_alike(signature: int, other: int) -> bool:
    return (signature ^ other).bit_count() <= _SAME_SIGNATURE_BITS


@dataclass(frozen=True, eq=False)
class Baseline:
    """The lowest and highest statistics of a domain's frames: 2 x 4, and 2 x 3 x GRID."""

    whole: NDArray[Any]
    regions: NDArray[Any]

    @classmethod
    def of(
        cls,
        inputs: Iterable[NDArray[np.uint8]],
        network: Callable[[NDArray[np.uint8]], NDArray[Any]],
        align_corners: bool,
    ) -> "Baseline":
        return cls.of_statistics(Statistics.of(x, network(x), align_corners) for x in inputs)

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
