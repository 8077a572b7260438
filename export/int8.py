"""INT8 as Q/DQ nodes, placed for TensorRT or for a CPU, without the layers that it harms."""

import math
from bisect import bisect_left
from collections.abc import Collection, Sequence

import numpy as np
from onnx import ModelProto
from onnxruntime.quantization import CalibrationMethod, QDQQuantizer, QuantType, TensorsData

from ..runtime.bundle import Interface
from ..runtime.console import log, progress
from ..runtime.frames import Rgb
from .graphs import clone, convolutions, producers, tensor_shapes, tidied
from .parity import GATES, Logits, compare, run_graph
from .ranges import Ranges

_FOR_TENSORRT = {
    "ActivationSymmetric": True,
    "WeightSymmetric": True,
    "AddQDQPairToWeight": True,
    "QuantizeBias": False,
    "OpTypesToExcludeOutputQuantization": ["Conv"],
}
_MARGIN = 0.7  # of the gate's allowances, so that the frames held back pass too
_PROBE_FRAMES = 2
_PROBE_BUDGET_MACS = 4e12  # a large network is probed a group of layers at a time


def quantise(model: ModelProto, ranges: Ranges, layers: Collection[str], target: str) -> ModelProto:
    """Quantise the convolutions named in `layers`.

    For TensorRT: their inputs, their weights, and the shortcut of a residual add, so that it fuses
    convolution, add and ReLU. For a CPU: their outputs and the adds, ReLUs and pools after them
    too, so that activations stay 8-bit, with 7-bit weights, which cannot overflow without VNNI.
    """
    on_cpu = target == "cpu"
    nodes, made_by, shortcuts = set(layers), producers(model), []
    for node in model.graph.node:
        fed = [name in made_by and made_by[name].name in nodes for name in node.input]
        if on_cpu and node.op_type in ("Add", "Relu", "MaxPool") and all(fed):
            nodes.add(node.name)
        elif node.op_type == "Add" and any(fed) and not on_cpu:
            shortcuts.append(node.input[1 if fed[0] else 0])
    # The upper quartile of the frames' extremes, so that one odd frame cannot coarsen every step.
    limits = {
        name: (
            np.percentile(seen[:, 0], 25).astype("f4"),
            np.percentile(seen[:, 1], 75).astype("f4"),
        )
        for name, seen in ranges.items()
    }
    quantiser = QDQQuantizer(
        clone(model),
        per_channel=True,
        reduce_range=on_cpu,
        weight_qType=QuantType.QInt8,
        activation_qType=QuantType.QUInt8 if on_cpu else QuantType.QInt8,
        tensors_range=TensorsData(CalibrationMethod.MinMax, limits),
        nodes_to_quantize=list(nodes),
        nodes_to_exclude=[],
        op_types_to_quantize=["Conv", "Add", "Relu", "MaxPool"],
        extra_options={"WeightSymmetric": True} if on_cpu else _FOR_TENSORRT,
    )
    for name in shortcuts:
        quantiser.quantize_activation_tensor(name)
    return tidied(quantiser.quantize_model())


def _probabilities(logits: Logits) -> Logits:
    powers = np.exp(logits - logits.max(0))
    return np.asarray(powers / powers.sum(0), np.float32)


def _safest_first(
    model: ModelProto, ranges: Ranges, frames: Sequence[Rgb], expected: list[Logits], target: str
) -> list[list[str]]:
    """Groups of layers, by the harm that quantising one alone does for the work that it saves."""
    shapes = tensor_shapes(model)
    macs = {
        node.name: math.prod(shapes[node.output[0]]) * math.prod(shapes[node.input[1]][1:])
        for node in convolutions(model)
    }
    affordable = max(int(_PROBE_BUDGET_MACS / _PROBE_FRAMES / sum(macs.values())), 8)
    groups = [group.tolist() for group in np.array_split(list(macs), min(affordable, len(macs)))]
    picks = np.linspace(0, len(frames) - 1, _PROBE_FRAMES).astype(int)
    cost = []
    with progress("Probing layers", len(groups)) as advance:
        for group in groups:
            network = run_graph(quantise(model, ranges, group, target), target)
            harm = sum(
                np.square(_probabilities(network(frames[i])) - _probabilities(expected[i])).mean()
                for i in picks
            )
            cost.append(harm / sum(macs[name] for name in group))
            advance()
    return [groups[index] for index in np.argsort(cost)]


def choose_layers(
    model: ModelProto, ranges: Ranges, frames: Sequence[Rgb], interface: Interface, target: str
) -> list[str]:
    """As many convolutions as pass the gate on the calibration frames; perhaps none."""
    expected = list(map(run_graph(model, "any"), frames))

    def fails(layers: list[str]) -> bool:
        network = run_graph(quantise(model, ranges, layers, target), target)
        check = compare(expected, map(network, frames), interface)
        return bool(GATES["int8"].misses(check, _MARGIN))

    everything = [node.name for node in convolutions(model)]
    if not fails(everything):
        return everything
    log.info("INT8 everywhere changes the answer too much; finding the layers to leave out")
    groups = _safest_first(model, ranges, frames, expected, target)
    tries = [[name for group in groups[:n] for name in group] for n in range(1, len(groups))]
    passing = bisect_left(tries, True, key=fails)
    return tries[passing - 1] if passing else []
