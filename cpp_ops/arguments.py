"""The kernels' argument blocks, field for field as in `csrc/arguments.h`."""

from ctypes import Structure, c_float, c_int, c_void_p
from typing import Any

import numpy as np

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
        "logits left right right_weight runs labels entropy",
        "classes in_height in_width height width",
        "inverse_log2_classes",
    )


class ResizeArgs(Structure):
    _fields_ = _fields(
        "source row_start row_weights column_start column_weights scratch resized",
        "in_width height width row_taps column_taps",
    )


class ColourArgs(Structure):
    _fields_ = _fields(
        "y u v rgb",
        "height width luma_stride chroma_stride",
        "black luma_gain red_v green_u green_v blue_u",
    )


class OverlayArgs(Structure):
    _fields_ = _fields(
        "picture labels entropy row_of column_of colours canvas",
        "width panel_height panel_width canvas_height",
    )


class StatisticsArgs(Structure):
    _fields_ = _fields("labels entropy totals", "height width")
