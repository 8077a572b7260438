"""What a kernel needs besides its frame: sampling tables and sizes, for the CPU and the GPU alike.

Coordinates are worked out here, once and in float64, so no kernel has a sampling rule of its own.
Shapes are (height, width).
"""

import math
from functools import lru_cache
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from .arguments import MAX_CLASSES, ROW_RUN

Shape = tuple[int, int]
Filter = Literal["bilinear", "bicubic"]
Plan = dict[str, Any]
"""Fields of an argument block. Arrays stand for the addresses of their copies."""

MAX_SIDE = 16384
_WIDEST_VECTOR = 16


def check_shape(shape: Shape) -> None:
    if len(shape) != 2 or not all(1 <= side <= MAX_SIDE for side in shape):
        raise ValueError(f"a size must be (height, width), each 1 to {MAX_SIDE}; got {shape}")


def neighbours(
    inputs: int, outputs: int, align_corners: bool
) -> tuple[NDArray[np.int32], NDArray[np.int32], NDArray[np.float64]]:
    """For each output: the two inputs around it and the second one's weight, as in PyTorch."""
    index = np.arange(outputs)
    if align_corners:
        position = index * (inputs - 1) / max(outputs - 1, 1)
    else:
        position = np.clip((index + 0.5) * inputs / outputs - 0.5, 0, inputs - 1)
    low = np.floor(position)
    return low.astype(np.int32), np.ceil(position).astype(np.int32), position - low


@lru_cache(maxsize=32)
def entropy_plan(
    logits_shape: tuple[int, ...], shape: Shape, align_corners: bool, max_rows: int
) -> Plan:
    if len(logits_shape) != 3 or not 2 <= logits_shape[0] <= MAX_CLASSES:
        raise ValueError(
            f"logits must be CxHxW with 2 to {MAX_CLASSES} classes; got shape {logits_shape}"
        )
    classes, in_height, in_width = logits_shape
    check_shape((in_height, in_width))
    check_shape(shape)
    height, width = shape
    left, right, right_weight = (
        np.pad(table, (0, -width % _WIDEST_VECTOR), mode="edge")
        for table in neighbours(in_width, width, align_corners)
    )
    top, bottom, weight = neighbours(in_height, height, align_corners)
    runs = []
    for cell in np.split(np.arange(height), np.flatnonzero(np.diff(top + bottom)) + 1):
        for rows in np.array_split(cell, math.ceil(len(cell) / max_rows)):
            first = rows[0]
            step = (weight[rows[-1]] - weight[first]) / max(len(rows) - 1, 1)
            runs.append((first, len(rows), top[first], bottom[first], weight[first], step))
    return {
        "left": left,
        "right": right,
        "right_weight": right_weight.astype(np.float32),
        "runs": np.array(runs, ROW_RUN),
        "classes": classes,
        "in_height": in_height,
        "in_width": in_width,
        "height": height,
        "width": width,
        "inverse_log2_classes": 1 / math.log2(classes),
    }


def _taps(inputs: int, outputs: int, kind: Filter) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
    """Each output's first input and weights, for a filter that widens as the picture shrinks."""
    stretch = max(inputs / outputs, 1)
    reach = {"bilinear": 1, "bicubic": 2}[kind] * stretch
    taps = min(math.ceil(2 * reach), inputs)
    centre = (np.arange(outputs) + 0.5) * inputs / outputs - 0.5
    start = np.clip(np.floor(centre - reach) + 1, 0, inputs - taps)
    x = np.abs(start[:, None] + np.arange(taps) - centre[:, None]) / stretch
    if kind == "bilinear":
        weights = np.maximum(1 - x, 0)
    else:  # Keys' cubic with a = -0.5, as in Pillow
        near, far = (1.5 * x - 2.5) * x * x + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2
        weights = np.select([x < 1, x < 2], [near, far])
    return start.astype(np.int32), (weights / weights.sum(1, keepdims=True)).astype(np.float32)


@lru_cache(maxsize=64)
def resize_plan(in_shape: Shape, shape: Shape, kind: Filter) -> Plan:
    check_shape(in_shape)
    check_shape(shape)
    row_start, row_weights = _taps(in_shape[0], shape[0], kind)
    column_start, column_weights = _taps(in_shape[1], shape[1], kind)
    return {
        "row_start": row_start,
        "row_weights": row_weights,
        "column_start": column_start,
        "column_weights": column_weights,
        "in_width": in_shape[1],
        "height": shape[0],
        "width": shape[1],
        "row_taps": row_weights.shape[1],
        "column_taps": column_weights.shape[1],
    }


@lru_cache(maxsize=32)
def overlay_plan(shape: Shape, panel: Shape, canvas_height: int) -> Plan:
    if any(side % 2 for side in (*panel, canvas_height)) or canvas_height < panel[0]:
        raise ValueError(f"panel {panel} must be even and fit {canvas_height} even canvas rows")
    row_of, column_of = (
        ((np.arange(outputs) + 0.5) * inputs / outputs).astype(np.int32)
        for inputs, outputs in zip(shape, panel, strict=True)
    )
    return {
        "row_of": row_of,
        "column_of": column_of,
        "width": shape[1],
        "panel_height": panel[0],
        "panel_width": panel[1],
        "canvas_height": canvas_height,
    }


def packed_colours(rgb: NDArray[np.uint8]) -> NDArray[np.uint32]:
    return np.asarray(rgb @ np.array([1, 1 << 8, 1 << 16]), np.uint32)


def colour_plan(shape: Shape, red_share: float, blue_share: float, full_range: bool) -> Plan:
    """YUV to RGB, for the matrix whose luma has these shares of red and blue."""
    if shape[0] % 2 or shape[1] % 2:
        raise ValueError(f"a 4:2:0 frame must be of an even size; got {shape}")
    chroma_gain = 1 if full_range else 255 / 224
    red_v, blue_u = 2 * (1 - red_share) * chroma_gain, 2 * (1 - blue_share) * chroma_gain
    green_share = 1 - red_share - blue_share
    return {
        "height": shape[0],
        "width": shape[1],
        "black": 0 if full_range else 16,
        "luma_gain": 1 if full_range else 255 / 219,
        "red_v": red_v,
        "green_u": -blue_u * blue_share / green_share,
        "green_v": -red_v * red_share / green_share,
        "blue_u": blue_u,
    }
