"""One frame's whole path on the CPU."""

import threading
from collections.abc import Callable
from time import perf_counter

import numpy as np

from ...cpp_ops import cpu
from ..bundle import DETECT, SEGMENT, Bundle
from ..errors import AdventrtError
from ..frames import Frame, Logits, Result, Rgb
from ..monitor.statistics import measure
from .backends import CpuNetwork
from .overlay import OverlayLayout

_MOST_IN_FLIGHT = 4

OpenNetwork = Callable[[Bundle, int, bool], CpuNetwork]


class CpuProcessor:
    """Safe to call from several threads. `bundles` are by task."""

    def __init__(
        self,
        bundles: dict[str, Bundle],
        open_network: OpenNetwork,
        threads: int,
        alone: bool = True,
    ) -> None:
        self._bundles, self._open_network, self._threads = bundles, open_network, threads
        self._networks = {
            task: open_network(bundle, threads, alone) for task, bundle in bundles.items()
        }
        self.frames_in_flight = min(threads, _MOST_IN_FLIGHT)
        self.device = f"cpu ({threads} threads, {cpu.instruction_set()})"
        self._twin: CpuProcessor | None = None
        self._making_twin = threading.Lock()

    @property
    def for_streams(self) -> "CpuProcessor":
        """A twin for `frames_in_flight` callers, each of which is itself one of the threads.

        Cores that work on a frame each never wait for one another, as they do within a frame.
        """
        threads = self._threads - self.frames_in_flight + 1
        if threads == self._threads:
            return self
        with self._making_twin:
            self._twin = self._twin or CpuProcessor(
                self._bundles, self._open_network, threads, alone=False
            )
            return self._twin

    def _network_input(self, rgb: Rgb, task: str) -> Rgb:
        if hasattr(rgb, "__cuda_array_interface__"):
            raise AdventrtError("the frame is on a GPU and the predictor is not; use device='cuda'")
        interface = self._bundles[task].interface
        size, kind = interface.input_size.shape, interface.resize_filter
        return cpu.resize(rgb, size, kind, threads=self._threads)[None]

    def logits(self, rgb: Rgb, task: str) -> Logits:
        output = self._networks[task](self._network_input(rgb, task))
        return np.ascontiguousarray(output[0], np.float32)

    def process(
        self, frame: Frame, layout: OverlayLayout | None, *, maps: bool
    ) -> tuple[Result, Logits | None]:
        """The segmenter's result, and the detector's output."""
        threads, clock = self._threads, {"start": perf_counter()}
        rgb = frame.rgb(threads)
        inputs = {task: self._network_input(rgb, task) for task in self._networks}
        clock["resize"] = perf_counter()
        outputs = {task: network(inputs[task])[0] for task, network in self._networks.items()}
        clock["network"] = perf_counter()
        pair = totals = overlay = statistics = None
        if SEGMENT in outputs:
            corners = self._bundles[SEGMENT].interface.align_corners
            pair = cpu.entropy_map(outputs[SEGMENT], frame.shape, corners, threads=threads)
            totals = cpu.frame_totals(*pair, threads=1)
            clock["entropy"] = perf_counter()
            statistics = measure(inputs[SEGMENT][0], outputs[SEGMENT], corners)
            clock["statistics"] = perf_counter()
        if layout and pair:
            picture = cpu.resize(rgb, layout.panel, threads=threads)
            overlay = cpu.draw_overlay(
                picture, *pair, layout.colours, layout.background, threads=threads
            )
            clock["overlay"] = perf_counter()
        spans = (1e3 * np.diff(list(clock.values()))).tolist()
        stage_ms = dict(zip(list(clock)[1:], spans, strict=True))
        return frame.result(totals, pair, overlay, stage_ms, statistics), outputs.get(DETECT)
