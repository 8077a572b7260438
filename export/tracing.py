"""From PyTorch to an ONNX graph, and to a `torch.export` program."""

import io
import logging
import warnings
from collections.abc import Sequence

import onnx
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor, nn

from ..runtime.bundle import INPUT, IR_VERSION, OPSET, OUTPUT
from ..runtime.frames import Size
from ..train.networks.network import Network
from .folding import deployable


class _FromBytes(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, rgb: Tensor) -> Tensor:
        # TensorRT takes uint8 only as the input of a cast, so the cast comes first.
        logits: Tensor = self.network(rgb.float().permute(0, 3, 1, 2))
        return logits


class _Mean(nn.ModuleList):
    temperature = 1.0

    def forward(self, rgb: Tensor) -> Tensor:
        members = [member(rgb) for member in self]
        logits: Tensor = members[0] if len(members) == 1 else torch.stack(members).mean(0)
        return logits if self.temperature == 1 else logits / self.temperature


def to_onnx(network: Network, size: Size) -> onnx.ModelProto:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        program = torch.onnx.export(
            _FromBytes(deployable(network, size)).eval(),
            (torch.zeros(1, *size.shape, 3, dtype=torch.uint8),),
            input_names=[INPUT],
            output_names=[OUTPUT],
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    ClearMetadataAndDocStringPass()(program.model)  # stack traces, with the exporter's own paths
    model = program.model_proto
    model.ir_version = IR_VERSION
    return model


def to_program(networks: Sequence[Network], size: Size, temperature: float) -> bytes:
    """Its input is float 1x3xHxW, so that the back end may cast the whole program to FP16."""
    example = torch.zeros(1, 3, *size.shape)
    mean = _Mean(deployable(network, size) for network in networks)
    mean.temperature = temperature
    program = torch.export.export(mean, (example,))
    program.example_inputs = None
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)
    buffer = io.BytesIO()
    torch.export.save(program, buffer)
    return buffer.getvalue()
