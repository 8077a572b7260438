"""ONNX Runtime, on the CPU or with its CUDA provider."""

import io
import math
from contextlib import ExitStack, redirect_stdout
from importlib.util import find_spec
from typing import Any

import numpy as np

from ....cpp_ops.cpu import usable_cores
from ....cpp_ops.device import CONTEXT_LOCK, JETSON_RELEASE, Device, extra_for
from ...bundle import INPUT, MANIFEST, ONNX, OUTPUT, Bundle
from ...console import log
from ...errors import AdventrtError, reason
from ..onnxruntime_import import import_onnxruntime, release_of
from . import CpuNetwork, GpuNetwork

onnxruntime = import_onnxruntime()

GPU_PROVIDER, GPU_MEMORY = "CUDAExecutionProvider", "cuda"
_FATAL_ONLY = 4
_RESIZE_19_ON_GPU_SINCE = (1, 25)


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
    options.intra_op_num_threads = threads or usable_cores()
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


def _open(bundle: Bundle, model: bytes, threads: int, **options: Any) -> Any:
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
    session = _open(bundle, bundle.read(ONNX), threads, alone=alone)
    return lambda rgb: np.asarray(session.run([OUTPUT], {INPUT: rgb})[0])


def as_opset_18(content: bytes) -> bytes:
    """The same opset 19 graph under the older number, or unchanged if it needs what 19 added."""
    import onnx

    model = onnx.load_from_string(content)
    for opset in model.opset_import:
        if opset.domain == "" and opset.version == 19:
            opset.version = 18
    for node in model.graph.node:
        for attribute in list(node.attribute):
            if attribute.name == "saturate":  # only for FP8, which the check below refuses
                node.attribute.remove(attribute)
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return content
    return bytes(model.SerializeToString())


def _cuda_failure(what: str) -> AdventrtError:
    if JETSON_RELEASE.exists():
        cure = "on a Jetson, use TensorRT"
    else:
        cure = f"install the [{extra_for('cuda')}] extra"
    return AdventrtError(
        f"the CUDA provider of ONNX Runtime {onnxruntime.__version__} {what}; {cure}"
    )


def _open_on_gpu(bundle: Bundle, device: Device, stream: int) -> Any:
    if GPU_PROVIDER not in onnxruntime.get_available_providers():
        raise _cuda_failure("is not installed")
    with redirect_stdout(io.StringIO()) as printed:
        onnxruntime.preload_dlls()
    log.debug(printed.getvalue())
    model = bundle.read(ONNX)
    if release_of(onnxruntime.__version__) < _RESIZE_19_ON_GPU_SINCE:
        if find_spec("onnx") is None:
            raise _cuda_failure("needs the onnx package, to keep Resize on the GPU")
        model = as_opset_18(model)
    options = {
        "device_id": str(device.ordinal),
        "user_compute_stream": str(stream),
        "use_tf32": "0",  # FP32 layers are FP32
    }
    session = _open(bundle, model, 1, providers=[(GPU_PROVIDER, options)])
    if session.get_providers()[0] != GPU_PROVIDER:  # it would run on the CPU and only log that
        raise _cuda_failure("did not load")
    return session


class _BoundSession:
    """A session on the GPU's buffers. It is closed while the stream that it uses still exists."""

    def __init__(self, session: Any, bundle: Bundle, ordinal: int, rgb: int, logits: int) -> None:
        self._session, self._binding = session, session.io_binding()
        place = GPU_MEMORY, ordinal
        self._binding.bind_input(INPUT, *place, np.uint8, bundle.input_shape, rgb)
        self._binding.bind_output(OUTPUT, *place, np.float32, bundle.logits_shape, logits)
        self._no_waiting = onnxruntime.RunOptions()
        self._no_waiting.add_run_config_entry("disable_synchronize_execution_providers", "1")

    def run(self) -> None:
        # A thread's first run makes cuDNN's handles, and any run may take more memory.
        with CONTEXT_LOCK:
            self._session.run_with_iobinding(self._binding, self._no_waiting)

    def close(self) -> None:
        with CONTEXT_LOCK:
            del self._binding, self._session


def on_gpu(bundle: Bundle, device: Device, stream: int, owner: ExitStack) -> GpuNetwork:
    rgb = device.allocate(math.prod(bundle.input_shape), owner)
    logits = device.allocate(4 * math.prod(bundle.logits_shape), owner)
    with CONTEXT_LOCK:
        bound = _BoundSession(
            _open_on_gpu(bundle, device, stream), bundle, device.ordinal, rgb, logits
        )
    owner.callback(bound.close)
    try:  # the provider loads without cuDNN, or with no code for this GPU, and fails only here
        bound.run()
        device.synchronize()
    except Exception as error:
        raise _cuda_failure(f"failed a trial run ({reason(error)})") from error
    return GpuNetwork(rgb, logits, bound.run)
