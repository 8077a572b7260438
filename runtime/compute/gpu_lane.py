"""The buffers and recorded launches for one frame in flight on the GPU."""

import math
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ...cpp_ops.arguments import TOTALS_SHAPE
from ...cpp_ops.device import Device
from ...cpp_ops.gpu import GpuKernels, in_order
from ...cpp_ops.plans import Shape
from ..bundle import SEGMENT, Bundle
from ..monitor.statistics import THUMBNAIL
from .backends import GpuNetwork
from .overlay import OverlayLayout

STAGES = ("upload", "resize", "network", "entropy", "download")


class LaneKind(NamedTuple):
    """A lane serves frames of one kind, because a graph fixes sizes and addresses."""

    shape: Shape
    yuv_matrix: tuple[float, float, bool] | None
    layout: OverlayLayout | None


class Mirrored(NamedTuple):
    """Device memory, and the pinned host memory that it is copied to or from."""

    address: int
    host: NDArray[Any]


class Lane:
    def __init__(
        self,
        kind: LaneKind,
        models: dict[str, tuple[Bundle, GpuNetwork]],
        device: Device,
        stream: int,
        owner: ExitStack,
    ) -> None:
        def mirrored(shape: tuple[int, ...], dtype: DTypeLike, address: int = 0) -> Mirrored:
            size = math.prod(shape) * np.dtype(dtype).itemsize
            host = device.pinned(size, owner).view(dtype).reshape(shape)
            return Mirrored(address or device.allocate(size, owner), host)

        self.kind, self.owner = kind, owner
        shape, layout = kind.shape, kind.layout
        kernels = GpuKernels(device, stream, owner)
        self.events = {stage: (device.event(owner), device.event(owner)) for stage in STAGES}

        before = []
        if kind.yuv_matrix:
            self.frame = mirrored((math.prod(shape) * 3 // 2,), np.uint8)
            rgb = device.allocate(math.prod(shape) * 3, owner)
            before.append(kernels.yuv_to_rgb(self.frame.address, rgb, shape, kind.yuv_matrix))
        else:
            self.frame = mirrored((*shape, 3), np.uint8)
            rgb = self.frame.address
        self.logits: dict[str, Mirrored] = {}
        """By task: a copy, as the next frame overwrites the network's own."""
        for task, (bundle, network) in models.items():
            wanted = bundle.interface.input_size.shape, bundle.interface.resize_filter
            before.append(kernels.resize(rgb, shape, network.input_address, *wanted))
            self.logits[task] = mirrored(bundle.logits_shape[1:], np.float32)
        self.before_network = device.capture(in_order(*before), stream, owner)
        self.after_network = in_order()
        if SEGMENT not in models:
            return

        bundle, network = models[SEGMENT]
        self.labels, self.entropy = mirrored(shape, np.uint8), mirrored(shape, np.uint16)
        self.totals = mirrored(TOTALS_SHAPE, np.uint64)
        maps = (self.labels.address, self.entropy.address, shape)
        entropy = partial(kernels.entropy, network.logits_address, bundle.logits_shape[1:])
        corners = bundle.interface.align_corners
        after = [
            entropy(*maps, corners),
            kernels.statistics(*maps, self.totals.address),
        ]
        self.small_rgb = mirrored((*THUMBNAIL, 3), np.uint8)
        self.small_entropy = mirrored(THUMBNAIL, np.uint16)
        small_maps = (
            device.allocate(math.prod(THUMBNAIL), owner),
            self.small_entropy.address,
            THUMBNAIL,
        )
        input_shape = bundle.interface.input_size.shape
        after += [
            entropy(*small_maps, corners),
            kernels.resize(
                network.input_address, input_shape, self.small_rgb.address, THUMBNAIL, "bilinear"
            ),
        ]
        self.canvas = None
        if layout:
            canvas = kernels.constant(layout.background)
            self.canvas = mirrored(layout.background.shape, np.uint8, canvas)
            picture = device.allocate(math.prod(layout.panel) * 3, owner)
            after += [
                kernels.resize(rgb, shape, picture, layout.panel, "bilinear"),
                kernels.overlay(
                    picture, layout.panel, *maps, layout.colours, canvas, layout.height
                ),
            ]
        self.after_network = device.capture(in_order(*after), stream, owner)
