"""One frame's whole path on the CPU."""

from collections.abc import Callable
from functools import cached_property
from itertools import pairwise
from time import perf_counter

import numpy as np
from numpy.typing import NDArray

from ..cpp_ops import cpu
from .backends import CpuNetwork
from .bundle import Bundle
from .errors import AdventrtError
from .frames import Frame, Result, Rgb, Yuv420
from .overlay import OverlayLayout

_STAGES = ("resize", "network", "entropy", "overlay")
_MOST_IN_FLIGHT = 4

OpenNetwork = Callable[[Bundle, int], CpuNetwork]


class CpuProcessor:
    """Safe to call from several threads."""

    def __init__(self, bundle: Bundle, open_network: OpenNetwork, threads: int) -> None:
        self._bundle, self._interface, self._open_network = bundle, bundle.interface, open_network
        self._network, self._threads = open_network(bundle, threads), threads
        self.frames_in_flight = min(threads, _MOST_IN_FLIGHT)
        self.device = f"cpu ({threads} threads, {cpu.instruction_set()})"

    @cached_property
    def for_streams(self) -> "CpuProcessor":
        """A twin for `frames_in_flight` callers, each of which is itself one of the threads.

        Cores that work on a frame each never wait for one another, as they do within a frame.
        """
        threads = self._threads - self.frames_in_flight + 1
        if threads == self._threads:
            return self
        return CpuProcessor(self._bundle, self._open_network, threads)

    def _network_input(self, rgb: Rgb) -> Rgb:
        if hasattr(rgb, "__cuda_array_interface__"):
            raise AdventrtError("the frame is on a GPU and the predictor is not; use device='cuda'")
        size, kind = self._interface.input_size.shape, self._interface.resize_filter
        return cpu.resize(rgb, size, kind, threads=self._threads)[None]

    def logits(self, rgb: Rgb) -> NDArray[np.float32]:
        return np.ascontiguousarray(self._network(self._network_input(rgb))[0], np.float32)

    def process(self, frame: Frame, layout: OverlayLayout | None, *, maps: bool) -> Result:
        rgb, threads, clock = frame.image, self._threads, [perf_counter()]
        if isinstance(rgb, Yuv420):
            rgb = rgb.rgb(threads)
        network_input = self._network_input(rgb)
        clock.append(perf_counter())
        logits = self._network(network_input)[0]
        clock.append(perf_counter())
        shape = rgb.shape[:2]
        labels, entropy = cpu.entropy_map(
            logits, shape, self._interface.align_corners, threads=threads
        )
        totals = cpu.frame_totals(labels, entropy, threads=1)
        clock.append(perf_counter())
        overlay = None
        if layout:
            picture = cpu.resize(rgb, layout.panel, threads=threads)
            overlay = cpu.draw_overlay(
                picture, labels, entropy, layout.colours, layout.background, threads=threads
            )
            clock.append(perf_counter())
        stage_ms = {s: 1e3 * (b - a) for s, (a, b) in zip(_STAGES, pairwise(clock), strict=False)}
        return Result(
            frame.index, frame.time, frame.file, shape, totals, (labels, entropy), overlay, stage_ms
        )
