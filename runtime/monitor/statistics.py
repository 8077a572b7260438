"""Measuring a frame's statistics from thumbnails of its picture and its entropy."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ...cpp_ops import entropy_map, resize
from ..baseline import GRID, Statistics

THUMBNAIL = (64, 128)
_BORDER = np.ones((3, 3), np.uint8)
_MASK_EDGE = np.ones((5, 5), np.uint8)  # shrinking reaches one pixel, and the Laplacian another
_LEAST_SHOWN = 0.25  # of a cell, for it to be measured
_BLACK_SHARE = 80 / 8192  # about a hundredth of the pixels
_CELL_ON_THE_LEFT = np.roll(np.arange(GRID[0] * GRID[1]).reshape(GRID), 1, axis=1).ravel()
_SAME_SIGNATURE_BITS, _SAME_SIGNATURE_SHARE = 16, 1 / 3
_FAINTEST_STEP, _CLEAR_STEP = 0.2, 1.0  # in levels

Scene = NDArray[np.bool_] | None
"""THUMBNAIL: true where a camera shows the scene. None if it does so everywhere."""


def cell_means(values: NDArray[Any]) -> NDArray[Any]:
    return cv2.resize(values, GRID[::-1], interpolation=cv2.INTER_AREA)


def _away_from_the_mask(scene: NDArray[np.bool_]) -> NDArray[Any]:
    """1 on the scene's pixels that the mask's edge does not reach, unless that leaves none."""
    whole = np.ascontiguousarray(scene).view(np.uint8)
    inner = cv2.erode(whole, _MASK_EDGE)
    return inner if cv2.countNonZero(inner) else whole


def black_level(grey: NDArray[Any], counted: NDArray[Any] | None) -> int:
    """Of the pixels that `counted` marks, or 0 if there are none."""
    up_to = cv2.calcHist([grey], [0], counted, [256], [0, 256]).cumsum()
    return int(up_to.searchsorted(int(_BLACK_SHARE * up_to[-1]), "right")) % 256


def _signature(brightness: NDArray[Any]) -> int:
    """A bit for each cell that is clearly brighter than the one on its left.

    What is clear follows the frame's contrast, or all frames in fog would have the same few bits.
    """
    steps = brightness.ravel() - brightness.take(_CELL_ON_THE_LEFT)
    sizes = np.sort(np.abs(steps[~np.isnan(steps)]))
    usual = sizes[len(sizes) // 2] if len(sizes) else 0
    clear = min(max(usual / 4, _FAINTEST_STEP), _CLEAR_STEP)
    return int.from_bytes(np.packbits(steps > clear).tobytes(), "big")


def measure_thumbnails(
    rgb: NDArray[np.uint8], entropy: NDArray[Any], scene: Scene = None
) -> Statistics:
    """`rgb` and the float32 `entropy` have the size THUMBNAIL."""
    levels = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    grey = levels.astype(np.float32)
    maps = grey, np.abs(cv2.Laplacian(grey, cv2.CV_32F)), cv2.erode(entropy, _BORDER)
    if scene is None:
        counted, picture = None, rgb.copy()  # a GPU's lane uses its buffer again
        regions = np.array([cell_means(values) for values in maps], np.float32)
        means = [cv2.mean(values)[0] for values in regions]
    else:
        counted = _away_from_the_mask(scene)
        picture = rgb * counted[..., None]
        weights = counted.astype(np.float32)
        shown = cell_means(weights)
        sums = np.array([cell_means(values * weights) for values in maps], np.float32)
        regions = (sums / np.where(shown >= _LEAST_SHOWN, shown, np.nan)).astype(np.float32)
        means = (sums.sum((1, 2)) / shown.sum()).tolist()
    whole = np.array([*means, black_level(levels, counted)], np.float32)
    return Statistics(regions, whole, _signature(regions[0]), picture, counted)


def measure(
    network_input: NDArray[np.uint8], logits: NDArray[Any], align_corners: bool, scene: Scene = None
) -> Statistics:
    _, entropy = entropy_map(logits, THUMBNAIL, align_corners, threads=1)
    return measure_thumbnails(resize(network_input, THUMBNAIL, threads=1), entropy, scene)


def look_alike(signature: int, other: int) -> bool:
    """Signatures with few bits set, as under a wide mask, must differ in fewer still."""
    differing, either = (signature ^ other).bit_count(), (signature | other).bit_count()
    return either > 0 and differing <= min(_SAME_SIGNATURE_BITS, _SAME_SIGNATURE_SHARE * either)
