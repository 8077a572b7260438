"""What a kernel needs besides its frame: sampling tables and sizes, for the CPU and the GPU alike.

Coordinates are worked out here, once and in float64, so no kernel has a sampling rule of its own.
Shapes are (height, width).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .arguments import MAX_CLASSES, ROW_RUN

Shape = tuple[int, int]
Filter = Literal["bilinear", "bicubic"]
ColourMatrix = tuple[float, float, bool]
"""Red's and blue's share of luma, and whether the range is full."""
Plan = dict[str, Any]
"""Fields of an argument block. Arrays stand for the addresses of their copies."""

MAX_SIDE = 16384
_WIDEST_VECTOR = 16


class Window(NamedTuple):
    """A rectangle of pixels. `right` and `bottom` are the first ones outside it."""

    left: int
    top: int
    right: int
    bottom: int

    @classmethod
    def whole(cls, shape: Shape) -> "Window":
        return cls(0, 0, shape[1], shape[0])

    @property
    def shape(self) -> Shape:
        return self.bottom - self.top, self.right - self.left

    def of(self, picture: NDArray[Any]) -> NDArray[Any]:
        """A view of that part of an HxW or HxWxC array."""
        return picture[self.top : self.bottom, self.left : self.right]


@dataclass(frozen=True, eq=False)
class View:
    """The part of a frame that logits cover, and the pixels in it that show a scene."""

    window: Window
    hidden: NDArray[np.uint8]
    """For the kernels: the whole frame, flat and padded, with 1 where there is no scene."""
    hidden_count: int

    @classmethod
    def of(cls, shape: Shape, window: Window, scene: NDArray[np.bool_] | None) -> "View":
        """`scene` covers the window; None stands for all of it."""
        _check_window(window, shape)
        hidden = np.ones(shape, np.uint8)
        window.of(hidden)[:] = 0 if scene is None else ~scene
        padded = np.pad(hidden.ravel(), (0, _WIDEST_VECTOR), mode="edge")
        return cls(window, padded, int(np.count_nonzero(hidden)))


class PlaneLayout(NamedTuple):
    """How a frame's bytes lie: as RGB; as Y, U and V; or as Y, and U with V."""

    shape: Shape
    plane_count: int = 1
    matrix: ColourMatrix | None = None

    @property
    def channels(self) -> tuple[int, ...]:
        """By plane."""
        return {1: (3,), 2: (1, 2), 3: (1, 1, 1)}[self.plane_count]

    @property
    def plane_shapes(self) -> list[Shape]:
        """Each one's rows, and its bytes in a row."""
        (height, width), (first, *chroma) = self.shape, self.channels
        return [(height, width * first), *((height // 2, width // 2 * count) for count in chroma)]


def _check_window(window: Window, shape: Shape) -> None:
    check_shape(window.shape)
    if min(window) < 0 or window.bottom > shape[0] or window.right > shape[1]:
        raise ValueError(f"{window} reaches past a frame of shape {shape}")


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


def _row_runs(
    in_height: int, height: int, window: Window, align_corners: bool, max_rows: int
) -> NDArray[Any]:
    """Rows above and below the window are all hidden, and get runs of their own."""
    inside = np.clip(np.arange(height) - window.top, 0, window.shape[0] - 1)
    top, bottom, weight = neighbours(in_height, window.shape[0], align_corners)
    top, bottom, weight = top[inside], bottom[inside], weight[inside]
    changes = np.flatnonzero(np.diff(top + bottom)) + 1
    runs = []
    for start, end in pairwise(sorted({0, window.top, *changes.tolist(), window.bottom, height})):
        for rows in np.array_split(np.arange(start, end), math.ceil((end - start) / max_rows)):
            first = rows[0]
            step = (weight[rows[-1]] - weight[first]) / max(len(rows) - 1, 1)
            runs.append((first, len(rows), top[first], bottom[first], weight[first], step))
    return np.array(runs, ROW_RUN)


@lru_cache(maxsize=32)
def entropy_plan(
    logits_shape: tuple[int, ...],
    shape: Shape,
    align_corners: bool,
    max_rows: int,
    view: View | None = None,
) -> Plan:
    if len(logits_shape) != 3 or not 2 <= logits_shape[0] <= MAX_CLASSES:
        raise ValueError(
            f"logits must be CxHxW with 2 to {MAX_CLASSES} classes; got shape {logits_shape}"
        )
    classes, in_height, in_width = logits_shape
    check_shape((in_height, in_width))
    check_shape(shape)
    height, width = shape
    if view and len(view.hidden) != height * width + _WIDEST_VECTOR:
        raise ValueError(f"the view is not of a frame of shape {shape}")
    window = view.window if view else Window.whole(shape)
    padding = window.left, width - window.right + -width % _WIDEST_VECTOR
    left, right, right_weight = (
        np.pad(table, padding, mode="edge")
        for table in neighbours(in_width, window.shape[1], align_corners)
    )
    return {
        "left": left,
        "right": right,
        "right_weight": right_weight.astype(np.float32),
        "runs": _row_runs(in_height, height, window, align_corners, max_rows),
        "hidden": view.hidden if view else None,
        "classes": classes,
        "in_height": in_height,
        "in_width": in_width,
        "height": height,
        "width": width,
        "inverse_log2_classes": 1 / math.log2(classes),
    }


def _taps(inputs: int, outputs: int, kind: Filter) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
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
    return start.astype(np.int64), weights / weights.sum(1, keepdims=True)


def _plane_taps(
    first: int, end: int, outputs: int, kind: Filter, pixels_a_sample: int
) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
    """`_taps` over the pixels from `first` to `end`, in a plane whose samples may cover two each.

    Weights that fall on one sample are added up, and weights of zero are dropped.
    """
    start, weights = _taps(end - first, outputs, kind)
    samples = (first + start[:, None] + np.arange(weights.shape[1])) // pixels_a_sample
    output, tap = np.nonzero(weights)
    lowest = samples.min(1, where=weights != 0, initial=end)
    highest = samples.max(1, where=weights != 0, initial=0)
    taps = (highest - lowest).max() + 1
    start = np.minimum(lowest, (end - 1) // pixels_a_sample + 1 - taps)
    summed = np.zeros((outputs, taps))
    np.add.at(summed, (output, samples[output, tap] - start[output]), weights[output, tap])
    return start.astype(np.int32), summed.astype(np.float32)


class ResizePlan(NamedTuple):
    fields: Plan
    planes: list[Plan]
    first_bytes: list[int]
    """By plane: where in a row the window starts."""

    def reading(self, addresses: Sequence[int], strides: Sequence[int]) -> Plan:
        """The fields for planes that lie at these addresses."""
        places = zip(self.planes, addresses, self.first_bytes, strides, strict=True)
        planes = [x | {"bytes": at + first, "stride": stride} for x, at, first, stride in places]
        return self.fields | {"planes": planes}


@lru_cache(maxsize=64)
def resize_plan(
    layout: PlaneLayout, shape: Shape, kind: Filter, window: Window | None = None
) -> ResizePlan:
    """From `window` of a frame, or all of it, to RGB of `shape`."""
    check_shape(layout.shape)
    check_shape(shape)
    window = window or Window.whole(layout.shape)
    _check_window(window, layout.shape)
    planes, first_bytes, line_length = [], [], 0
    for index, channels in enumerate(layout.channels):
        step = 2 if index else 1
        row_start, row_weights = _plane_taps(window.top, window.bottom, shape[0], kind, step)
        column_start, weights = _plane_taps(window.left, window.right, shape[1], kind, step)
        first = int(column_start.min())
        length = (int(column_start.max()) + weights.shape[1] - first) * channels
        first_bytes.append(first * channels)
        planes.append(
            {
                "row_start": row_start,
                "row_weights": row_weights,
                "column_start": column_start - first,
                "column_weights": weights,
                "length": length,
                "channels": channels,
                "row_taps": row_weights.shape[1],
                "column_taps": weights.shape[1],
                "offset": line_length,
            }
        )
        line_length += length
    fields = {"plane_count": len(planes), "line_length": line_length}
    fields |= {"height": shape[0], "width": shape[1]}
    return ResizePlan(fields | _colour_fields(layout), planes, first_bytes)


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


def _colour_fields(layout: PlaneLayout) -> Plan:
    """From YUV to RGB."""
    if layout.matrix is None:
        return {}
    if layout.shape[0] % 2 or layout.shape[1] % 2:
        raise ValueError(f"a 4:2:0 frame must be of an even size; got {layout.shape}")
    red_share, blue_share, full_range = layout.matrix
    chroma_gain = 1 if full_range else 255 / 224
    red_v, blue_u = 2 * (1 - red_share) * chroma_gain, 2 * (1 - blue_share) * chroma_gain
    green_share = 1 - red_share - blue_share
    return {
        "black": 0 if full_range else 16,
        "luma_gain": 1 if full_range else 255 / 219,
        "red_v": red_v,
        "green_u": -blue_u * blue_share / green_share,
        "green_v": -red_v * red_share / green_share,
        "blue_u": blue_u,
    }
