"""TensorRT or TensorRT-RTX, from the engine cache."""

import math
from contextlib import ExitStack
from typing import Any

from ....cpp_ops.device import CONTEXT_LOCK, Device, with_context_lock
from ...bundle import INPUT, MANIFEST, OUTPUT, Bundle
from ...console import log
from ...errors import AdventrtError
from ..engine_builder import RTX, failure, import_tensorrt, shared_logger
from ..engines import build_engine, engine_path
from . import GpuNetwork


def _load_engine(trt: Any, runtime: Any, bundle: Bundle, device: Device) -> Any:
    path = engine_path(bundle, trt, device)
    if not path.exists():
        log.warning("There is no engine for this model, GPU and TensorRT version yet")
    elif (engine := runtime.deserialize_cuda_engine(path.read_bytes())) is not None:
        return engine
    else:
        log.warning(f"{path} does not load, so it is built again")
    engine = runtime.deserialize_cuda_engine(build_engine(bundle, trt, device).read_bytes())
    if engine is None:
        raise AdventrtError(failure(trt, "load the engine that it built"))
    return engine


class _Execution:
    """An engine on one stream. It holds the only references to TensorRT's objects."""

    def __init__(self, bundle: Bundle, device: Device, stream: int) -> None:
        self._trt, self._stream = import_tensorrt(), stream
        self._runtime = self._trt.Runtime(shared_logger(self._trt))
        self._engine = _load_engine(self._trt, self._runtime, bundle, device)
        for name, shape in ((INPUT, bundle.input_shape), (OUTPUT, bundle.logits_shape)):
            if tuple(self._engine.get_tensor_shape(name)) != shape:
                raise AdventrtError(
                    f"{bundle.path / MANIFEST} does not match the engine's {name}; "
                    "export the bundle again"
                )
        self._context = self._engine.create_execution_context()
        if self._context is None:
            raise AdventrtError(failure(self._trt, "create an execution context"))

    def bind(self, name: str, address: int) -> None:
        if not self._context.set_tensor_address(name, address):
            raise AdventrtError(failure(self._trt, f"bind its buffer for {name}"))

    def run(self) -> None:
        if not self._context.execute_async_v3(self._stream):
            raise AdventrtError(failure(self._trt, "run the engine"))

    def can_be_captured(self) -> bool:
        return self._trt.__name__ != RTX or bool(self._context.is_stream_capturable(self._stream))

    def close(self) -> None:
        del self._context, self._engine, self._runtime  # TensorRT needs this order


def on_gpu(bundle: Bundle, device: Device, stream: int, owner: ExitStack) -> GpuNetwork:
    rgb = device.allocate(math.prod(bundle.input_shape), owner)
    logits = device.allocate(4 * math.prod(bundle.logits_shape), owner)
    with CONTEXT_LOCK:
        execution = _Execution(bundle, device, stream)
        owner.callback(with_context_lock, execution.close)
        execution.bind(INPUT, rgb)
        execution.bind(OUTPUT, logits)
        execution.run()  # the first run sets things up that a graph cannot record
        device.synchronize()
    if execution.can_be_captured():
        return GpuNetwork(rgb, logits, device.capture(execution.run, stream, owner))
    return GpuNetwork(rgb, logits, execution.run)
