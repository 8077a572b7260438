"""`doctor`: try each part on this machine, and say how to mend those that fail."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import numpy as np

from ...cpp_ops import entropy_map
from ...cpp_ops.device import JETSON_RELEASE, driver_version, extra_for, has_driver, open_device
from ..compute.engine_builder import how_to_install, import_tensorrt
from ..compute.onnxruntime_import import import_onnxruntime
from ..errors import AdventrtError, reason
from ..frames import Size
from ..media.codecs import SOFTWARE, best_codecs, survives
from ..media.gstreamer import check_gstreamer
from ..predictor import Predictor
from .bench import pattern_frame

_FRAME_SIZE = Size(960, 540)


def _cpu() -> str:
    with Predictor(device="cpu", backend="onnxruntime") as predictor:
        result = predictor.predict(pattern_frame(_FRAME_SIZE, 0))
    if not 0 < result.mean_entropy < 1:
        raise AdventrtError(f"the starter model gave a mean entropy of {result.mean_entropy}")
    return f"{predictor.device}, onnxruntime {import_onnxruntime().__version__}"


def _video() -> str:
    if not survives(SOFTWARE):
        raise AdventrtError("a test picture came back changed")
    return f"H.264 written and read, {_installed('av')} | {best_codecs()}"


def _installed(*packages: str) -> str:
    """From their metadata, as importing some of them takes seconds."""
    try:
        return ", ".join(f"{name} {version(name)}" for name in packages)
    except PackageNotFoundError as error:
        raise AdventrtError(f"{error.name} is not installed") from error


def _gpu() -> str:
    with closing(open_device()) as device:
        major, minor = device.capability
        cuda = ".".join(map(str, driver_version()))
        return (
            f"{device}, sm_{major}{minor}, CUDA {cuda}, kernels compiled, through {device.library}"
        )


def _tensorrt() -> str:
    trt = import_tensorrt()
    return f"{trt.__name__} {trt.__version__}"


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


def _check_extra(name: str, extra: str, *packages: str) -> dict[str, Any]:
    return _check(name, partial(_installed, *packages), f"install the [{extra}] extra")


def _gpu_self_tests() -> list[dict[str, Any]]:
    for_onnxruntime = "none is needed if TensorRT works"
    if not JETSON_RELEASE.exists():
        for_onnxruntime += f"; else install the [{extra_for('cuda')}] extra"
    fixes = {"tensorrt": how_to_install(), "onnxruntime": for_onnxruntime}
    return [
        _check(f"GPU self-test, {backend}", partial(_self_test, backend), fix)
        for backend, fix in fixes.items()
    ]


def doctor() -> dict[str, Any]:
    """Try each part on this machine. Each of `checks` has `name`, `ok`, `detail` and maybe `fix`.

    `failed` is set if plain `infer` cannot work, or if a GPU is there and nothing runs on it.

        for check in doctor()["checks"]:
            print(check["name"], check["ok"], check["detail"])
    """
    one_runtime = "uninstall onnxruntime and onnxruntime-gpu, which share files, and install one"
    gpu_fix = "install NVIDIA's driver, for a GPU"
    if has_driver():
        gpu_fix = f"check the driver, and install the [{extra_for('driver')}] extra"
    gpu = _check("GPU", _gpu, gpu_fix)
    checks = [
        _check("CPU inference", _cpu, one_runtime, needed=True),
        _check("Video", _video, "install PyAV's own wheel, which includes x264", needed=True),
        _check("GStreamer", check_gstreamer, "install it, if you use gst: sources or a Jetson"),
        _check_extra("OpenVINO", "openvino", "openvino"),
        _check_extra("Export", "export", "onnx", "onnx-ir"),
        _check_extra("Training", "train", "torch", "timm"),
        _check_extra("ROS bags", "ros", "rosbags", "mcap"),
        _check("TensorRT", _tensorrt, how_to_install()),
        gpu,
    ]
    failed = any(check.get("needed") for check in checks)
    if gpu["ok"]:
        tests = _gpu_self_tests()
        checks += tests
        failed |= not any(test["ok"] for test in tests)
    return {"checks": checks, "failed": failed}
