"""PyTorch, from the bundle's `model.pt2`: for GPUs that have no TensorRT."""

import io
from collections.abc import Callable
from contextlib import ExitStack
from shlex import quote
from typing import Any

import torch
from torch import Tensor, fx
from torch.export.passes import move_to_device_pass

from ....cpp_ops.device import CONTEXT_LOCK, Device, capturing
from ...bundle import TORCH_PROGRAM, Bundle
from ...errors import AdventrtError, reason
from . import CpuNetwork, GpuNetwork

aten = torch.ops.aten
_WARM_UP_RUNS = 3  # cuDNN picks its algorithms and allocates, which a graph cannot record
_LAYERS = {aten.conv2d, aten.conv_transpose2d, aten.convolution, aten.linear}


class _HalfLayers(fx.Interpreter):
    """Runs an FP32 program's layers, and all that feeds them, in FP16.

    What follows the last layers stays FP32: FP16 would move a detector's corners by whole pixels.
    """

    def __init__(self, module: fx.GraphModule) -> None:
        super().__init__(module)
        self._half: set[fx.Node] = set()
        for node in reversed(module.graph.nodes):
            is_layer = getattr(node.target, "overloadpacket", None) in _LAYERS
            if is_layer or not self._half.isdisjoint(node.users):
                self._half.add(node)
        for node in module.graph.find_nodes(op="get_attr"):  # cast once, not on every frame
            weight = self.fetch_attr(node.target)
            if _is_float(weight) and self._half.issuperset(node.users):
                weight.data = weight.data.half()

    def fetch_args_kwargs_from_env(self, node: fx.Node) -> Any:
        dtype = torch.float16 if node in self._half else torch.float32
        schema = getattr(node.target, "_schema", None)
        # A view, or a write in place, must get the tensor itself and not a copy in another type.
        aliases = schema is not None and any(taken.alias_info for taken in schema.arguments)

        def convert(value: Any) -> Any:
            if value is torch.float32:  # a type that the program recorded, as for `x.to(y.dtype)`
                return dtype
            return value.to(dtype) if _is_float(value) and not aliases else value

        return fx.node.map_aggregate(super().fetch_args_kwargs_from_env(node), convert)


def _is_float(value: Any) -> bool:
    return isinstance(value, Tensor) and value.dtype in (torch.float16, torch.float32)


def _load_module(bundle: Bundle, place: torch.device) -> fx.GraphModule:
    if TORCH_PROGRAM not in bundle.sha256:
        name = "starter" if bundle.is_starter else quote(str(bundle.path))
        raise AdventrtError(
            f"{name} has no {TORCH_PROGRAM}; make one with `adventrt export {name} --torch`"
        )
    content = bundle.read(TORCH_PROGRAM)
    try:
        program = torch.export.load(io.BytesIO(content))
    except Exception as error:  # the format changes between releases, in many ways
        raise AdventrtError(
            f"PyTorch {torch.__version__} cannot load {bundle.path / TORCH_PROGRAM} "
            f"({reason(error)}); export it again on this machine"
        ) from error
    module = move_to_device_pass(program, place).module()
    # The program was recorded in FP32 and NCHW. Nothing may insist on either.
    graph = module.graph
    for node in graph.find_nodes(op="call_function", target=aten._assert_tensor_metadata.default):
        graph.erase_node(node)
    for node in graph.find_nodes(op="call_function", target=aten.view.default):
        node.target = aten.reshape.default
    module.recompile()
    module.requires_grad_(False)
    module.to(memory_format=torch.channels_last)
    return module


def load_network(
    bundle: Bundle, place: torch.device, dtype: torch.dtype
) -> Callable[[Tensor], Tensor]:
    """A function from 1xHxWx3 uint8 to FP32 logits, whose layers compute in `dtype`."""
    module = _load_module(bundle, place)
    run = _HalfLayers(module).run if dtype == torch.float16 else module
    return lambda rgb: run(rgb.permute(0, 3, 1, 2).to(dtype)).float()


def on_cpu(bundle: Bundle, threads: int, alone: bool) -> CpuNetwork:
    """In FP32, with as many threads as PyTorch is set to use."""
    network = load_network(bundle, torch.device("cpu"), torch.float32)
    return lambda rgb: network(torch.tensor(rgb)).numpy()


class _Replay:
    """The network as a CUDA graph on our stream, with the tensors that the graph reads."""

    def __init__(self, bundle: Bundle, ordinal: int, stream: int) -> None:
        self._place = place = torch.device("cuda", ordinal)
        self._stream = torch.cuda.ExternalStream(stream, place)
        half = set(bundle.receipt.get("layers", {})) == {"fp16"}
        with (
            torch.cuda.device(place),
            torch.cuda.stream(self._stream),
            torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False),
        ):
            self._network = load_network(bundle, place, torch.float16 if half else torch.float32)
            self.rgb = torch.zeros(bundle.input_shape, dtype=torch.uint8, device=place)
            self.logits = torch.zeros(bundle.logits_shape, device=place)
            for _ in range(_WARM_UP_RUNS):
                self.logits.copy_(self._network(self.rgb))
            self._graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(
                self._graph, stream=self._stream, capture_error_mode="thread_local"
            ):
                self.logits.copy_(self._network(self.rgb))

    def run(self) -> None:
        with torch.cuda.device(self._place), torch.cuda.stream(self._stream):
            self._graph.replay()

    def close(self) -> None:
        with CONTEXT_LOCK:
            self._graph.reset()
            del self._network, self.rgb, self.logits
            torch.cuda.empty_cache()  # its cached blocks are tied to our stream


def on_gpu(bundle: Bundle, device: Device, stream: int, owner: ExitStack) -> GpuNetwork:
    if not torch.cuda.is_available():
        raise AdventrtError(
            f"PyTorch {torch.__version__} cannot use the GPU; install its build for this driver"
        )
    try:
        with capturing():
            replay = _Replay(bundle, device.ordinal, stream)
    except RuntimeError as error:  # such as too little memory, or no code for this GPU
        raise AdventrtError(
            f"PyTorch {torch.__version__} failed a trial run on {device} ({reason(error)})"
        ) from error
    owner.callback(replay.close)
    return GpuNetwork(replay.rgb.data_ptr(), replay.logits.data_ptr(), replay.run)
