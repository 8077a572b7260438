"""Measuring a frame's statistics from thumbnails of its picture and its entropy."""

from collections.abc import Callable, Iterable
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ...cpp_ops import entropy_map, resize
from ..baseline import GRID, Baseline, Statistics

THUMBNAIL = (64, 128)
_SIGNATURE = (8, 16)
_SAME_SIGNATURE_BITS = 16
_BORDER = np.ones((3, 3), np.uint8)
_BLACK_RANK = 80  # a hundredth of a thumbnail

Scene = NDArray[np.bool_] | None
"""THUMBNAIL: true where a camera shows the scene. None if it does so everywhere."""


def measure_thumbnails(
    rgb: NDArray[np.uint8], entropy: NDArray[Any], scene: Scene = None
) -> Statistics:
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY).astype(np.float32)
    steps = np.abs(cv2.Laplacian(grey, cv2.CV_32F))
    maps = cv2.merge([grey, steps, cv2.erode(entropy, _BORDER)])
    regions = cv2.resize(maps, GRID[::-1], interpolation=cv2.INTER_AREA).transpose(2, 0, 1)
    regions = np.asarray(regions, np.float32)
    small = cv2.resize(grey, _SIGNATURE[::-1], interpolation=cv2.INTER_AREA)
    bits = np.packbits(small > np.roll(small, 1, 1) + 1)
    black = np.partition(grey.ravel(), _BLACK_RANK)[_BLACK_RANK]
    whole = np.append(regions.mean((1, 2)), np.float32(black))
    return Statistics(regions, whole, int.from_bytes(bits.tobytes(), "big"))


def measure(
    network_input: NDArray[np.uint8], logits: NDArray[Any], align_corners: bool, scene: Scene = None
) -> Statistics:
    _, entropy = entropy_map(logits, THUMBNAIL, align_corners, threads=1)
    return measure_thumbnails(resize(network_input, THUMBNAIL, threads=1), entropy, scene)


def measure_baseline(
    inputs: Iterable[NDArray[np.uint8]],
    network: Callable[[NDArray[np.uint8]], NDArray[Any]],
    align_corners: bool,
    scene: Scene = None,
) -> Baseline:
    return Baseline.of_statistics(measure(x, network(x), align_corners, scene) for x in inputs)


def look_alike(signature: int, other: int) -> bool:
    return (signature ^ other).bit_count() <= _SAME_SIGNATURE_BITS
