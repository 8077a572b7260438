"""INT8 as Q/DQ nodes, placed for TensorRT or for a CPU, and which layers it harms."""

import math
from collections.abc import Collection, Sequence

import numpy as np
from onnx import ModelProto

from ..runtime.bundle import CORNER_ROWS, DETECT
from ..runtime.compute.onnxruntime_import import import_onnxruntime
from ..runtime.console import progress
from ..runtime.frames import Logits
from ..runtime.monitor.ranking import evenly
from .graphs import clone, convolutions, producers, tensor_shapes, tidied
from .parity import run_graph
from .ranges import Ranges
from .samples import Sample

_FOR_TENSORRT = {
    "ActivationSymmetric": True,
    "WeightSymmetric": True,
    "AddQDQPairToWeight": True,
    "QuantizeBias": False,
    "OpTypesToExcludeOutputQuantization": ["Conv"],
}
_PROBE_FRAMES = 2
_PROBE_STRIDE = 4  # pixels; finer logits are thinned to this
_PROBE_BUDGET_MACS = 2e12  # a large network is probed a group of layers at a time
_MACS_A_BYTE = 800  # quantising and loading the file takes as long as this


def quantise(model: ModelProto, ranges: Ranges, layers: Collection[str], target: str) -> ModelProto:
    """Quantise the convolutions named in `layers`.

    For TensorRT: their inputs, their weights, and the shortcut of a residual add, so that it fuses
    convolution, add and ReLU. For a CPU: their outputs and the adds, ReLUs and pools after them
    too, so that activations stay 8-bit, with 7-bit weights, which cannot overflow without VNNI.
    """
    import_onnxruntime()
    from onnxruntime.quantization import CalibrationMethod, QDQQuantizer, QuantType
    from onnxruntime.quantization.calibrate import TensorsData

    on_cpu = target == "cpu"
    nodes = _with_what_follows(model, layers) if on_cpu else set(layers)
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
    for name in [] if on_cpu else _shortcuts(model, layers):
        quantiser.quantize_activation_tensor(name)
    return tidied(quantiser.quantize_model())


def _with_what_follows(model: ModelProto, layers: Collection[str]) -> set[str]:
    nodes, made_by = set(layers), producers(model)
    for node in model.graph.node:
        fed = all(name in made_by and made_by[name].name in nodes for name in node.input)
        if fed and node.op_type in ("Add", "Relu", "MaxPool"):
            nodes.add(node.name)
    return nodes


def _shortcuts(model: ModelProto, layers: Collection[str]) -> list[str]:
    """The tensors, other than constants, that are added to those layers' outputs."""
    outputs = {node.output[0] for node in convolutions(model) if node.name in layers}
    others = [
        node.input[1] if node.input[0] in outputs else node.input[0]
        for node in model.graph.node
        if node.op_type == "Add" and outputs.intersection(node.input)
    ]
    return [name for name in others if name in producers(model)]


def safest_first(
    model: ModelProto, ranges: Ranges, frames: Sequence[Sample], target: str, task: str
) -> list[list[str]]:
    """Groups of layers, by the harm that quantising one alone does for the work that it saves."""
    shapes = tensor_shapes(model)
    macs = {
        node.name: math.prod(shapes[node.output[0]]) * math.prod(shapes[node.input[1]][1:])
        for node in convolutions(model)
    }
    probe_macs = _PROBE_FRAMES * sum(macs.values()) + _MACS_A_BYTE * model.ByteSize()
    affordable = max(int(_PROBE_BUDGET_MACS / probe_macs), 8)
    groups = [group.tolist() for group in np.array_split(list(macs), min(affordable, len(macs)))]
    probes = evenly(frames, _PROBE_FRAMES)

    def answers(graph: ModelProto) -> Logits:
        network = run_graph(graph, target)
        return np.hstack([_probabilities(network(probe.rgb), probe, task) for probe in probes])

    expected = answers(model)
    cost = []
    with progress("Probing layers", len(groups)) as advance:
        for group in groups:
            harm = np.square(answers(quantise(model, ranges, group, target)) - expected).mean()
            cost.append(harm / sum(macs[name] for name in group))
            advance()
    return [groups[index] for index in np.argsort(cost)]


def _probabilities(output: Logits, sample: Sample, task: str) -> Logits:
    """Classes x places: a detector's anchors, or a thinned grid of a segmenter's scene."""
    if task == DETECT:
        logits = output[CORNER_ROWS:, 0]
    else:
        step = max(_PROBE_STRIDE * output.shape[1] // sample.rgb.shape[0], 1)
        scene = sample.scene((output.shape[1], output.shape[2]))
        grid = output[:, ::step, ::step]
        logits = grid.reshape(len(grid), -1) if scene is None else grid[:, scene[::step, ::step]]
    powers = np.exp(logits - logits.max(0))
    return np.asarray(powers / powers.sum(0), np.float32)
