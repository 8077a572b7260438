"""ONNX Runtime, on the CPU or with its CUDA provider."""

import math
from contextlib import ExitStack
from typing import Any

import numpy as np
import onnxruntime

from ....cpp_ops.device import Device
from ...bundle import INPUT, MANIFEST, ONNX, OUTPUT, Bundle
from ...errors import AdventrtError, reason
from . import CpuNetwork, GpuNetwork

GPU_PROVIDER, GPU_MEMORY = "CUDAExecutionProvider", "cuda"
_FATAL_ONLY = 4


def open_session(
    model: bytes,
    threads: int = 0,
    providers: list[Any] | None = None,
    *,
    integer_kernels: bool = False,
    literal: bool = False,
    alone: bool = False,
) -> Any:
    """A session whose idle threads sleep, because the decoder and other frames need their cores.

    One that runs a frame at a time, `alone`, has them spin between its layers instead.
    Q/DQ nodes run as integer kernels only on request: TensorRT's 8-bit weights would overflow
    them on a processor without VNNI. A `literal` session runs each node as written, in order.
    """
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = _FATAL_ONLY
    options.add_session_config_entry("session.intra_op.allow_spinning", str(int(alone)))
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.add_session_config_entry("session.disable_quant_qdq", str(int(not integer_kernels)))
    if literal:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
    session = onnxruntime.InferenceSession(
        model, options, providers=providers or ["CPUExecutionProvider"], enable_fallback=False
    )
    session.disable_fallback()
    return session


def _open(bundle: Bundle, threads: int, **options: Any) -> Any:
    model = bundle.read(ONNX)
    try:
        session = open_session(model, threads, integer_kernels=bundle.target == "cpu", **options)
    except Exception as error:  # its errors share no other base
        raise AdventrtError(
            f"ONNX Runtime cannot load {bundle.path / ONNX} ({reason(error)})"
        ) from error
    found = {end.name: tuple(end.shape) for end in (*session.get_inputs(), *session.get_outputs())}
    if found != {INPUT: bundle.input_shape, OUTPUT: bundle.logits_shape}:
        raise AdventrtError(
            f"{bundle.path / MANIFEST} does not match the network's shapes {found}; "
            "export the bundle again"
        )
    return session


def on_cpu(bundle: Bundle, threads: int, alone: bool) -> CpuNetwork:
    session = _open(bundle, threads, alone=alone)
    return lambda rgb: np.asarray(session.run([OUTPUT], {INPUT: rgb})[0])


def on_gpu(bundle: Bundle, device: Device, stream: int, owner: ExitStack) -> GpuNetwork:
    missing = AdventrtError(
        "ONNX Runtime's CUDA provider did not load; install adventrt with its [cuda] extra"
    )
    if GPU_PROVIDER not in onnxruntime.get_available_providers():
        raise missing
    onnxruntime.preload_dlls()
    options = {"device_id": str(device.ordinal), "user_compute_stream": str(stream)}
    session = _open(bundle, 1, providers=[(GPU_PROVIDER, options)])
    if session.get_providers()[0] != GPU_PROVIDER:  # it would run on the CPU and only log that
        raise missing

    rgb = device.allocate(math.prod(bundle.input_shape), owner)
    logits = device.allocate(4 * math.prod(bundle.logits_shape), owner)
    binding = session.io_binding()
    binding.bind_input(INPUT, GPU_MEMORY, device.ordinal, np.uint8, bundle.input_shape, rgb)
    binding.bind_output(OUTPUT, GPU_MEMORY, device.ordinal, np.float32, bundle.logits_shape, logits)
    no_waiting = onnxruntime.RunOptions()
    no_waiting.add_run_config_entry("disable_synchronize_execution_providers", "1")
    held = [binding, session]  # dropped by `owner`, while the stream that they use still exists
    owner.callback(held.clear)
    return GpuNetwork(rgb, logits, lambda: held[1].run_with_iobinding(held[0], no_waiting))
