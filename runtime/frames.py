"""A frame on its way in, and the result that comes out."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from time import monotonic
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from ..cpp_ops.arguments import INVALID_LABEL
from ..cpp_ops.cpu import resize, resize_yuv
from ..cpp_ops.plans import ColourMatrix, Filter, PlaneLayout, Shape, Window
from .baseline import Statistics
from .errors import AdventrtError

Rgb = NDArray[np.uint8]
Logits = NDArray[np.float32]
MAX_FRAME_SIDE = 8192


class Size(NamedTuple):
    width: int
    height: int

    @classmethod
    def parse(cls, value: Any) -> "Size":
        """From "WxH" or a (width, height) pair."""
        parts = value.lower().split("x") if isinstance(value, str) else value
        try:
            size = cls(*map(int, parts))
        except (TypeError, ValueError):
            size = cls(0, 0)
        if not 32 <= min(size) <= max(size) <= MAX_FRAME_SIDE:
            raise AdventrtError(
                f"{value!r} is not a size; write WxH, such as 1024x512, "
                f"with sides from 32 to {MAX_FRAME_SIDE}"
            )
        return size

    @property
    def shape(self) -> tuple[int, int]:
        return self.height, self.width

    def __str__(self) -> str:
        return f"{self.width}x{self.height}"


def check_frame_size(width: int, height: int, origin: object) -> None:
    if max(width, height) > MAX_FRAME_SIDE:
        raise AdventrtError(
            f"{origin} is {width}x{height}, above the limit of {MAX_FRAME_SIDE} pixels a side; "
            "scale it down"
        )


def is_same_view(shape: Sequence[int], other: Sequence[int]) -> bool:
    """Whether two pictures have the same aspect, to within a few rows of rounding."""
    return abs(math.log(shape[1] * other[0] / (shape[0] * other[1]))) <= 0.05


@dataclass(frozen=True)
class Yuv420:
    """An 8-bit frame as decoded, which takes half the bytes of RGB to send to a GPU."""

    planes: tuple[NDArray[np.uint8], ...]
    """Y, U and V; or as in NV12, Y and one plane of U and V in turn. Rows may be padded."""
    matrix: ColourMatrix

    def rgb(self, threads: int | None = None) -> Rgb:
        return resize_yuv(self.planes, self.matrix, self.shape, threads=threads)

    @property
    def shape(self) -> Shape:
        height, width = self.planes[0].shape
        return height, width


class Capture(NamedTuple):
    """How a live frame came."""

    time: float
    """Seconds since 1970."""
    clock: float
    """The same moment on `time.monotonic`, which no change of the date moves."""
    dropped: int
    gap: float

    def replacing(self, older: "Capture") -> "Capture":
        return self._replace(dropped=self.dropped + older.dropped + 1, gap=self.gap + older.gap)


class Header(NamedTuple):
    """Of the ROS message that a frame came in."""

    stamp_ns: int
    frame_id: str


@dataclass(frozen=True)
class Frame:
    image: Any
    """Upright HxWx3 uint8 RGB on the host or the GPU, or `Yuv420`."""
    index: int = 0
    time: float = 0.0
    """Seconds since the source's first frame."""
    file: str | None = None
    """The frame's own file, within a folder of images."""
    pixel_aspect: Fraction = Fraction(1)
    capture: Capture | None = None
    header: Header | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return self.image.shape[0], self.image.shape[1]

    def rgb(self, threads: int | None = None) -> Any:
        return self.image.rgb(threads) if isinstance(self.image, Yuv420) else self.image

    @property
    def plane_layout(self) -> PlaneLayout:
        if isinstance(self.image, Yuv420):
            return PlaneLayout(self.shape, len(self.image.planes), self.image.matrix)
        return PlaneLayout(self.shape)

    def resized(
        self,
        size: Shape,
        kind: Filter = "bilinear",
        window: Window | None = None,
        threads: int | None = None,
    ) -> Rgb:
        """RGB of `size`, from `window` or the whole frame, in one pass over what was decoded."""
        if isinstance(image := self.image, Yuv420):
            return resize_yuv(
                image.planes, image.matrix, size, kind, window=window, threads=threads
            )
        return resize(image, size, kind, window=window, threads=threads)


