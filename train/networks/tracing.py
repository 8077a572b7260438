"""A network as the ONNX graph that a bundle holds."""

import logging
import warnings

import onnx
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from ...runtime.bundle import INPUT, IR_VERSION, OPSET, OUTPUT
from ...runtime.errors import AdventrtError, reason
from ...runtime.frames import Size
from .folding import deployable
from .network import Network


class _FromBytes(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, rgb: Tensor) -> Tensor:
        # TensorRT takes uint8 only as the input of a cast, so the cast comes first.
        logits: Tensor = self.network(rgb.float().permute(0, 3, 1, 2))
        return logits


def untraceable(error: BaseException) -> AdventrtError:
    """The exporters' own errors wrap the one that says what went wrong."""
    while error.__cause__:
        error = error.__cause__
    return AdventrtError(
        f"PyTorch cannot trace this network ({type(error).__name__}: {reason(error)}); it must "
        "take the same steps for every image, and only steps that ONNX has"
    )


def traced(network: Network, size: Size) -> onnx.ModelProto:
    for exporter in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(exporter).setLevel(logging.ERROR)
    module = _FromBytes(deployable(network, size)).eval()
    # The fused attention's result has other strides than the steps that the exporter makes of it.
    with warnings.catch_warnings(), sdpa_kernel(SDPBackend.MATH):
        warnings.simplefilter("ignore", FutureWarning)
        try:
            program = torch.onnx.export(
                module,
                (torch.zeros(1, *size.shape, 3, dtype=torch.uint8),),
                input_names=[INPUT],
                output_names=[OUTPUT],
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            raise untraceable(error) from error
    assert program is not None
    ClearMetadataAndDocStringPass()(program.model)  # stack traces, with the exporter's own paths
    model = program.model_proto
    model.ir_version = IR_VERSION
    return model
