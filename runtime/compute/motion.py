"""Where each cell of the logits was a frame ago, by optical flow on small grey pictures."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ...cpp_ops.plans import Shape
from ..frames import Rgb
from .stages import MOTION_PICTURE, Motion

_PAST_WEIGHT = 0.75  # where the warp fits exactly
_MISFIT_LEVELS = 12  # at which that weight has fallen to about a third
_CUT_SHARE = 0.15  # of the picture's contrast, left unexplained by the warp
_NOISE_LEVELS = 2  # so that a blank picture's noise is no cut


def _coordinates(shape: Shape) -> NDArray[np.float32]:
    """HxWx2: each place's own x and y."""
    return np.dstack(np.meshgrid(np.arange(shape[1]), np.arange(shape[0]))).astype(np.float32)


class MotionFinder:
    """For one stream. Both kinds of motion are None across a cut."""

    def __init__(self, grid: Shape) -> None:
        self._flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
        self._flow.setFinestScale(1)
        self._pixels, self._cells = _coordinates(MOTION_PICTURE), _coordinates(grid)
        self._cells_a_pixel = np.divide(grid, MOTION_PICTURE, dtype=np.float32)[::-1]
        self._before: Any = None
        self._now: Any = None

    def see(self, picture: Rgb) -> None:
        self._before, self._now = self._now, cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)

    def for_carrying(self) -> Motion | None:
        """The past is all that there is."""
        if (found := self._measure()) is None:
            return None
        origins, misfit = found
        return np.dstack([origins, np.ones_like(misfit)])

    def for_smoothing(self, age: int) -> Motion | None:
        """The past is trusted less where the warp fits badly, as it does around thin things.

        It also fades with its `age`: the frames since the network last saw one.
        """
        if (found := self._measure()) is None:
            return None
        origins, misfit = found
        weight = _PAST_WEIGHT * np.exp(-np.square(misfit / _MISFIT_LEVELS))
        return np.dstack([origins, weight**age])

    def _measure(self) -> tuple[NDArray[np.float32], NDArray[np.float32]] | None:
        """By cell: where it was, and by how many levels the warped picture is off there."""
        flow = self._flow.calc(self._now, self._before, None)  # type: ignore[call-overload]
        warped = cv2.remap(
            self._before, self._pixels + flow, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE
        )
        misfit = cv2.absdiff(warped, self._now)
        contrast = min(cv2.meanStdDev(picture)[1].item() for picture in (self._before, self._now))
        if cv2.mean(misfit)[0] > _CUT_SHARE * contrast + _NOISE_LEVELS:
            return None
        return self._cells + self._by_cell(flow) * self._cells_a_pixel, self._by_cell(misfit)

    def _by_cell(self, values: NDArray[Any]) -> NDArray[np.float32]:
        size = self._cells.shape[1], self._cells.shape[0]
        shrinks = size[0] <= MOTION_PICTURE[1]
        kind = cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR
        return np.asarray(cv2.resize(values, size, interpolation=kind), np.float32)
