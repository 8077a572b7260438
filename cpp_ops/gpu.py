"""The kernels on device memory. A method prepares a launch and returns what queues it."""

import ctypes
import math
from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .arguments import (
    TOTALS_SHAPE,
    ColourArgs,
    EntropyArgs,
    OverlayArgs,
    ResizeArgs,
    StatisticsArgs,
)
from .device import BLOCK_THREADS, Device, Work
from .plans import (
    Filter,
    Plan,
    Shape,
    colour_plan,
    entropy_plan,
    overlay_plan,
    packed_colours,
    resize_plan,
)

TOTALS_BYTES = 8 * math.prod(TOTALS_SHAPE)
_RUN_ROWS, _COLUMN_ROWS = 9, 32  # kRunRows and kColumnRows in kernels.cu


def in_order(*steps: Work) -> Work:
    def run() -> None:
        for step in steps:
            step()

    return run


class GpuKernels:
    """Launches on one stream. Their tables and scratch memory last until `owner` closes."""

    def __init__(self, device: Device, stream: int, owner: ExitStack) -> None:
        self.device, self.stream, self.owner = device, stream, owner

    def constant(self, array: NDArray[Any]) -> int:
        """The address of a copy of `array`, complete on return."""
        array = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        address = self.device.allocate(array.nbytes, self.owner)
        self.device.upload(address, array, self.stream)
        self.device.synchronize()
        return address

    def _block(self, kind: type[ctypes.Structure], plan: Plan, **more: Any) -> ctypes.Structure:
        fields = (plan | more).items()
        return kind(**{k: self.constant(v) if isinstance(v, np.ndarray) else v for k, v in fields})

    def _launcher(self, kernel: str, columns: int, rows: int, block: ctypes.Structure) -> Work:
        grid = (math.ceil(columns / BLOCK_THREADS), rows)
        return lambda: self.device.launch(kernel, grid, block, self.stream)

    def entropy(
        self,
        logits: int,
        logits_shape: tuple[int, ...],
        labels: int,
        entropy: int,
        shape: Shape,
        align_corners: bool,
    ) -> Work:
        """The entropy is written in 16 bits, 65535 for 1."""
        plan = entropy_plan(logits_shape, shape, align_corners, _RUN_ROWS)
        block = self._block(EntropyArgs, plan, logits=logits, labels=labels, entropy=entropy)
        return self._launcher("entropy", shape[1], len(plan["runs"]), block)

    def resize(
        self, source: int, in_shape: Shape, resized: int, shape: Shape, kind: Filter
    ) -> Work:
        if in_shape == shape:
            return lambda: self.device.copy(resized, source, 3 * math.prod(shape), self.stream)
        scratch = self.device.allocate(shape[0] * in_shape[1] * 3 * 4, self.owner)
        plan = resize_plan(in_shape, shape, kind)
        block = self._block(ResizeArgs, plan, source=source, scratch=scratch, resized=resized)
        return in_order(
            self._launcher("resize_rows", 3 * in_shape[1], shape[0], block),
            self._launcher("resize_columns", 3 * shape[1], shape[0], block),
        )

    def yuv_to_rgb(
        self, yuv: int, rgb: int, shape: Shape, matrix: tuple[float, float, bool]
    ) -> Work:
        """The planes are packed. `matrix` is what `colour_plan` takes."""
        area = math.prod(shape)
        planes = {"y": yuv, "u": yuv + area, "v": yuv + area * 5 // 4}
        strides = {"luma_stride": shape[1], "chroma_stride": shape[1] // 2}
        block = self._block(ColourArgs, colour_plan(shape, *matrix) | planes | strides, rgb=rgb)
        return self._launcher("yuv_to_rgb", shape[1], shape[0], block)

    def overlay(
        self,
        picture: int,
        panel: Shape,
        labels: int,
        entropy: int,
        shape: Shape,
        colours: NDArray[np.uint8],
        canvas: int,
        canvas_height: int,
    ) -> Work:
        plan = overlay_plan(shape, panel, canvas_height) | {"canvas": canvas}
        plan["colours"] = packed_colours(colours)
        block = self._block(OverlayArgs, plan, picture=picture, labels=labels, entropy=entropy)
        return self._launcher("overlay", panel[1] // 2, panel[0] // 2, block)

    def statistics(self, labels: int, entropy: int, shape: Shape, totals: int) -> Work:
        """`totals` is `TOTALS_SHAPE` uint64; add up its rows."""
        block = StatisticsArgs(labels, entropy, totals, *shape)
        return in_order(
            lambda: self.device.zero(totals, TOTALS_BYTES, self.stream),
            self._launcher("statistics", shape[1], math.ceil(shape[0] / _COLUMN_ROWS), block),
        )
