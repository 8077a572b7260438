"""The stages on the GPU.

Three streams carry uploads, computation and downloads, so one frame's copies overlap another's
network. The networks' own buffers are shared, and only the compute stream touches them.
"""

import math
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...cpp_ops.device import Device, Work
from ..bundle import DETECT, SEGMENT, TASKS, Bundle
from ..errors import AdventrtError
from ..frames import Frame, Logits, Rgb, Yuv420, from_levels
from ..monitor.statistics import measure_thumbnails
from .backends import GpuNetwork
from .gpu_lane import Lane, LaneKind, Mirrored
from .stages import Findings, Motion, Request

OpenNetwork = Callable[[Bundle, Device, int, ExitStack], GpuNetwork]
_IN_FLIGHT = 3
_MOST_IDLE_LANES, _MOST_IDLE_PIXELS = 24, 16 * 1920 * 1080


@dataclass(frozen=True)
class _Streams:
    gpu: Device
    up: int
    compute: int
    down: int
    queueing: threading.Lock
    """Held for each step, so that its launches stay together and out of any graph's capture."""


@dataclass
class _Memory:
    address: int | None = None
    """Found on first use."""


class GpuStages:
    """`bundles` are by task. It does not own the device."""

    def __init__(
        self, bundles: dict[str, Bundle], device: Device, open_network: OpenNetwork
    ) -> None:
        self.bundles, self.device = bundles, str(device)
        self._closed, self._process = False, os.getpid()
        self._slots = threading.Semaphore(_IN_FLIGHT)
        self._idle_lanes: list[Lane] = []
        self._idle_memory: list[int] = []
        with device.current(), ExitStack() as owner:
            up, compute, down = (device.stream(owner) for _ in range(3))
            self.streams = _Streams(device, up, compute, down, threading.Lock())
            self.networks = {
                task: open_network(bundle, device, compute, owner)
                for task, bundle in bundles.items()
            }
            self._owned = owner.pop_all()

    def frames_in_flight(self, every: int) -> int:
        return _IN_FLIGHT

    @contextmanager
    def prepare(self, frame: Frame, request: Request, alone: bool) -> Iterator["GpuWork"]:
        if self._process != os.getpid():
            raise AdventrtError(
                "CUDA does not survive a fork; start the process with multiprocessing's "
                "'spawn' method, and open a predictor there"
            )
        streams = self.streams
        with self._slots:
            if self._closed:
                raise AdventrtError("this predictor is closed")
            with streams.gpu.current():
                with streams.queueing:
                    lane = self._borrow(LaneKind(frame.plane_layout, request))
                try:
                    yield GpuWork(self, lane, frame)
                except BaseException:  # no queued work may outlive the lane's loan
                    with streams.queueing:
                        streams.gpu.synchronize()
                    raise
                finally:
                    with streams.queueing:
                        self._idle_lanes.append(lane)

    def _borrow(self, kind: LaneKind) -> Lane:
        """Lanes of other kinds are kept, within a limit, for cameras of other sizes."""
        idle = self._idle_lanes
        for index in reversed(range(len(idle))):
            if idle[index].kind == kind:
                return idle.pop(index)
        while len(idle) >= _MOST_IDLE_LANES or (
            sum(math.prod(lane.kind.planes.shape) for lane in idle) > _MOST_IDLE_PIXELS
        ):
            idle.pop(0).close()
        return Lane(kind, self.bundles, self.streams.gpu, self.streams.compute)

    @contextmanager
    def memory(self) -> Iterator[_Memory]:
        """The room stays ours, as a stream may be dropped after its predictor is closed."""
        memory = _Memory()
        try:
            yield memory
        finally:
            if memory.address:
                self._idle_memory.append(memory.address)

    def address_of(self, memory: _Memory, size_bytes: int) -> int:
        """Call it while queueing."""
        if memory.address is None:
            idle, gpu = self._idle_memory, self.streams.gpu
            memory.address = idle.pop() if idle else gpu.allocate(size_bytes, self._owned)
        return memory.address

    def close(self) -> None:
        """Wait for the frames in flight, then release everything."""
        self._closed = True
        with ExitStack() as every_slot:
            for _ in range(_IN_FLIGHT):
                every_slot.enter_context(self._slots)
            with self.streams.gpu.current(), self._owned:
                while self._idle_lanes:
                    self._owned.callback(self._idle_lanes.pop().close)
                self.streams.gpu.synchronize()


