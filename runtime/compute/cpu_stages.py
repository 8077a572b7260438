"""The stages on the CPU."""

import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from time import perf_counter

import numpy as np

from ...cpp_ops import cpu
from ..bundle import DETECT, SEGMENT, Bundle
from ..errors import AdventrtError
from ..frames import Frame, Logits, Rgb
from ..monitor.statistics import measure
from .backends import MOST_CALLERS, CpuNetwork
from .stages import MOTION_PICTURE, Findings, Motion, Request

_MOST_FRAMES_IN_FLIGHT = 32

OpenNetwork = Callable[[Bundle, int, bool], CpuNetwork]


@dataclass(frozen=True, kw_only=True)
class _BundleInMemory(Bundle):
    """It can be loaded again after its folder has been replaced."""

    files_read: dict[str, bytes] = field(default_factory=dict)

    def read(self, name: str) -> bytes:
        if name not in self.files_read:
            self.files_read[name] = super().read(name)
        return self.files_read[name]


@dataclass
class _Memory:
    logits: Logits | None = None


@dataclass(frozen=True)
class _Networks:
    by_task: dict[str, CpuNetwork]
    threads: int
    """For each frame's kernels."""
    callers: AbstractContextManager[object]
    """Held while a network runs, so that a stream with many workers keeps to its threads."""


# Those that a forked child inherited. Freeing one would wait for threads that the child lacks.
_inherited: list[_Networks] = []


class CpuStages:
    """`bundles` are by task."""

    def __init__(self, bundles: dict[str, Bundle], open_network: OpenNetwork, threads: int) -> None:
        self._bundles = {task: _BundleInMemory(**vars(x)) for task, x in bundles.items()}
        self._open_network, self._threads = open_network, threads
        self._callers = min(threads, MOST_CALLERS)
        self.device = f"cpu ({threads} threads, {cpu.instruction_set()})"
        self._loaded: dict[bool, _Networks] = {}
        self._loading, self._process = threading.Lock(), os.getpid()
        self._networks(alone=True)

    def frames_in_flight(self, every: int) -> int:
        """Those between key frames only wait, so more come in, to keep each core on a network."""
        return min(self._callers * every, _MOST_FRAMES_IN_FLIGHT)

    def _networks(self, alone: bool) -> _Networks:
        """One set gives a lone frame every thread. The other is for a frame on each core.

        Cores that work on a frame each never wait for one another, as they do within a frame.
        """
        if self._process != os.getpid():
            self.close()
            self._loading, self._process = threading.Lock(), os.getpid()
        alone = alone or self._callers == 1
        with self._loading:
            if alone not in self._loaded:
                threads = self._threads if alone else self._threads - self._callers + 1
                by_task = {
                    task: self._open_network(bundle, threads, alone)
                    for task, bundle in self._bundles.items()
                }
                self._loaded[alone] = _Networks(
                    by_task, threads, threading.Semaphore(self._callers)
                )
            return self._loaded[alone]

    def prepare(
        self, frame: Frame, request: Request, alone: bool
    ) -> AbstractContextManager["CpuWork"]:
        if hasattr(frame.image, "__cuda_array_interface__"):
            raise AdventrtError("the frame is on a GPU and the predictor is not; use device='cuda'")
        networks = self._networks(alone)
        if alone:  # the caller brought its own thread, as each of `mine`'s does
            networks = replace(networks, callers=nullcontext())
        return nullcontext(CpuWork(frame, request, self._bundles, networks))

    def memory(self) -> AbstractContextManager[_Memory]:
        return nullcontext(_Memory())

    def close(self) -> None:
        if self._process != os.getpid():
            _inherited.extend(self._loaded.values())
        self._loaded = {}


class CpuWork:
    def __init__(
        self, frame: Frame, request: Request, bundles: Mapping[str, Bundle], networks: _Networks
    ) -> None:
        self._frame, self._request, self._bundles = frame, request, bundles
        self._networks, self._threads = networks, networks.threads
        self._stage_ms: dict[str, float] = {}
        self._outputs: dict[str, Logits] = {}
        self._inputs: dict[str, Rgb] = {}
        window = request.window(frame.shape)
        with self._timed("resize"):
            for task, bundle in bundles.items():
                size, kind = bundle.interface.input_size.shape, bundle.interface.resize_filter
                self._inputs[task] = frame.resized(size, kind, window, self._threads)

    @contextmanager
    def _timed(self, stage: str) -> Iterator[None]:
        started = perf_counter()
        yield
        self._stage_ms[stage] = self._stage_ms.get(stage, 0) + 1e3 * (perf_counter() - started)

    def run_network(self, task: str) -> None:
        with self._networks.callers, self._timed("network"):
            output = self._networks.by_task[task](self._inputs[task][None])
            self._outputs[task] = np.ascontiguousarray(output[0], np.float32)

    def logits(self, task: str) -> Logits:
        return self._outputs[task]

    def motion_picture(self) -> Rgb:
        return cpu.resize(self._inputs[SEGMENT], MOTION_PICTURE, threads=1)

    def carry(self, memory: _Memory, motion: Motion | None) -> None:
        if motion is not None and memory.logits is not None:
            with self._timed("carry"):
                self._outputs[SEGMENT] = cpu.carry(
                    memory.logits, motion, self._outputs.get(SEGMENT)
                )
        memory.logits = self._outputs[SEGMENT]

    def finish(self) -> Findings:
        found = Findings(self._stage_ms, detector_output=self._outputs.get(DETECT))
        if SEGMENT not in self._bundles:
            return found
        request, shape, threads = self._request, self._frame.shape, self._threads
        logits, corners = self._outputs[SEGMENT], self._bundles[SEGMENT].interface.align_corners
        with self._timed("entropy"):
            view = request.view(shape)
            maps, found.totals = cpu.entropy_map_with_totals(logits, shape, corners, view, threads)
            found.maps = maps
        with self._timed("statistics"):
            scene = request.thumbnail_scene(shape)
            found.statistics = measure(self._inputs[SEGMENT], logits, corners, scene)
        if layout := request.layout:
            with self._timed("overlay"):
                picture = self._frame.resized(layout.panel, threads=threads)
                found.overlay = cpu.draw_overlay(
                    picture, *maps, layout.colours, layout.background, threads=threads
                )
        return found
