"""TensorRT or TensorRT-RTX, from the engine cache."""

import math
from contextlib import ExitStack
from typing import Any

from ....cpp_ops.device import Device
from ...bundle import INPUT, MANIFEST, OUTPUT, Bundle
from ...console import log
from ...errors import AdventrtError
from ..engine_builder import RTX, failure, import_tensorrt, shared_logger
from ..engines import build_engine, engine_path
from . import CpuNetwork, GpuNetwork


def on_cpu(bundle: Bundle, threads: int, alone: bool) -> CpuNetwork:
    raise AdventrtError("TensorRT needs a GPU; use --backend onnxruntime on a CPU")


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


def on_gpu(bundle: Bundle, device: Device, stream: int, owner: ExitStack) -> GpuNetwork:
    trt = import_tensorrt()
    runtime = trt.Runtime(shared_logger(trt))
    engine = _load_engine(trt, runtime, bundle, device)
    for name, shape in ((INPUT, bundle.input_shape), (OUTPUT, bundle.logits_shape)):
        if tuple(engine.get_tensor_shape(name)) != shape:
            raise AdventrtError(
                f"{bundle.path / MANIFEST} does not match the engine's {name}; "
                "export the bundle again"
            )
    rgb = device.allocate(math.prod(bundle.input_shape), owner)
    logits = device.allocate(4 * math.prod(bundle.logits_shape), owner)
    held = [runtime, engine, engine.create_execution_context()]
    for _ in held:  # TensorRT wants them destroyed last to first
        owner.callback(held.pop)
    if held[-1] is None:
        raise AdventrtError(failure(trt, "create an execution context"))
    if not (
        held[-1].set_tensor_address(INPUT, rgb) and held[-1].set_tensor_address(OUTPUT, logits)
    ):
        raise AdventrtError(failure(trt, "bind its buffers"))

    def run() -> None:
        if not held[-1].execute_async_v3(stream):
            raise AdventrtError(failure(trt, "run the engine"))

    run()  # the first run sets things up that a graph cannot record
    device.synchronize()
    capturable = trt.__name__ != RTX or held[-1].is_stream_capturable(stream)
    return GpuNetwork(rgb, logits, device.capture(run, stream, owner) if capturable else run)
