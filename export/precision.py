"""Lowering a graph's precision as far as its answer allows, judged on the calibration frames."""

from bisect import bisect_left
from collections.abc import Callable, Sequence

from onnx import ModelProto

from ..runtime.bundle import CORNER_ROWS, DETECT, Interface
from ..runtime.console import log
from ..runtime.errors import AdventrtError
from ..runtime.frames import Rgb
from .gates import gate_for
from .graphs import after_last_convolutions, convolutions, layer_precisions
from .half import overflowing_nodes, to_half
from .int8 import quantise, safest_first
from .parity import run_graph
from .ranges import Ranges, measure_ranges
from .samples import Samples

_MARGIN = 0.7  # of the gate's allowances, so that the frames held back pass too
_FP16_FRAMES = 4

Passes = Callable[[ModelProto], bool]


def _half(model: ModelProto, ranges: Ranges, passes: Passes, task: str) -> ModelProto:
    """Keep in FP32 what would overflow and, if need be, the first few layers.

    Their edge filters subtract large and nearly equal values, which magnifies rounding.
    """
    wide = overflowing_nodes(model, ranges)
    if task == DETECT:  # FP16 would put a box's corners on a grid of a quarter of a pixel
        wide += [node.name for node in after_last_convolutions(model) if node.op_type != "Conv"]
    ends = [index + 1 for index, node in enumerate(model.graph.node) if node.op_type == "Conv"]
    for end in [0, *(ends[count - 1] for count in (2, 4, 8, 16) if count < len(ends))]:
        lowered = to_half(model, wide + [node.name for node in model.graph.node[:end]])
        if passes(lowered):
            break
    return lowered


def _int8(
    model: ModelProto, ranges: Ranges, frames: Sequence[Rgb], target: str, passes: Passes, task: str
) -> ModelProto:
    """Quantise as many convolutions as pass, the safest first; perhaps none."""
    layers = [node.name for node in convolutions(model)]
    last = {node.name for node in after_last_convolutions(model)}  # the usual suspects
    for chosen in filter(None, (layers, [name for name in layers if name not in last])):
        if passes(lowered := quantise(model, ranges, chosen, target)):
            return lowered
    log.info("INT8 everywhere changes the answer too much; finding the layers to leave out")
    groups = safest_first(model, ranges, frames, target, CORNER_ROWS if task == DETECT else 0)

    def with_first(count: int) -> ModelProto:
        return quantise(model, ranges, [name for group in groups[:count] for name in group], target)

    most = bisect_left(range(1, len(groups)), True, key=lambda n: not passes(with_first(n)))
    return with_first(most) if most else model


def in_precision(
    model: ModelProto, precision: str, target: str, samples: Samples, interface: Interface
) -> ModelProto:
    """TensorRT's INT8 lies over FP16, and a CPU's over FP32."""
    if precision == "fp32":
        return model
    frames = samples.calibration
    if precision == "fp16":
        frames = frames[:: max(len(frames) // _FP16_FRAMES, 1)]
    ranges = measure_ranges(model, frames if target == "cpu" else frames + samples.extremes)
    expected = list(map(run_graph(model, "any"), frames))
    gate, task = gate_for(interface.task, precision), interface.task

    def passes(candidate: ModelProto, margin: float = _MARGIN) -> bool:
        check = gate.compare(expected, map(run_graph(candidate, target), frames), interface)
        return not gate.misses(check, margin)

    if precision == "fp16":
        model = _half(model, ranges, passes, task)
    else:
        typical = {name: seen[: len(frames)] for name, seen in ranges.items()}
        model = _int8(model, typical, frames, target, passes, task)
        if target != "cpu":
            model = _half(
                model, ranges, lambda candidate: passes(candidate, (1 + _MARGIN) / 2), task
            )
    if precision not in layer_precisions(model):
        raise AdventrtError(
            f"no layer of this model keeps its answer in {precision}; use a higher --precision"
        )
    return model
