"""The engine cache: plain TensorRT plans, named for the model, the GPU and the version."""

import os
import re
from pathlib import Path
from typing import Any

from ...cpp_ops.device import CONTEXT_LOCK, Device
from ..bundle import ENGINES, ONNX, Bundle
from ..console import log
from ..errors import AdventrtError
from ..files import atomic, user_cache
from .engine_builder import build_plan


def _platform(trt: Any, device: Device | None) -> str:
    gpu = f"{device.name}-sm{device.capability[0]}{device.capability[1]}" if device else "portable"
    return re.sub(r"[^\w.]+", "-", f"{gpu}-{trt.__name__}-{trt.__version__}").lower()


def engine_path(bundle: Bundle, trt: Any, device: Device | None) -> Path:
    """In the bundle; or in the user's cache, if it is not there and the bundle is read-only."""
    name = f"{bundle.sha256[ONNX][:16]}-{_platform(trt, device)}.engine"
    inside = bundle.path / ENGINES / name
    writable = os.access(inside.parent if inside.parent.exists() else bundle.path, os.W_OK)
    if inside.exists() or (writable and not bundle.is_starter):
        return inside
    return user_cache() / ENGINES / name


def build_engine(bundle: Bundle, trt: Any, device: Device | None) -> Path:
    """Call it with `device` current. With no device, TensorRT-RTX builds a portable plan."""
    if bundle.target == "cpu":
        raise AdventrtError(
            f"{bundle.path} holds INT8 laid out for a CPU; export its source again with --trt"
        )
    path = engine_path(bundle, trt, device)
    precision = "fp32" if bundle.precision == "bf16" else bundle.precision  # as the graph is
    log.info(f"Building an engine in {precision}, {path.name}; this can take minutes, once")
    path.parent.mkdir(parents=True, exist_ok=True)
    timing_cache = user_cache() / f"{_platform(trt, device)}.timings"  # shared by all models
    try:
        timing_cache.parent.mkdir(parents=True, exist_ok=True)
    except OSError:  # a service's user may have no home
        timing_cache = path.with_name(timing_cache.name)
    with CONTEXT_LOCK:
        plan = build_plan(trt, bundle.read(ONNX), timing_cache, for_this_gpu=device is not None)
    with atomic(path) as file:
        file.write_bytes(plan)
    return path
