"""OpenVINO, on the CPU. It is the one back end that computes in bf16."""

import queue
import sys
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....cpp_ops.cpu import usable_cores
from ...bundle import INPUT, MANIFEST, ONNX, OUTPUT, Bundle
from ...errors import AdventrtError, reason
from . import MOST_CALLERS, CpuNetwork

_TELEMETRY = "openvino_telemetry"


@cache
def import_openvino() -> Any:
    """Its import would report usage over the network, unless its telemetry seems to be missing."""
    hides = _TELEMETRY not in sys.modules
    if hides:
        sys.modules[_TELEMETRY] = None  # type: ignore[assignment]
    try:
        return import_module("openvino")
    except ModuleNotFoundError as error:
        raise AdventrtError(
            "OpenVINO is not installed; install adventrt with its [openvino] extra"
        ) from error
    finally:
        if hides:
            del sys.modules[_TELEMETRY]


@cache
def has_bf16() -> bool:
    """Whether this processor has instructions for it. Emulated, it would be slower than FP32."""
    return "BF16" in import_openvino().Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


def _compile(bundle: Bundle, threads: int, callers: int) -> Any:
    core, content = import_openvino().Core(), bundle.read(ONNX)
    lowered = bundle.precision == "bf16" and has_bf16()
    settings = {
        "INFERENCE_PRECISION_HINT": "bf16" if lowered else "f32",  # it would choose for itself
        "INFERENCE_NUM_THREADS": threads,
        "NUM_STREAMS": callers,
        "ENABLE_CPU_PINNING": False,  # the decoder shares these cores
        "ENABLE_HYPER_THREADING": True,
    }
    try:
        compiled = core.compile_model(core.read_model(content), "CPU", settings)
        shapes = tuple(compiled.input(INPUT).shape), tuple(compiled.output(OUTPUT).shape)
    except RuntimeError as error:
        cause = reason(
            RuntimeError(str(error).strip().splitlines()[-1])
        )  # the first is its own line
        raise AdventrtError(f"OpenVINO cannot load {bundle.path / ONNX} ({cause})") from error
    if shapes != (bundle.input_shape, bundle.logits_shape):
        raise AdventrtError(
            f"{bundle.path / MANIFEST} does not match the network's shapes {shapes}; "
            "export the bundle again"
        )
    return compiled


def on_cpu(bundle: Bundle, threads: int, alone: bool) -> CpuNetwork:
    if bundle.precision == "int8" and bundle.target != "cpu":
        raise AdventrtError(
            f"{bundle.path} holds INT8 laid out for TensorRT; use --backend onnxruntime on a CPU"
        )
    callers = 1 if alone else min(usable_cores(), MOST_CALLERS)
    compiled = _compile(bundle, threads + callers - 1, callers)
    idle: queue.SimpleQueue[Any] = queue.SimpleQueue()
    for _ in range(callers):
        idle.put(compiled.create_infer_request())

    def run(rgb: NDArray[np.uint8]) -> NDArray[Any]:
        request = idle.get()
        try:
            return np.asarray(request.infer([rgb], share_inputs=True)[0])
        finally:
            idle.put(request)

    if not alone:  # its first run deadlocks if two threads make it at once
        run(np.zeros(bundle.input_shape, np.uint8))
    return run
