"""One frame's whole path on the GPU.

Three streams carry uploads, computation and downloads, so one frame's copies overlap another's
network. The network's own two buffers are shared, and only the compute stream touches them.
"""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from ...cpp_ops.device import Device, Work
from ..bundle import DETECT, SEGMENT, Bundle
from ..errors import AdventrtError
from ..frames import Frame, Logits, Result, Yuv420
from ..monitor.statistics import measure_thumbnails
from .backends import GpuNetwork
from .gpu_lane import Lane, LaneKind, Mirrored
from .overlay import OverlayLayout

OpenNetwork = Callable[[Bundle, Device, int, ExitStack], GpuNetwork]
_MOST_IDLE_LANES, _MOST_IDLE_PIXELS = 24, 16 * 1920 * 1080


class GpuProcessor:
    """Safe to call from several threads. `bundles` are by task. It does not own the device."""

    frames_in_flight = 3

    def __init__(
        self, bundles: dict[str, Bundle], device: Device, open_network: OpenNetwork
    ) -> None:
        self._gpu, self.device = device, str(device)
        self._queueing = threading.Lock()
        self._closed = False
        self._slots = threading.Semaphore(self.frames_in_flight)
        self._idle: list[Lane] = []
        with device.current(), ExitStack() as owner:
            self._up, self._compute, self._down = (device.stream(owner) for _ in range(3))
            self._models = {
                task: (bundle, open_network(bundle, device, self._compute, owner))
                for task, bundle in bundles.items()
            }
            self._owned = owner.pop_all()

    @property
    def for_streams(self) -> "GpuProcessor":
        return self

    @contextmanager
    def _lane(self, image: Any, layout: OverlayLayout | None) -> Iterator[Lane]:
        matrix = image.matrix if isinstance(image, Yuv420) else None
        kind = LaneKind((image.shape[0], image.shape[1]), matrix, layout)
        with self._slots:
            if self._closed:
                raise AdventrtError("this predictor is closed")
            with self._gpu.current():
                with self._queueing:
                    lane = self._borrow(kind)
                try:
                    yield lane
                except BaseException:  # no queued work may outlive the lane's loan
                    with self._queueing:
                        self._gpu.synchronize()
                    raise
                finally:
                    with self._queueing:
                        self._idle.append(lane)

    def _borrow(self, kind: LaneKind) -> Lane:
        """Lanes of other kinds are kept, within a limit, for cameras of other sizes."""
        for index in reversed(range(len(self._idle))):
            if self._idle[index].kind == kind:
                return self._idle.pop(index)
        while len(self._idle) >= _MOST_IDLE_LANES or (
            sum(math.prod(lane.kind.shape) for lane in self._idle) > _MOST_IDLE_PIXELS
        ):
            self._idle.pop(0).owner.close()
        with ExitStack() as owner:
            lane = Lane(kind, self._models, self._gpu, self._compute, owner)
            lane.owner = owner.pop_all()
        return lane

    def _stage_input(self, lane: Lane, image: Any) -> Work:
        """Return the function that queues the frame's way into the lane."""
        gpu, (address, host) = self._gpu, lane.frame
        if (array := getattr(image, "__cuda_array_interface__", None)) is not None:
            if array.get("strides") and tuple(array["strides"]) != host.strides:
                raise ValueError("a frame on the GPU must be contiguous; copy it first")

            def copy() -> None:
                gpu.synchronize()  # PyTorch does not say which stream is writing the frame
                gpu.copy(address, array["data"][0], host.nbytes, self._up)

            return copy
        if isinstance(image, Yuv420):
            parts = np.split(host, np.cumsum([plane.size for plane in image.planes[:-1]]))
            for part, plane in zip(parts, image.planes, strict=True):
                np.copyto(part.reshape(plane.shape), plane)
        else:
            np.copyto(host, image)
        return lambda: gpu.upload(address, host, self._up)

    def _run(self, lane: Lane, image: Any, wanted: list[Mirrored], logits_of: str) -> None:
        """Bring down the buffers in `wanted`, and one task's logits if there is such a model."""
        gpu, send = self._gpu, self._stage_input(lane, image)
        logits = lane.logits.get(logits_of)

        def run_networks() -> None:
            for task, (_, network) in self._models.items():
                network.run()
                if logits and task == logits_of:
                    gpu.copy(
                        logits.address, network.logits_address, logits.host.nbytes, self._compute
                    )

        def fetch() -> None:
            for address, host in filter(None, (*wanted, logits)):
                gpu.download(host, address, self._down)

        steps = (
            (self._up, send),
            (self._compute, lane.before_network),
            (self._compute, run_networks),
            (self._compute, lane.after_network),
            (self._down, fetch),
        )
        with self._queueing:
            last_stream, last_end = self._up, None
            for (stream, work), (start, end) in zip(steps, lane.events.values(), strict=True):
                if stream != last_stream:
                    gpu.wait(stream, last_end)
                gpu.record(start, stream)
                work()
                gpu.record(end, stream)
                last_stream, last_end = stream, end
        gpu.synchronize(last_end)

    def logits(self, rgb: Any, task: str) -> Logits:
        with self._lane(rgb, None) as lane:
            self._run(lane, rgb, [], task)
            return lane.logits[task].host.copy()

    def process(
        self, frame: Frame, layout: OverlayLayout | None, *, maps: bool
    ) -> tuple[Result, Logits | None]:
        """The segmenter's result, and the detector's output."""
        with self._lane(frame.image, layout) as lane:
            wanted = {}
            if SEGMENT in self._models:
                wanted = {"totals": lane.totals, "rgb": lane.small_rgb, "doubt": lane.small_entropy}
                wanted |= {"labels": lane.labels, "entropy": lane.entropy} if maps else {}
                wanted |= {"canvas": lane.canvas} if lane.canvas else {}
            self._run(lane, frame.image, list(wanted.values()), DETECT)
            got = {name: buffer.host.copy() for name, buffer in wanted.items()}
            result = frame.result(
                got["totals"].sum(0) if got else None,
                (got["labels"], got["entropy"]) if "labels" in got else None,
                got.get("canvas"),
                {stage: self._gpu.elapsed_ms(*pair) for stage, pair in lane.events.items()},
                measure_thumbnails(got["rgb"], got["doubt"] / np.float32(65535)) if got else None,
            )
            return result, lane.logits[DETECT].host.copy() if DETECT in lane.logits else None

    def close(self) -> None:
        """Wait for the frames in flight, then release everything."""
        self._closed = True
        with ExitStack() as every_slot:
            for _ in range(self.frames_in_flight):
                every_slot.enter_context(self._slots)
            with self._gpu.current(), self._owned:
                while self._idle:
                    self._owned.callback(self._idle.pop().owner.close)
                self._gpu.synchronize()
