"""A step's passes as one CUDA graph. Launched one by one, their kernels leave a GPU mostly idle."""

import warnings
from collections.abc import Callable, Hashable, Sequence

import torch
from torch import Tensor

from ..runtime.console import log
from ..runtime.errors import AdventrtError, reason
from .data.batches import Batch

Metrics = dict[str, Tensor]
Passes = Callable[[Sequence[Batch]], Metrics]


class Replay:
    """Runs two steps of a phase as they are, records the third, and replays it from then on.

    The first lets cuDNN choose and torch.compile finish. The second shows whether the network ever
    waits for the GPU, which a graph cannot record.
    """

    def __init__(self, device: torch.device) -> None:
        self._device, self._stream = device, torch.cuda.Stream(device)
        self._phase: Hashable = None
        self._graph: torch.cuda.CUDAGraph | None = None
        self._recordable = True

    def __call__(self, passes: Passes, batches: Sequence[Batch], phase: Hashable) -> Metrics:
        """Within a phase, `passes` must do the same work, on batches of the same shapes."""
        if phase != self._phase:
            self._phase, self._steps, self._graph = phase, 0, None
            self._inputs = [Batch(*(part.to(self._device) for part in x)) for x in batches]
        for ours, batch in zip(self._inputs, batches, strict=True):
            for buffer, part in zip(ours, batch, strict=True):
                buffer.copy_(part, non_blocking=True)
        self._steps += 1
        if self._steps <= 2 or not self._recordable:
            return self._unrecorded(passes)
        with torch.cuda.device(self._device):
            if self._graph is None:
                self._graph = self._recorded(passes)
            self._graph.replay()
        return {name: value.clone() for name, value in self._metrics.items()}

    def _recorded(self, passes: Passes) -> torch.cuda.CUDAGraph:
        graph = torch.cuda.CUDAGraph()
        try:  # thread_local, as the loader's thread goes on pinning memory meanwhile
            with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
                self._metrics = passes(self._inputs)
        except RuntimeError as error:
            raise AdventrtError(
                f"the step cannot be recorded ({reason(error)}); "
                "set `cuda_graph = false` in a recipe"
            ) from error
        return graph

    def _unrecorded(self, passes: Passes) -> Metrics:
        outer = torch.cuda.current_stream(self._device)
        self._stream.wait_stream(outer)
        with torch.cuda.stream(self._stream):
            metrics = self._watched(passes) if self._steps == 2 else passes(self._inputs)
        outer.wait_stream(self._stream)
        return metrics

    def _watched(self, passes: Passes) -> Metrics:
        with warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                metrics = passes(self._inputs)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        if waits := [x for x in said if "called a synchronizing" in str(x.message)]:
            log.info(f"No CUDA graph: {waits[0].filename}:{waits[0].lineno} waits for the GPU")
            self._recordable = False
        return metrics
