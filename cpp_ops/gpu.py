"""The kernels on device memory. A method prepares a launch and returns what queues it."""

import ctypes
import math
from contextlib import ExitStack
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .arguments import (
    TOTALS_SHAPE,
    CarryArgs,
    EntropyArgs,
    OverlayArgs,
    ResizeArgs,
    StatisticsArgs,
    filled,
)
from .device import BLOCK_THREADS, Device, Work
from .plans import (
    Filter,
    Plan,
    PlaneLayout,
    Shape,
    View,
    Window,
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
        return filled(kind, plan | more, self.constant)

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
        view: View | None = None,
    ) -> Work:
        """The entropy is written in 16 bits, 65535 for 1."""
        plan = entropy_plan(logits_shape, shape, align_corners, _RUN_ROWS, view)
        block = self._block(EntropyArgs, plan, logits=logits, labels=labels, entropy=entropy)
        return self._launcher("entropy", shape[1], len(plan["runs"]), block)

    def resize(
        self,
        source: int,
        layout: PlaneLayout,
        resized: int,
        shape: Shape,
        kind: Filter = "bilinear",
        window: Window | None = None,
    ) -> Work:
        """To RGB, from planes that lie one after another at `source`, with no padding."""
        plan = resize_plan(layout, shape, kind, window)
        starts = accumulate(map(math.prod, layout.plane_shapes[:-1]), initial=source)
        fields = plan.reading(list(starts), [row_bytes for _, row_bytes in layout.plane_shapes])
        lines = self.device.allocate(4 * shape[0] * fields["line_length"], self.owner)
        block = self._block(ResizeArgs, fields, lines=lines, resized=resized)
        return in_order(
            self._launcher("resize_rows", fields["line_length"], shape[0], block),
            self._launcher("resize_columns", shape[1], shape[0], block),
        )

    def carry(self, earlier: int, motion: int, logits: int, logits_shape: tuple[int, ...]) -> Work:
        """`cpu.carry`, into `logits`."""
        _, height, width = logits_shape
        block = CarryArgs(earlier, motion, logits, *logits_shape)
        return self._launcher("carry", width, height, block)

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