class Box(NamedTuple):
    label: int
    name: str
    score: float
    entropy: float
    """Of its anchor's distribution over the classes and the background, from 0 to 1."""
    xyxy: tuple[float, float, float, float]
    """Left, top, right and bottom, in the frame's pixels."""

    @property
    def centre_pixel(self) -> tuple[int, int]:
        """Its row and column."""
        left, top, right, bottom = self.xyxy
        return int((top + bottom) / 2), int((left + right) / 2)

    def moved(self, x: float, y: float) -> "Box":
        left, top, right, bottom = self.xyxy
        return self._replace(xyxy=(left + x, top + y, right + x, bottom + y))


@dataclass(frozen=True, eq=False)
class Result:
    """One frame's answer. Its arrays belong to the caller; no later call touches them."""

    index: int
    time: float
    file: str | None
    shape: tuple[int, int]
    totals: NDArray[np.uint64] | None = field(repr=False)
    """Over the scene: 256 pixel counts by label, then the entropy's sum in 1 / 65535.

    None with no segmenter.
    """
    maps: tuple[NDArray[np.uint8], NDArray[Any]] | None = field(repr=False)
    """Labels, and entropy as float32 or 16 bits. None if the maps were left on the GPU."""
    overlay: NDArray[np.uint8] | None = field(default=None, repr=False)
    """The overlay video's frame, as YUV 4:2:0 planes, if one was asked for."""
    stage_ms: dict[str, float] = field(default_factory=dict)
    statistics: Statistics | None = field(default=None, repr=False)
    """What the shift alarm compares. None with no segmenter."""
    boxes: list[Box] | None = None
    """Best first. None with no detector, or if its output was not finite."""
    unknown_share: float | None = None
    """Of the scene's pixels, if those above the calibrated threshold were marked as unknown."""
    capture_time: float | None = None
    """For a live source: when the frame reached this machine, in seconds since 1970."""
    latency: float | None = None
    """Seconds from then until this result was ready."""
    dropped: int = 0
    """The frames that were passed over, since the last result, to keep up."""
    gap: float = 0.0
    """Seconds for which the source was lost before this frame."""
    header: Header | None = None
    """For a frame of a ROS bag: its message's stamp and frame id."""
    carried: bool | None = None
    """With `every`: whether its logits were carried from an earlier frame. Otherwise None."""

    def stamped(self, capture: Capture | None) -> "Result":
        if capture is None:
            return self
        time, clock, dropped, gap = capture
        return replace(
            self, capture_time=time, latency=monotonic() - clock, dropped=dropped, gap=gap
        )

    def _map(self, which: int) -> NDArray[Any]:
        if self.totals is None:
            raise AdventrtError("a detector alone gives `boxes`, and no labels or entropy map")
        if self.maps is None:
            raise AdventrtError("this result was made without its maps; pass maps=True")
        return self.maps[which]

    @property
    def labels(self) -> NDArray[np.uint8]:
        """HxW class ids; 255 where the camera hides the pixel, or it is invalid or unknown."""
        return self._map(0)

    @cached_property
    def entropy(self) -> NDArray[np.float32]:
        """HxW, from 0 (certain) to 1 (every class equally likely)."""
        return from_levels(self._map(1))

    @property
    def entropy_levels(self) -> NDArray[np.uint16]:
        """The entropy in 16 bits, 65535 for 1."""
        return to_levels(self._map(1))

    @property
    def mean_entropy(self) -> float:
        """Over the scene's pixels; with a detector alone, over its boxes."""
        if self.totals is None:
            entropies = [1.0] if self.boxes is None else [box.entropy for box in self.boxes]
            return sum(entropies) / max(len(entropies), 1)
        return float(self.totals[-1]) / (65535 * int(self.totals[:-1].sum()))

    @property
    def label_shares(self) -> NDArray[np.float64]:
        """The share of the scene's pixels for each of the 256 label values."""
        if self.totals is None:
            return np.zeros(256)
        return np.divide(self.totals[:-1], self.totals[:-1].sum(), dtype=np.float64)

    @property
    def invalid_share(self) -> float:
        """Of the scene's pixels, those that a NaN or infinite logit reached."""
        return float(self.label_shares[INVALID_LABEL])


def from_levels(entropy: NDArray[Any]) -> NDArray[np.float32]:
    """Entropy from 0 to 1, whether it is so already or in 16 bits."""
    return entropy / np.float32(65535) if entropy.dtype == np.uint16 else entropy


def to_levels(entropy: NDArray[Any]) -> NDArray[np.uint16]:
    if entropy.dtype == np.uint16:
        return entropy
    levels = cv2.addWeighted(entropy, 65535, entropy, 0, 0, dtype=cv2.CV_16U)  # in one pass
    return np.asarray(levels, np.uint16).reshape(entropy.shape)
