"""The buffers and recorded launches for one frame in flight on the GPU."""

import math
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ...cpp_ops.arguments import TOTALS_SHAPE
from ...cpp_ops.device import Device, Work
from ...cpp_ops.gpu import GpuKernels, in_order
from ...cpp_ops.plans import PlaneLayout
from ..bundle import DETECT, SEGMENT, Bundle
from ..monitor.statistics import THUMBNAIL
from .overlay import OverlayLayout
from .stages import MOTION_PICTURE, Request

STEPS = ("upload", "resize", DETECT, SEGMENT, "motion", "carry", "entropy", "download")


class LaneKind(NamedTuple):
    """A lane serves frames of one kind, because a graph fixes sizes and addresses."""

    planes: PlaneLayout
    request: Request


class Mirrored(NamedTuple):
    """Device memory, and the pinned host memory that it is copied to or from."""

    address: int
    host: NDArray[Any]


class Lane:
    """It has its own copy of each network's input and output, which the next frame overwrites."""

    def __init__(
        self, kind: LaneKind, bundles: dict[str, Bundle], device: Device, stream: int
    ) -> None:
        self.kind, self._device = kind, device
        with ExitStack() as self._owner:
            self.kernels = GpuKernels(device, stream, self._owner)
            self.events = {
                step: (device.event(self._owner), device.event(self._owner)) for step in STEPS
            }
            frame_bytes = sum(map(math.prod, kind.planes.plane_shapes))
            self.frame = self._mirrored((frame_bytes,), np.uint8)
            self.inputs = {task: self._allocate(x.input_shape) for task, x in bundles.items()}
            self.logits = {
                task: self._mirrored(bundle.logits_shape[1:], np.float32)
                for task, bundle in bundles.items()
            }
            self.prepare = device.capture(self._resizing(bundles), stream, self._owner)
            self.finish = in_order()
            if SEGMENT in bundles:
                self.finish = device.capture(self._finishing(bundles[SEGMENT]), stream, self._owner)
            self._owned = self._owner.pop_all()

    def _allocate(self, shape: tuple[int, ...]) -> int:
        return self._device.allocate(math.prod(shape), self._owner)

    def _mirrored(self, shape: tuple[int, ...], dtype: DTypeLike, address: int = 0) -> Mirrored:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        host = self._device.pinned(size, self._owner).view(dtype).reshape(shape)
        return Mirrored(address or self._allocate((size,)), host)

    def _shrinking(self, segmenter: Bundle, picture: Mirrored) -> Work:
        """From the segmenter's input."""
        planes, shape = PlaneLayout(segmenter.interface.input_size.shape), picture.host.shape
        return self.kernels.resize(
            self.inputs[SEGMENT], planes, picture.address, (shape[0], shape[1])
        )

    def _resizing(self, bundles: dict[str, Bundle]) -> Work:
        planes, request = self.kind
        window, steps = request.window(planes.shape), []
        for task, bundle in bundles.items():
            size, kind = bundle.interface.input_size.shape, bundle.interface.resize_filter
            steps.append(
                self.kernels.resize(
                    self.frame.address, planes, self.inputs[task], size, kind, window
                )
            )
        if request.follows_motion:
            self.motion_picture = self._mirrored((*MOTION_PICTURE, 3), np.uint8)
            self.motion = self._mirrored((*bundles[SEGMENT].logits_size.shape, 3), np.float32)
            steps.append(self._shrinking(bundles[SEGMENT], self.motion_picture))
        return in_order(*steps)

    def _finishing(self, segmenter: Bundle) -> Work:
        request, shape, kernels = self.kind.request, self.kind.planes.shape, self.kernels
        self.labels = self._mirrored(shape, np.uint8)
        self.entropy = self._mirrored(shape, np.uint16)
        self.totals = self._mirrored(TOTALS_SHAPE, np.uint64)
        self.small_rgb = self._mirrored((*THUMBNAIL, 3), np.uint8)
        self.small_entropy = self._mirrored(THUMBNAIL, np.uint16)

        entropy = partial(kernels.entropy, self.logits[SEGMENT].address, segmenter.logits_shape[1:])
        maps = self.labels.address, self.entropy.address, shape
        small_maps = self._allocate(THUMBNAIL), self.small_entropy.address, THUMBNAIL
        corners = segmenter.interface.align_corners
        return in_order(
            entropy(*maps, corners, request.view(shape)),
            kernels.statistics(*maps, self.totals.address),
            entropy(*small_maps, corners),
            self._shrinking(segmenter, self.small_rgb),
            self._drawing(request.layout) if request.layout else in_order(),
        )

    def _drawing(self, layout: OverlayLayout) -> Work:
        planes, kernels = self.kind.planes, self.kernels
        canvas = kernels.constant(layout.background)
        self.canvas = self._mirrored(layout.background.shape, np.uint8, canvas)
        picture = self._allocate((*layout.panel, 3))
        maps = self.labels.address, self.entropy.address, planes.shape
        return in_order(
            kernels.resize(self.frame.address, planes, picture, layout.panel),
            kernels.overlay(picture, layout.panel, *maps, layout.colours, canvas, layout.height),
        )

    def close(self) -> None:
        self._owned.close()
