"""From a checkpoint's network to an ONNX graph, and to a `torch.export` program."""

import io
from collections.abc import Sequence

import onnx
import torch
from torch import Tensor, nn

from ..runtime.frames import Size
from ..train.networks.folding import deployable
from ..train.networks.graph import GraphNetwork, needs_module
from ..train.networks.network import Network
from ..train.networks.tracing import traced, untraceable


class _Mean(nn.ModuleList):
    temperature = 1.0

    def forward(self, rgb: Tensor) -> Tensor:
        members = [member(rgb) for member in self]
        logits: Tensor = members[0] if len(members) == 1 else torch.stack(members).mean(0)
        return logits if self.temperature == 1 else logits / self.temperature


def to_onnx(network: Network, size: Size) -> onnx.ModelProto:
    """The run of someone's own module was traced when it finished."""
    if isinstance(network, GraphNetwork):
        return onnx.load_from_string(network.content)
    return traced(network, size)


def to_program(networks: Sequence[Network], size: Size, temperature: float) -> bytes:
    """Its input is float 1x3xHxW, so that the back end may cast the whole program to FP16."""
    if any(isinstance(network, GraphNetwork) for network in networks):
        raise needs_module("--torch")
    mean = _Mean(deployable(network, size) for network in networks)
    mean.temperature = temperature
    try:
        program = torch.export.export(mean, (torch.zeros(1, 3, *size.shape),))
    except Exception as error:  # its errors share no other base
        raise untraceable(error) from error
    program.example_inputs = None
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)
    buffer = io.BytesIO()
    torch.export.save(program, buffer)
    return buffer.getvalue()
