"""What people draw on an image, and the mask or the boxes that it makes."""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

import cv2
import numpy as np
from numpy.typing import NDArray

from ...runtime.classes import BACKGROUND, class_key
from ...runtime.frames import Size, check_frame_size
from .labelled import IGNORE, OBJECT, Mask
from .text_files import parsing
from .turning import turned_mask

Points = NDArray[np.float32]
"""N x 2: x and y in pixels, from the top left corner of the first one."""


class Patch(NamedTuple):
    """The pixels that a shape covers, in a window that may reach past the image."""

    left: int
    top: int
    covered: NDArray[np.bool_]


class Outline(Protocol):
    def patch(self, canvas: Size) -> Patch: ...


def decoded_rle(rle: Any) -> NDArray[np.bool_]:
    from pycocotools import mask

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # of its own use of NumPy
        covered = np.asarray(mask.decode(rle), bool)
    if np.count_nonzero(covered) != mask.area(rle):  # past the last run, it leaves what was there
        raise ValueError("its runs do not fill its size")
    return covered


@dataclass(frozen=True)
class Polygons:
    """Filled by pycocotools, as CVAT and COCO fill them."""

    rings: Sequence[Points]

    def patch(self, canvas: Size) -> Patch:
        from pycocotools import mask

        points = np.concatenate(self.rings)
        corner = np.clip(np.floor(points.min(0)), 0, np.subtract(canvas, 1)).astype(int)
        width, height = np.clip(np.ceil(points.max(0)) - corner + 1, 1, canvas - corner).astype(int)
        rings = [(ring - corner).ravel().tolist() for ring in self.rings]
        covered = decoded_rle(mask.merge(mask.frPyObjects(rings, height, width)))
        return Patch(corner[0], corner[1], covered)


@dataclass(frozen=True)
class Runs:
    """Lengths of uncovered and covered pixels in turn, over a window."""

    left: int
    top: int
    size: Size
    lengths: NDArray[np.int32]
    by_column: bool = False

    def __post_init__(self) -> None:
        check_frame_size(*self.size, "a mask of run lengths")
        if self.lengths.min() < 0 or self.lengths.sum(dtype=int) != math.prod(self.size):
            raise ValueError(f"its runs do not fill {self.size}")

    def patch(self, canvas: Size) -> Patch:
        pixels = np.repeat(np.arange(len(self.lengths)) % 2 == 1, self.lengths)
        covered = pixels.reshape(self.size).T if self.by_column else pixels.reshape(self.size.shape)
        return Patch(self.left, self.top, covered)

    def corners(self) -> list[float]:
        """Of what it covers, which may be less than its window."""
        covered = np.ascontiguousarray(self.patch(self.size).covered, np.uint8)
        x, y, width, height = cv2.boundingRect(covered)
        return [self.left + x, self.top + y, self.left + x + width, self.top + y + height]


class Shape(NamedTuple):
    name: str | None
    """None for a region where every class is ignored."""
    corners: Sequence[float]
    """Of its box: left, top, right and bottom."""
    place: str
    """Its file and line, for messages."""
    form: Literal["box", "area", "stroke"] = "box"
    """A line or a point is a stroke, which is no object for a detector."""
    outline: Outline | None = None
    """What it paints in a mask. With none, a box is ignored there and a stroke is left out."""
    role: int = OBJECT
    group: str | None = None
    """The areas of one class and group are pieces of one object."""


def bounds(points: Points) -> list[float]:
    return [*points.min(0).tolist(), *points.max(0).tolist()]


def as_points(values: Any) -> Points:
    points = np.array(values, np.float64).reshape(-1, 2)
    if not (np.abs(points) < 1e9).all():
        raise ValueError("a point is not a finite number")
    return points.astype(np.float32)


def polygon(name: str, values: Any, place: str, group: str | None = None) -> Shape:
    """With fewer than three points it has no area, and is left out."""
    points = as_points(values)
    if len(points) < 3:
        return Shape(name, bounds(points), place, "stroke")
    return Shape(name, bounds(points), place, "area", Polygons([points]), group=group)


def rectangle(corners: Sequence[float]) -> Points:
    left, top, right, bottom = corners
    return as_points([left, top, right, top, right, bottom, left, bottom])


def stated_size(width: object, height: object) -> Size | None:
    """Some tools write 0, or nothing."""
    size = Size(round(float(str(width or 0))), round(float(str(height or 0))))
    return size if min(size) > 0 else None


@dataclass(frozen=True)
class Drawing:
    """The shapes on one image."""

    file: Path
    shapes: Sequence[Shape]
    size: Size | None = None
    """Of the picture that they were drawn on, if the file says."""
    layered: bool = False
    """Whether later shapes lie on top. If not, smaller ones do."""


@dataclass(frozen=True)
class DrawnMask:
    drawing: Drawing
    canvas: Size
    positions: Mapping[str, int]
    """Each class's id, by its `class_key`."""
    turn: int

    @property
    def file(self) -> Path:
        return self.drawing.file

    def read(self) -> Mask:
        mask = np.full(self.canvas.shape, self.positions[BACKGROUND], np.uint8)
        patches = []
        for shape in self.drawing.shapes:
            with parsing(shape.place, "a shape that can be filled"):
                if shape.outline and shape.name:
                    label = self.positions[class_key(shape.name)]
                    patches.append((shape.outline.patch(self.canvas), label))
                elif shape.form == "box":  # the thing is somewhere in it
                    _paint(mask, Polygons([rectangle(shape.corners)]).patch(self.canvas), IGNORE)
        if not self.drawing.layered:
            patches.sort(key=lambda pair: -np.count_nonzero(pair[0].covered))
        for patch, label in patches:
            _paint(mask, patch, label)
        return turned_mask(mask, self.turn)


def _paint(mask: Mask, patch: Patch, label: int) -> None:
    covered = patch.covered[max(-patch.top, 0) :, max(-patch.left, 0) :]
    window = mask[max(patch.top, 0) :, max(patch.left, 0) :][: len(covered), : covered.shape[1]]
    window[covered[: len(window), : window.shape[1]]] = label