class GpuWork:
    """Each step waits on the GPU for the one before. The host waits only for what it reads."""

    def __init__(self, stages: GpuStages, lane: Lane, frame: Frame) -> None:
        self._stages, self._lane, self._frame = stages, lane, frame
        self._streams, self._gpu = stages.streams, stages.streams.gpu
        self._steps: list[tuple[str, int]] = []
        """Those queued so far, each with its stream."""
        self._queue("upload", self._streams.up, self._sending(frame.image))
        self._queue("resize", self._streams.compute, lane.prepare)

    def _queue(self, step: str, stream: int, work: Work) -> None:
        start, end = self._lane.events[step]
        with self._streams.queueing:
            if self._steps:
                last_step, last_stream = self._steps[-1]
                if last_stream != stream:
                    self._gpu.wait(stream, self._lane.events[last_step][1])
            self._gpu.record(start, stream)
            work()
            self._gpu.record(end, stream)
        self._steps.append((step, stream))

    def _sending(self, image: Any) -> Work:
        """The function that queues the frame's way into the lane."""
        gpu, stream, (address, host) = self._gpu, self._streams.up, self._lane.frame
        if (array := getattr(image, "__cuda_array_interface__", None)) is not None:
            if array.get("strides") and tuple(array["strides"]) != (3 * image.shape[1], 3, 1):
                raise ValueError("a frame on the GPU must be contiguous; copy it first")

            def copy() -> None:
                gpu.synchronize()  # PyTorch does not say which stream is writing the frame
                gpu.copy(address, array["data"][0], host.nbytes, stream)

            return copy
        planes = image.planes if isinstance(image, Yuv420) else [image]
        parts = np.split(host, np.cumsum([plane.size for plane in planes])[:-1])
        for part, plane in zip(parts, planes, strict=True):
            np.copyto(part.reshape(plane.shape), plane)
        return lambda: gpu.upload(address, host, stream)

    def _download(self, step: str, buffers: Sequence[Mirrored]) -> None:
        def fetch() -> None:
            for address, host in buffers:
                self._gpu.download(host, address, self._streams.down)

        self._queue(step, self._streams.down, fetch)
        self._gpu.synchronize(self._lane.events[step][1])

    def run_network(self, task: str) -> None:
        network, logits = self._stages.networks[task], self._lane.logits[task]
        input_bytes = math.prod(self._stages.bundles[task].input_shape)
        stream = self._streams.compute

        def run() -> None:
            self._gpu.copy(network.input_address, self._lane.inputs[task], input_bytes, stream)
            network.run()
            self._gpu.copy(logits.address, network.logits_address, logits.host.nbytes, stream)

        self._queue(task, stream, run)

    def logits(self, task: str) -> Logits:
        self._download("download", [self._lane.logits[task]])
        return self._lane.logits[task].host.copy()

    def motion_picture(self) -> Rgb:
        self._download("motion", [self._lane.motion_picture])
        return self._lane.motion_picture.host

    def carry(self, memory: _Memory, motion: Motion | None) -> None:
        lane, stream = self._lane, self._streams.compute
        logits = lane.logits[SEGMENT]

        def run() -> None:
            earlier = self._stages.address_of(memory, logits.host.nbytes)
            if motion is not None:
                np.copyto(lane.motion.host, motion)
                self._gpu.upload(lane.motion.address, lane.motion.host, stream)
                lane.kernels.carry(
                    earlier, lane.motion.address, logits.address, logits.host.shape
                )()
            self._gpu.copy(earlier, logits.address, logits.host.nbytes, stream)

        self._queue("carry", stream, run)

    def finish(self) -> Findings:
        lane, request = self._lane, self._lane.kind.request
        self._queue("entropy", self._streams.compute, lane.finish)
        segments, detector = SEGMENT in lane.logits, lane.logits.get(DETECT)
        wanted = [detector] if detector else []
        if segments:
            wanted += [lane.totals, lane.small_rgb, lane.small_entropy]
            wanted += [lane.labels, lane.entropy] if request.maps else []
            wanted += [lane.canvas] if request.layout else []
        self._download("download", wanted)

        found = Findings(self._stage_ms(), detector_output=detector and detector.host.copy())
        if segments:
            found.totals = lane.totals.host.sum(0)
            found.statistics = measure_thumbnails(
                lane.small_rgb.host,
                from_levels(lane.small_entropy.host),
                request.thumbnail_scene(self._frame.shape),
            )
            if request.maps:
                found.maps = lane.labels.host.copy(), lane.entropy.host.copy()
            if request.layout:
                found.overlay = lane.canvas.host.copy()
        return found

    def _stage_ms(self) -> dict[str, float]:
        times: dict[str, float] = {}
        for step, _ in self._steps:
            stage = "network" if step in TASKS else step
            times[stage] = times.get(stage, 0) + self._gpu.elapsed_ms(*self._lane.events[step])
        return times
