"""`doctor`: try each part on this machine, and say how to mend those that fail."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from importlib import import_module
from importlib.metadata import version
from typing import Any

import numpy as np

from ...cpp_ops import entropy_map
from ...cpp_ops.device import has_driver, open_device
from ..compute.engine_builder import import_tensorrt
from ..errors import AdventrtError, reason
from ..frames import Size
from ..media.codecs import SOFTWARE, best_codecs, survives
from ..predictor import Predictor
from .bench import pattern_frame

_FRAME_SIZE = Size(960, 540)


def _cpu() -> str:
    with Predictor(device="cpu") as predictor:
        result = predictor.predict(pattern_frame(_FRAME_SIZE, 0))
    if not 0 < result.mean_entropy < 1:
        raise AdventrtError(f"the starter model gave a mean entropy of {result.mean_entropy}")
    return f"{predictor.device}, {_versions('onnxruntime')}"


def _video() -> str:
    if not survives(SOFTWARE):
        raise AdventrtError("a test picture came back changed")
    return f"H.264 written and read, {_versions('av')} | {best_codecs()}"


def _versions(*modules: str) -> str:
    return ", ".join(f"{name} {import_module(name).__version__}" for name in modules)


def _gpu() -> str:
    with closing(open_device()) as device:
        major, minor = device.capability
        return f"{device}, sm_{major}{minor}, kernels compiled, through {device.library}"


def _tensorrt() -> str:
    return _versions(import_tensorrt().__name__)


def _self_test(backend: str) -> str:
    """The GPU against the CPU: the kernels on the same logits, then the whole frame."""
    frame = pattern_frame(_FRAME_SIZE, 0)
    with Predictor(device="cuda", backend=backend) as gpu, Predictor(device="cpu") as cpu:
        result, expected = gpu.predict(frame), cpu.predict(frame)
        _, entropy = entropy_map(gpu.logits(frame), result.shape, gpu.interface.align_corners)
    kernel_error = np.abs(result.entropy - entropy).max()
    agreement = (result.labels == expected.labels).mean()
    found = f"entropy within {kernel_error:.0e} and {agreement:.2%} of labels as on the CPU"
    if kernel_error > 1e-3 or agreement < 0.99:
        raise AdventrtError(found)
    return found


def _check(name: str, test: Callable[[], str], fix: str, *, needed: bool = False) -> dict[str, Any]:
    try:
        return {"name": name, "ok": True, "detail": test()}
    except Exception as error:  # a broken installation can raise anything
        return {"name": name, "ok": False, "detail": reason(error), "fix": fix, "needed": needed}


def doctor() -> dict[str, Any]:
    """`failed` is set if plain `infer` cannot work, or if a GPU is there and nothing runs on it."""
    one_runtime = "uninstall onnxruntime and onnxruntime-gpu, which share files, and install one"
    gpu_fix = "install the [cuda] extra" if has_driver() else "install NVIDIA's driver, for a GPU"
    checks = [
        _check("CPU inference", _cpu, one_runtime, needed=True),
        _check("Video", _video, "install PyAV's own wheel, which includes x264", needed=True),
        _check("Export", partial(_versions, "onnx"), "install the [export] extra"),
        _check("Training", partial(_versions, "torch", "timm"), "install the [train] extra"),
        _check("ROS 2 bags", lambda: f"rosbags {version('rosbags')}", "install the [ros] extra"),
        _check("TensorRT", _tensorrt, "install the [trt] or [rtx] extra, or use JetPack's"),
        _check("GPU", _gpu, gpu_fix),
    ]
    failed = any(check.get("needed") for check in checks)
    if checks[-1]["ok"]:
        tests = [
            _check(f"GPU self-test, {backend}", partial(_self_test, backend), fix)
            for backend, fix in (
                ("tensorrt", "install a TensorRT for this GPU and CUDA version"),
                ("onnxruntime", "install the [cuda] extra; not needed if TensorRT works"),
            )
        ]
        checks += tests
        failed |= not any(test["ok"] for test in tests)
    return {"checks": checks, "failed": failed}
