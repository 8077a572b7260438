"""Lowering a graph's precision as far as its answer allows, judged on the calibration frames."""

from bisect import bisect_left
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cached_property

from onnx import ModelProto

from ..runtime.bundle import DETECT, Interface
from ..runtime.console import log
from ..runtime.errors import AdventrtError, reason
from .comparing import ExpectedBoxes, ExpectedLabels, expected_of
from .gates import gate_for, misses
from .graphs import after_last_convolutions, convolutions, layer_precisions
from .half import overflowing_nodes, to_half
from .int8 import quantise, safest_first
from .parity import run_graph
from .ranges import Ranges, measure_ranges
from .receipt import GateError
from .rewrites import widen_atrous_heads
from .samples import Samples

_MARGIN = 0.7  # of the gate's allowances, so that the frames held back pass too
_FP16_FRAMES = 4
_FIRST_LAYERS = (2, 4, 8, 16)


@contextmanager
def _failures_as_refusals(precision: str) -> Iterator[None]:
    """Someone else's graph may have operators that the converters or the runtime cannot lower."""
    try:
        yield
    except AdventrtError:
        raise
    except Exception as error:  # their errors share no other base
        cause = f"{type(error).__name__}: {reason(error)}"
        raise GateError(f"this graph has no form in {precision} that runs ({cause})") from error


class Lowering:
    """From an FP32 graph to the one that a bundle of this precision and target holds.

    TensorRT's INT8 lies over FP16, and a CPU's over FP32. bf16 is not in the graph.
    """

    def __init__(
        self, model: ModelProto, precision: str, target: str, samples: Samples, interface: Interface
    ) -> None:
        # The wide head has been timed on a CPU alone, and any other bundle may meet a GPU.
        self._model = widen_atrous_heads(model) if target == "cpu" else model
        self._precision, self._target, self._interface = precision, target, interface
        self._extremes = [] if target == "cpu" else samples.extremes
        self._frames = samples.calibration
        if precision == "fp16":
            self._frames = self._frames[:: max(len(self._frames) // _FP16_FRAMES, 1)]

    @property
    def fitted(self) -> ModelProto:
        """With as many layers lowered as pass the gate."""
        if self._precision in ("fp32", "bf16"):
            return self._model
        if self._precision not in layer_precisions(self._searched):
            raise GateError(f"no layer of this model keeps its answer in {self._precision}")
        return self._searched

    @cached_property
    def _searched(self) -> ModelProto:
        with _failures_as_refusals(self._precision):
            if self._precision == "fp16":
                return self._in_half(self._model, _MARGIN)
            if self._target == "cpu":
                return self._in_int8()
            return self._in_half(self._in_int8(), (1 + _MARGIN) / 2)

    @cached_property
    def wholly_int8(self) -> ModelProto:
        """The fastest that INT8 can be, whatever it does to the answer."""
        with _failures_as_refusals("int8"):
            return self._quantised([node.name for node in convolutions(self._model)])

    @cached_property
    def _ranges(self) -> Ranges:
        return measure_ranges(self._model, self._frames + self._extremes)

    @cached_property
    def _typical_ranges(self) -> Ranges:
        return {name: seen[: len(self._frames)] for name, seen in self._ranges.items()}

    @cached_property
    def _expected(self) -> ExpectedLabels | ExpectedBoxes:
        return expected_of(run_graph(self._model, "any"), self._frames, self._interface)

    def _passes(self, candidate: ModelProto, margin: float = _MARGIN) -> bool:
        check = self._expected.compare(run_graph(candidate, self._target))
        return not misses(check, gate_for(self._interface.task, self._precision), margin)

    def _quantised(self, layers: Collection[str]) -> ModelProto:
        if not layers:
            return self._model
        return quantise(self._model, self._typical_ranges, layers, self._target)

    def _in_half(self, model: ModelProto, margin: float) -> ModelProto:
        """Keep in FP32 what would overflow and, if need be, the first few layers.

        Their edge filters subtract large and nearly equal values, which magnifies rounding.
        """
        nodes, wide = model.graph.node, overflowing_nodes(model, self._ranges)
        if self._interface.task == DETECT:  # FP16 would round corners to a quarter of a pixel
            wide += [node.name for node in after_last_convolutions(model) if node.op_type != "Conv"]
        ends = [index + 1 for index, node in enumerate(nodes) if node.op_type == "Conv"]
        for end in [0, *(ends[count - 1] for count in _FIRST_LAYERS if count < len(ends))]:
            lowered = to_half(model, wide + [node.name for node in nodes[:end]])
            if self._passes(lowered, margin):
                break
        return lowered

    def _in_int8(self) -> ModelProto:
        """Quantise as many convolutions as pass, the safest first; perhaps none."""
        if self._passes(self.wholly_int8):
            return self.wholly_int8
        last = {node.name for node in after_last_convolutions(self._model)}  # the usual suspects
        inner = [node.name for node in convolutions(self._model) if node.name not in last]
        if inner and self._passes(without_last := self._quantised(inner)):
            return without_last
        log.info("INT8 everywhere changes the answer too much; finding the layers to leave out")
        groups = safest_first(
            self._model, self._typical_ranges, self._frames, self._target, self._interface.task
        )

        def with_first(count: int) -> ModelProto:
            return self._quantised([name for group in groups[:count] for name in group])

        counts = range(1, len(groups))
        return with_first(bisect_left(counts, True, key=lambda n: not self._passes(with_first(n))))
