"""A trainable network from a bundle, whose graph holds the only copy of its weights.

An export names each weight after its layer. It has folded BatchNorm and the input's scale into
the convolutions, perhaps rewritten DeepLab's head, and divided the logits by a temperature.
"""

import re
from collections import defaultdict
from itertools import product

import numpy as np
import onnx
import torch
from onnx import NodeProto, numpy_helper
from torch import Tensor, nn

from ...runtime.bundle import CORNER_ROWS, DETECT, ONNX, Bundle
from ...runtime.errors import AdventrtError
from . import DEEPLAB, MODULE, build_network
from .deeplab import HEAD_DILATIONS, AtrousHead
from .graph import GraphNetwork
from .network import Network
from .norms import Layers, layers_run, unfold

_BY_FIRST_WEIGHT = {
    "encoder.conv_stem.weight": "mobilenetv3",
    "encoder.conv1.weight": "resnet18",
    "conv1.weight": DEEPLAB,
    "features.0.weight": "deeplabv2-vgg16",
    "stages.0.0.weight": "ssd300-vgg16",
}
_OUR_NAME = re.compile(r"network\.(network|heads\.network|heads)\.(.+)")
_TOLERANCES = {"fp32": 1e-3, "bf16": 1e-3, "fp16": 2e-2}  # mean error, of the logits' mean size


class CannotRebuild(AdventrtError):
    """The bundle is sound, but it can only be run."""

    why: str


class _Graph:
    """An export's weights, under the names that they have in the network."""

    def __init__(self, content: bytes) -> None:
        graph = onnx.load_from_string(content).graph
        self.nodes = list(graph.node)
        self._constants = {tensor.name: tensor for tensor in graph.initializer}
        ours = [found for name in self._constants if (found := _OUR_NAME.fullmatch(name))]
        self.names = {found[2]: found[0] for found in ours}
        self.is_folded = any(found[1] != "heads" for found in ours)
        self.readers: dict[str, list[NodeProto]] = defaultdict(list)
        for node in self.nodes:
            for name in node.input:
                self.readers[name].append(node)

    def constant(self, name: str) -> Tensor:
        return torch.tensor(numpy_helper.to_array(self._constants[name]), dtype=torch.float32)

    def bias_beside(self, weight: str) -> Tensor:
        """A convolution's. The exporter drops a bias of zeros, and merges those that are equal."""
        inputs = self.readers[self.names[weight]][0].input
        if len(inputs) > 2 and inputs[2]:
            return self.constant(inputs[2])
        return torch.zeros(self._constants[self.names[weight]].dims[0])

    def nameless(self, *op_types: str) -> list[Tensor]:
        """What the exporter worked out ahead for such nodes, as by transposing a weight."""
        names = (name for node in self.nodes if node.op_type in op_types for name in node.input)
        return [
            self.constant(name)
            for name in dict.fromkeys(names)
            if name in self._constants and not _OUR_NAME.fullmatch(name)
        ]


def rebuild(bundle: Bundle, arch: str = "") -> tuple[Network, str]:
    """The network and its architecture. `arch` is for a bundle that does not record its own."""

    def refusal(why: str, cure: str = "give its run, or use it as --teacher") -> CannotRebuild:
        error = CannotRebuild(f"{bundle.path} cannot be trained further, as {why}; {cure}")
        error.why = why
        return error

    if bundle.precision not in _TOLERANCES:
        raise refusal(f"its weights are rounded to {bundle.precision}")
    graph, interface = _Graph(bundle.read(ONNX)), bundle.interface
    if not graph.names or bundle.arch == MODULE:
        raise refusal("its graph is not one of adventrt's networks, or joins several")
    known = next((a for name, a in _BY_FIRST_WEIGHT.items() if name in graph.names), "")
    name_it = "if it is on a timm encoder, name that with --arch; or use it as --teacher"
    if not (arch := bundle.arch or arch or known):
        raise refusal("it does not record its architecture", name_it)

    try:
        network = build_network(arch, len(interface.classes), interface.task).eval()
    except AdventrtError as error:
        cure = "check --arch and timm's version, or use it as --teacher"
        raise refusal(f"{arch} cannot be built here", cure) from error
    generator = torch.Generator().manual_seed(0)
    coarse = 255 * torch.rand(1, 3, 6, 8, generator=generator)
    rgb = nn.functional.interpolate(coarse, interface.input_size.shape, mode="bilinear").round()
    try:
        _load(network, graph, layers_run(network, rgb))
    except (KeyError, IndexError, RuntimeError, StopIteration) as error:
        if bundle.arch:
            raise refusal(f"some of {arch}'s weights cannot be read back from ONNX") from error
        raise refusal(f"its weights do not fit {arch}", name_it) from error
    if bundle.calibration:
        _divide_logits(network, bundle.calibration["temperature"])
    if not _same_answer(network, bundle, rgb):
        raise refusal(f"{arch} with its weights does not give its answers")
    return network, arch


