"""The kernels on NumPy arrays. Calls go through ctypes, which releases the GIL while they run."""

import ctypes
import os
import platform
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .arguments import (
    TOTALS_SHAPE,
    CarryArgs,
    EntropyArgs,
    OverlayArgs,
    ResizeArgs,
    filled,
)
from .plans import (
    ColourMatrix,
    Filter,
    PlaneLayout,
    Shape,
    View,
    Window,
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
_CACHE_LINE_BYTES = 64
_PIXELS_WORTH_A_THREAD = 100_000


def instruction_set() -> str:
    """The name of the vector instructions in use."""
    baseline = "SSE2" if platform.machine() == "x86_64" else "NEON"
    return (baseline, "AVX2", "AVX-512")[_instruction_set]


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _address(array: NDArray[Any]) -> int:
    return int(array.__array_interface__["data"][0])


def _run(
    kernel: str,
    block: type[ctypes.Structure],
    fields: dict[str, Any],
    *,
    items: int,
    pixels: int,
    threads: int | None,
) -> None:
    arguments = filled(block, fields, _address)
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
    align_corners: bool = False,
    *,
    view: View | None = None,
    threads: int | None = None,
) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
    """Upsample CxHxW logits bilinearly to `size` (height, width); return labels and entropy.

    The entropy of the softmax is divided by log C, so it lies in [0, 1]. A pixel that a NaN or
    infinite logit reaches gets label 255 and entropy 1.

    `align_corners` is PyTorch's rule of that name. A model's own is
    `predictor.interface.align_corners`: false for the real-time networks, true for DeepLab.
    With a camera's `view`, the logits cover its window, and what it hides gets label 255 and
    entropy 0. `threads` defaults to every usable core.

        labels, entropy = entropy_map(predictor.logits(rgb), rgb.shape[:2])
    """
    return _fused_pass(logits, size, align_corners, view, None, threads)


def entropy_map_with_totals(
    logits: NDArray[np.floating[Any]],
    size: Shape,
    align_corners: bool,
    view: View | None,
    threads: int | None,
) -> tuple[tuple[NDArray[np.uint8], NDArray[np.float32]], NDArray[np.uint64]]:
    """Also 256 pixel counts by label, then the sum of the entropy in units of 1 / 65535."""
    totals = np.zeros(TOTALS_SHAPE[1], np.uint64)
    return _fused_pass(logits, size, align_corners, view, totals, threads), totals


def _fused_pass(
    logits: NDArray[np.floating[Any]],
    size: Shape,
    align_corners: bool,
    view: View | None,
    totals: NDArray[np.uint64] | None,
    threads: int | None,
) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
    logits = np.ascontiguousarray(logits, np.float32)
    plan = entropy_plan(logits.shape, tuple(size), bool(align_corners), _RUN_ROWS, view)
    labels = np.empty(size, np.uint8)
    room = np.empty(labels.size + _CACHE_LINE_BYTES // 4, np.float32)
    entropy = room[-_address(room) % _CACHE_LINE_BYTES // 4 :][: labels.size].reshape(size)
    fields = {**plan, "logits": logits, "labels": labels, "entropy": entropy, "totals": totals}
    _run(
        "entropy", EntropyArgs, fields, items=len(plan["runs"]), pixels=labels.size, threads=threads
    )
    return labels, entropy


def _resized(
    planes: Sequence[NDArray[np.uint8]],
    layout: PlaneLayout,
    size: Shape,
    kind: Filter,
    window: Window | None,
    threads: int | None,
) -> NDArray[np.uint8]:
    plan = resize_plan(layout, (size[0], size[1]), kind, window)
    resized = np.empty((*size, 3), np.uint8)
    fields = plan.reading([_address(x) for x in planes], [x.strides[0] for x in planes])
    pixels = max(layout.shape[0] * layout.shape[1], size[0] * size[1])
    fields["resized"] = resized
    _run("resize", ResizeArgs, fields, items=size[0], pixels=pixels, threads=threads)
    return resized


def resize(
    rgb: NDArray[np.uint8],
    size: Shape,
    kind: Filter = "bilinear",
    *,
    window: Window | None = None,
    threads: int | None = None,
) -> NDArray[np.uint8]:
    """Antialiased resize of HxWx3 to `size` (height, width). It may return `rgb` itself.

    `kind` is "bilinear" or "bicubic", as Pillow has them. With a `window`, only that part is read.
    `threads` defaults to every usable core.

        small = resize(rgb, (352, 640))
    """
    check_rgb(rgb)
    rgb = np.ascontiguousarray(rgb)
    shape = rgb.shape[0], rgb.shape[1]
    if shape == size and window in (None, Window.whole(shape)):
        return rgb
    return _resized([rgb], PlaneLayout(shape), size, kind, window, threads)


def resize_yuv(
    planes: Sequence[NDArray[np.uint8]],
    matrix: ColourMatrix,
    size: Shape,
    kind: Filter = "bilinear",
    *,
    window: Window | None = None,
    threads: int | None = None,
) -> NDArray[np.uint8]:
    """`resize`, from 4:2:0 planes whose rows may be padded: Y, U and V, or NV12's two."""
    layout = PlaneLayout((planes[0].shape[0], planes[0].shape[1]), len(planes), matrix)
    are_bytes = all(x.dtype == np.uint8 and (x.strides[1] == 1 or x.shape[1] == 1) for x in planes)
    if not are_bytes or [plane.shape for plane in planes] != layout.plane_shapes:
        raise ValueError("the planes must be bytes, with chroma at half the luma's size")
    return _resized(planes, layout, size, kind, window, threads)


def carry(
    earlier: NDArray[np.float32],
    motion: NDArray[np.float32],
    logits: NDArray[np.float32] | None = None,
) -> NDArray[np.float32]:
    """CxHxW logits of an earlier frame, moved by `motion` and blended with this frame's, if any.

    `motion` is HxWx3: each cell's x and y in `earlier`, and the weight of what lies there.
    """
    classes, height, width = earlier.shape
    carried = (
        np.zeros(earlier.shape, np.float32) if logits is None else np.array(logits, "f4", order="C")
    )
    if motion.shape != (height, width, 3) or carried.shape != earlier.shape:
        raise ValueError(f"motion {motion.shape} and logits {earlier.shape} must share one grid")
    fields = {
        "earlier": np.ascontiguousarray(earlier, np.float32),
        "motion": np.ascontiguousarray(motion, np.float32),
        "logits": carried,
        "classes": classes,
        "height": height,
        "width": width,
    }
    _run("carry", CarryArgs, fields, items=height, pixels=carried.size, threads=1)
    return carried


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
