"""What the hot path asks of a device. `cpu_stages` and `gpu_stages` each give it."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ...cpp_ops.plans import Shape, View, Window
from ..baseline import Statistics
from ..camera import Camera
from ..frames import Frame, Logits, Rgb
from ..monitor.statistics import THUMBNAIL, Scene
from .overlay import OverlayLayout

MOTION_PICTURE = (176, 320)
Motion = NDArray[np.float32]
"""HxWx3, on the logits' grid: each cell's x and y in the last frame, and that one's weight."""


@dataclass(frozen=True)
class Request:
    """What a stream wants of each of its frames."""

    layout: OverlayLayout | None = None
    """Of the overlay, if one is to be drawn."""
    maps: bool = True
    """Without it, labels and entropy may be left on the GPU."""
    camera: Camera | None = None
    follows_motion: bool = False
    """Whether `motion_picture` will be called."""

    def window(self, frame: Shape) -> Window:
        return self.camera.window(frame) if self.camera else Window.whole(frame)

    def view(self, frame: Shape) -> View | None:
        return self.camera.view(frame) if self.camera else None

    def thumbnail_scene(self, frame: Shape) -> Scene:
        return self.camera.scene(frame, THUMBNAIL) if self.camera else None


@dataclass
class Findings:
    """What a device found in one frame, on the host. The fields are those of `Result`."""

    stage_ms: dict[str, float]
    totals: NDArray[np.uint64] | None = None
    maps: tuple[NDArray[np.uint8], NDArray[Any]] | None = None
    overlay: NDArray[np.uint8] | None = None
    statistics: Statistics | None = None
    detector_output: Logits | None = None


class Work(Protocol):
    """One frame on its way through a device. On a GPU, a call may only queue what it does."""

    def run_network(self, task: str) -> None: ...

    def logits(self, task: str) -> Logits: ...

    def motion_picture(self) -> Rgb:
        """The segmenter's input at `MOTION_PICTURE`, on the host."""

    def carry(self, memory: Any, motion: Motion | None) -> None:
        """Blend the logits in `memory` into this frame's by `motion`, then keep these there."""

    def finish(self) -> Findings:
        """The fused pass, statistics and the overlay."""


class Stages(Protocol):
    """The models, loaded on one device. Several threads may call it at once."""

    device: str

    def frames_in_flight(self, every: int) -> int:
        """How many frames keep it busy, if the segmenter sees one in `every`."""

    def prepare(self, frame: Frame, request: Request, alone: bool) -> AbstractContextManager[Work]:
        """Crop and resize a frame for each network. One that is `alone` may use every thread."""

    def memory(self) -> AbstractContextManager[Any]:
        """Room for one stream's last logits."""
