"""The kernels on NumPy arrays. Calls go through ctypes, which releases the GIL while they run."""

import ctypes
import os
import platform
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .arguments import (
    TOTALS_SHAPE,
    ColourArgs,
    EntropyArgs,
    OverlayArgs,
    ResizeArgs,
    StatisticsArgs,
)
from .plans import (
    Filter,
    Shape,
    colour_plan,
    entropy_plan,
    overlay_plan,
    packed_colours,
    resize_plan,
)

_spec = find_spec("._cpu_kernels", __package__)
if _spec is None:
    raise ImportError("adventrt's CPU kernels are not built; run `make setup`")
_library = ctypes.CDLL(_spec.origin)
_instruction_set: int = _library.widest_instruction_set()

_RUN_ROWS = 32  # kMaxRows in entropy_cpu.h
_PIXELS_WORTH_A_THREAD = 100_000


def instruction_set() -> str:
    """The name of the vector instructions in use."""
    baseline = "SSE2" if platform.machine() == "x86_64" else "NEON"
    return (baseline, "AVX2", "AVX-512")[_instruction_set]


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _run(
    kernel: str,
    block: type[ctypes.Structure],
    fields: dict[str, Any],
    *,
    items: int,
    pixels: int,
    threads: int | None,
) -> None:
    arguments = block(
        **{k: v.ctypes.data if isinstance(v, np.ndarray) else v for k, v in fields.items()}
    )
    threads = min(threads or usable_cores(), 1 + pixels // _PIXELS_WORTH_A_THREAD)
    getattr(_library, kernel)(ctypes.byref(arguments), items, _instruction_set, threads)


def check_rgb(rgb: Any) -> None:
    shape, dtype = tuple(getattr(rgb, "shape", ())), getattr(rgb, "dtype", type(rgb).__name__)
    if shape[2:] != (3,) or dtype != np.uint8:
        raise ValueError(f"a frame must be HxWx3 uint8 RGB; got {dtype} of shape {shape}")


def _maps(labels: NDArray[np.uint8], entropy: NDArray[np.float32]) -> dict[str, Any]:
    if labels.ndim != 2 or labels.shape != entropy.shape:
        raise ValueError(f"labels {labels.shape} and entropy {entropy.shape} must be the same HxW")
    return {
        "labels": np.ascontiguousarray(labels, np.uint8),
        "entropy": np.ascontiguousarray(entropy, np.float32),
    }


def entropy_map(
    logits: NDArray[np.floating[Any]],
    size: Shape,
    align_corners: bool = True,
    *,
    threads: int | None = None,
) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
    """Upsample CxHxW logits bilinearly to `size` (height, width); return labels and entropy.

    The entropy of the softmax is divided by log C, so it lies in [0, 1]. A pixel that a NaN or
    infinite logit reaches gets label 255 and entropy 1. `threads` defaults to every usable core.
    """
    logits = np.ascontiguousarray(logits, np.float32)
    plan = entropy_plan(logits.shape, tuple(size), bool(align_corners), _RUN_ROWS)
    labels, entropy = np.empty(size, np.uint8), np.empty(size, np.float32)
    fields = {**plan, "logits": logits, "labels": labels, "entropy": entropy}
    _run(
        "entropy", EntropyArgs, fields, items=len(plan["runs"]), pixels=labels.size, threads=threads
    )
    return labels, entropy


def yuv_to_rgb(
    planes: tuple[NDArray[np.uint8], ...],
    matrix: tuple[float, float, bool],
    *,
    threads: int | None = None,
) -> NDArray[np.uint8]:
    """4:2:0 planes, whose rows may be padded. `matrix` is what `colour_plan` takes."""
    y, u, v = planes
    half = (len(y) // 2, y.shape[1] // 2)
    if not (
        u.shape == v.shape == half and u.strides == v.strides and y.strides[1] == u.strides[1] == 1
    ):
        raise ValueError("the planes must be bytes, with chroma at half the luma's size")
    rgb = np.empty((*y.shape, 3), np.uint8)
    fields = colour_plan(y.shape, *matrix) | {"y": y, "u": u, "v": v, "rgb": rgb}
    fields |= {"luma_stride": y.strides[0], "chroma_stride": u.strides[0]}
    _run("yuv_to_rgb", ColourArgs, fields, items=len(u), pixels=y.size, threads=threads)
    return rgb


def resize(
    rgb: NDArray[np.uint8], size: Shape, kind: Filter = "bilinear", *, threads: int | None = None
) -> NDArray[np.uint8]:
    """Antialiased resize of HxWx3 to `size` (height, width). It may return `rgb` itself."""
    check_rgb(rgb)
    rgb = np.ascontiguousarray(rgb)
    if rgb.shape[:2] == size:
        return rgb
    plan = resize_plan(rgb.shape[:2], size, kind)
    resized = np.empty((*size, 3), np.uint8)
    fields = {**plan, "source": rgb, "resized": resized}
    _run("resize", ResizeArgs, fields, items=size[0], pixels=rgb.size // 3, threads=threads)
    return resized


def draw_overlay(
    picture: NDArray[np.uint8],
    labels: NDArray[np.uint8],
    entropy: NDArray[np.float32],
    colours: NDArray[np.uint8],
    background: NDArray[np.uint8],
    *,
    threads: int | None = None,
) -> NDArray[np.uint8]:
    """Draw two panels, each of `picture`'s size, over the top of a copy of `background`.

    `background` holds YUV 4:2:0 planes as (height * 3 / 2) x width. `colours` is 512x3 RGB: by
    label, then by entropy level.
    """
    check_rgb(picture)
    panel = picture.shape[:2]
    if colours.shape != (512, 3) or background.shape[1] != 2 * panel[1]:
        raise ValueError("the colours must be 512x3 and the background two panels wide")
    canvas = np.array(background, np.uint8, order="C")
    fields = {
        **_maps(labels, entropy),
        **overlay_plan(labels.shape, panel, len(canvas) * 2 // 3),
        "picture": np.ascontiguousarray(picture),
        "colours": packed_colours(colours),
        "canvas": canvas,
    }
    _run("overlay", OverlayArgs, fields, items=panel[0] // 2, pixels=canvas.size, threads=threads)
    return canvas


def frame_totals(
    labels: NDArray[np.uint8], entropy: NDArray[np.float32], *, threads: int | None = None
) -> NDArray[np.uint64]:
    """256 pixel counts by label, then the sum of the entropy in units of 1 / 65535."""
    totals = np.zeros(TOTALS_SHAPE, np.uint64)
    fields = {**_maps(labels, entropy), "totals": totals}
    fields["height"], fields["width"] = labels.shape
    _run(
        "statistics", StatisticsArgs, fields, items=len(totals), pixels=labels.size, threads=threads
    )
    return np.asarray(totals.sum(0))
