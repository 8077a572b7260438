"""PyTorch, from the bundle's `model.pt2`: for GPUs that have no TensorRT."""

import io
from collections.abc import Callable
from contextlib import ExitStack

import torch
from torch import Tensor

from ....cpp_ops.device import Device
from ...bundle import TORCH_PROGRAM, Bundle
from ...errors import AdventrtError, reason
from . import CpuNetwork, GpuNetwork

_WARM_UP_RUNS = 3  # cuDNN picks its algorithms and allocates, which a graph cannot record


def load_network(
    bundle: Bundle, place: torch.device, dtype: torch.dtype
) -> Callable[[Tensor], Tensor]:
    """A function from 1xHxWx3 uint8 to logits."""
    if TORCH_PROGRAM not in bundle.sha256:
        raise AdventrtError(f"{bundle.path} has no {TORCH_PROGRAM}; export its run with --torch")
    content = bundle.read(TORCH_PROGRAM)
    try:
        module = torch.export.load(io.BytesIO(content)).module()
    except Exception as error:  # the format changes between releases, in many ways
        raise AdventrtError(
            f"PyTorch {torch.__version__} cannot load {bundle.path / TORCH_PROGRAM} "
            f"({reason(error)}); export it again on this machine"
        ) from error
    module.requires_grad_(False)
    module.to(place, dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return lambda rgb: module(rgb.permute(0, 3, 1, 2).to(dtype))


def on_cpu(bundle: Bundle, threads: int, alone: bool) -> CpuNetwork:
    """In FP32, with as many threads as PyTorch is set to use."""
    network = load_network(bundle, torch.device("cpu"), torch.float32)
    return lambda rgb: network(torch.tensor(rgb)).numpy()


def on_gpu(bundle: Bundle, device: Device, stream: int, owner: ExitStack) -> GpuNetwork:
    place = torch.device("cuda", device.ordinal)
    if not torch.cuda.is_available():
        raise AdventrtError(f"PyTorch {torch.__version__} cannot use the GPU; install a CUDA build")
    half = set(bundle.receipt.get("layers", {})) == {"fp16"}
    ours = torch.cuda.ExternalStream(stream, place)
    graph = torch.cuda.CUDAGraph()
    with (
        torch.cuda.device(place),
        torch.cuda.stream(ours),
        torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False),
    ):
        network = load_network(bundle, place, torch.float16 if half else torch.float32)
        rgb = torch.zeros(bundle.input_shape, dtype=torch.uint8, device=place)
        logits = torch.zeros(bundle.logits_shape, device=place)
        for _ in range(_WARM_UP_RUNS):
            logits.copy_(network(rgb))
        with torch.cuda.graph(graph, stream=ours, capture_error_mode="thread_local"):
            logits.copy_(network(rgb))
    held = [network, rgb, logits]  # the graph reads their memory
    owner.callback(torch.cuda.empty_cache)  # its cached blocks are tied to our stream
    owner.callback(held.clear)
    owner.callback(graph.reset)

    def run() -> None:
        with torch.cuda.device(place), torch.cuda.stream(ours):
            graph.replay()

    return GpuNetwork(rgb.data_ptr(), logits.data_ptr(), run)