@torch.no_grad()
def _load(network: Network, graph: _Graph, layers: Layers) -> None:
    """Layers that the graph never runs, such as an auxiliary head, keep their first weights."""
    names = {module: name for name, module in network.named_modules()}
    state = network.state_dict()
    for key in state.keys() & graph.names.keys():
        state[key].copy_(graph.constant(graph.names[key]).view_as(state[key]))
    _load_nameless(network, graph, layers, names)

    head = next((m for m in reversed(names) if isinstance(m, AtrousHead)), None)
    widened: list[nn.Module] = []
    if head is not None and f"{names[head]}.conv2d_list.0.weight" not in graph.names:
        _load_widened(head, graph)
        widened = list(head.conv2d_list)
    biases = {
        convolution: graph.bias_beside(f"{names[convolution]}.weight")
        for convolution in layers.convolutions
        if convolution not in widened
    }
    for convolution, bias in biases.items():
        if convolution.bias is not None:
            convolution.bias.copy_(bias)

    if graph.is_folded:
        stem = layers.convolutions[0].weight
        stem.copy_((stem * network.std).flip(1) if network.bgr else stem * network.std)
    folded = [name for name in layers.norms if f"{name}.running_var" not in graph.names]
    for name in folded:
        norm = network.get_submodule(name)
        assert isinstance(norm, nn.BatchNorm2d)
        unfold(layers.norms[name], norm, biases[layers.norms[name]])
    network.folded_norms = tuple(folded)


def _load_nameless(
    network: Network, graph: _Graph, layers: Layers, names: dict[nn.Module, str]
) -> None:
    """Linear layers' weights and per-channel scales lose their names, but keep their order."""
    transposed = iter(graph.nameless("MatMul"))
    for linear in dict.fromkeys(layers.linears):
        if f"{names[linear]}.weight" not in graph.names:
            fitting = (x.T for x in transposed if x.shape == linear.weight.shape[::-1])
            linear.weight.copy_(next(fitting))
    factors = iter(graph.nameless("Mul"))
    for name, parameter in network.named_parameters():
        if name.rpartition(".")[2] in ("gamma", "scale") and name not in graph.names:
            fitting = (x for x in factors if x.numel() == parameter.numel())
            parameter.copy_(next(fitting).view_as(parameter))


def _load_widened(head: AtrousHead, graph: _Graph) -> None:
    """Undo `widen_atrous_heads`: one 1x1 convolution, a slice of it for each tap, and their sum.

    The branches' centre taps and biases were added up, so each gets an equal part.
    """
    made_by = {node.output[0]: node for node in graph.nodes}
    wide = [node for node in graph.nodes if node.op_type == "Conv"][-1]
    weight, bias = map(graph.constant, wide.input[1:])
    total = [node for node in graph.nodes if node.op_type == "Sum"][-1]
    taps = {}
    for name, tap in zip(total.input, weight.chunk(len(total.input)), strict=True):
        _, _, top, left, _, _, bottom, right = graph.constant(made_by[name].input[1]).tolist()
        taps[bottom - top, right - left] = tap[:, :, 0, 0]
    taps[0, 0] = taps[0, 0] / len(HEAD_DILATIONS)
    for branch, step in zip(head.conv2d_list, HEAD_DILATIONS, strict=True):
        assert isinstance(branch, nn.Conv2d) and branch.bias is not None
        for y, x in product(range(3), repeat=2):
            branch.weight[:, :, y, x] = taps.get(((y - 1) * step, (x - 1) * step), 0)
        branch.bias.copy_(bias.view(len(taps), -1).sum(0) / len(HEAD_DILATIONS))


@torch.no_grad()
def _divide_logits(network: Network, temperature: float) -> None:
    for layer in network.class_layers():
        for parameter in layer.parameters():
            parameter.div_(temperature)


def _same_answer(network: Network, bundle: Bundle, rgb: Tensor) -> bool:
    frame = rgb[0].permute(1, 2, 0).to(torch.uint8).contiguous().numpy()
    expected, found = GraphNetwork.of_bundle(bundle).answer(frame), network.answer(frame)
    if found.shape != expected.shape:
        return False
    parts = [slice(None)]
    if bundle.interface.task == DETECT:  # corners are in pixels, and would drown the logits
        parts = [slice(CORNER_ROWS), slice(CORNER_ROWS, None)]
    tolerance = _TOLERANCES[bundle.precision]
    return all(
        np.abs(found[rows] - expected[rows]).mean() <= tolerance * np.abs(expected[rows]).mean()
        for rows in parts
    )
