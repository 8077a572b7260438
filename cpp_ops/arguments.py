"""The kernels' argument blocks, field for field as in `csrc/arguments.h`."""

from collections.abc import Callable
from ctypes import Structure, c_float, c_int, c_void_p
from typing import Any

import numpy as np
from numpy.typing import NDArray

MAX_CLASSES = 255
INVALID_LABEL = 255
TOTALS_SHAPE = (16, 257)
ROW_RUN = np.dtype(
    [(name, "i4") for name in ("first_row", "rows", "top", "bottom")]
    + [("weight", "f4"), ("weight_step", "f4")]
)


def _fields(pointers: str, integers: str, floats: str = "") -> list[tuple[str, Any]]:
    groups = ((pointers, c_void_p), (integers, c_int), (floats, c_float))
    return [(name, kind) for names, kind in groups for name in names.split()]


class EntropyArgs(Structure):
    _fields_ = _fields(
        "logits left right right_weight runs hidden labels entropy totals",
        "classes in_height in_width height width",
        "inverse_log2_classes",
    )


class Plane(Structure):
    _fields_ = _fields(
        "bytes row_start row_weights column_start column_weights",
        "stride length channels row_taps column_taps offset",
    )


class ResizeArgs(Structure):
    _fields_ = [
        ("planes", Plane * 3),
        *_fields(
            "lines resized",
            "plane_count line_length height width",
            "black luma_gain red_v green_u green_v blue_u",
        ),
    ]


class CarryArgs(Structure):
    _fields_ = _fields("earlier motion logits", "classes height width")


class OverlayArgs(Structure):
    _fields_ = _fields(
        "picture labels entropy row_of column_of colours canvas",
        "width panel_height panel_width canvas_height",
    )


class StatisticsArgs(Structure):
    _fields_ = _fields("labels entropy totals", "height width")


def filled(
    kind: type[Structure], fields: dict[str, Any], address_of: Callable[[NDArray[Any]], int]
) -> Structure:
    """An argument block, with each array among `fields` replaced by an address."""
    values: dict[str, Any] = {
        k: address_of(v) if isinstance(v, np.ndarray) else v for k, v in fields.items()
    }
    if "planes" in values:
        values["planes"] = tuple(filled(Plane, plane, address_of) for plane in values["planes"])
    return kind(**values)
