"""Images with masks of class ids, or with boxes, whatever layout they came from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

import cv2
import numpy as np
from numpy.typing import NDArray

from ...cpp_ops.plans import Shape
from ...runtime.camera import Camera
from ...runtime.classes import BACKGROUND, class_key
from ...runtime.errors import AdventrtError
from ...runtime.frames import Rgb, is_same_view
from ...runtime.media.images import image_shape, read_rgb

IGNORE = 255
Mask = NDArray[np.uint8]
Boxes = NDArray[np.float32]
"""N x 6: left, top, right and bottom in pixels, the class, and OBJECT, REGION or DIFFICULT."""
OBJECT, REGION, DIFFICULT = 0, 1, 2
"""Training ignores the last two. In a score, a region excuses whatever of its class is found
inside it, or of any class if its own is IGNORE. A difficult object excuses boxes that match it."""

_LEAST_VISIBLE = 0.3  # of a box that a camera's profile cuts; with less, it is a region


def check_same_view(image: Path, shape: Sequence[int], mask_shape: Sequence[int]) -> None:
    """An image and its mask may differ in size, as some of GTA5's do, but not in aspect."""
    if not is_same_view(shape, mask_shape):
        raise AdventrtError(
            f"{image} is {shape[1]}x{shape[0]} and its labels are "
            f"{mask_shape[1]}x{mask_shape[0]}; they must show the same view"
        )


class MaskSource(Protocol):
    """A frame's mask, in the ids of its own set. It must pickle, which also keys a cache."""

    @property
    def file(self) -> Path: ...

    def read(self) -> Mask: ...


Stored = TypeVar("Stored")
AnySet = TypeVar("AnySet", bound="LabelledSet[Any]")


@dataclass(frozen=True)
class LabelledFrame(Generic[Stored]):
    image: Path
    labels: Stored
    classes: tuple[str, ...]
    """What the ids in `labels` stand for: the classes of the set that it came from."""
    camera: Camera | None = None
    origin: int = 0
    """Which of several merged sets it came from."""


@dataclass(frozen=True)
class LabelledSet(Generic[Stored]):
    name: str
    classes: tuple[str, ...]
    frames: Sequence[LabelledFrame[Stored]]

    def __len__(self) -> int:
        return len(self.frames)

    @cached_property
    def images(self) -> list[Path]:
        """The files, whole. `read_image` gives the part that the labels describe."""
        return [frame.image for frame in self.frames]

    @cached_property
    def origins(self) -> NDArray[np.int64]:
        return np.array([frame.origin for frame in self.frames])

    def read_image(self, index: int) -> Rgb:
        frame = self.frames[index]
        rgb = read_rgb(frame.image)
        return np.ascontiguousarray(frame.camera.cropped(rgb)) if frame.camera else rgb

    def lacking(self, index: int) -> NDArray[np.bool_]:
        """True for the classes that its own set does not label, which may be in its background."""
        found = np.ones(IGNORE + 1, bool)
        found[self._table(index)] = False
        return found[: len(self.classes)]

    def ids_in(self, classes: Sequence[str]) -> Mask:
        """A table from this set's ids to positions in `classes`, by name; others are ignored."""
        table = _id_table(self.classes, classes)
        if (table == IGNORE).all():
            raise AdventrtError(
                f"{self.name} shares no name with the model's classes ({', '.join(classes)}); "
                "rename those that are the same in classes.txt"
            )
        return table

    def in_classes(self: AnySet, classes: Sequence[str]) -> AnySet:
        """With ids that are positions in `classes`, by name. Its other classes are ignored."""
        self.ids_in(classes)
        return replace(self, classes=tuple(classes))

    def with_camera(self: AnySet, camera: Camera | None) -> AnySet:
        """As that camera's profile shows it: cropped, and with no label where it is masked."""
        return replace(self, frames=[replace(frame, camera=camera) for frame in self.frames])

    @cached_property
    def _tables(self) -> dict[tuple[str, ...], Mask]:
        return {own: _id_table(own, self.classes) for own in {x.classes for x in self.frames}}

    def _table(self, index: int) -> Mask:
        return self._tables[self.frames[index].classes]


def _id_table(own: Sequence[str], wanted: Sequence[str]) -> Mask:
    position = {class_key(name): index for index, name in enumerate(wanted)}
    table = np.full(IGNORE + 1, IGNORE, np.uint8)
    table[: len(own)] = [position.get(class_key(name), IGNORE) for name in own]
    return table


class MaskSet(LabelledSet[MaskSource]):
    @property
    def background(self) -> int | None:
        """The class that stands for everything else, if there is one."""
        keys = [class_key(name) for name in self.classes]
        return keys.index(BACKGROUND) if BACKGROUND in keys else None

    def read_labels(self, index: int) -> Mask:
        """Positions in `classes`, and IGNORE. It may differ from the image in size."""
        frame = self.frames[index]
        mask = np.asarray(cv2.LUT(frame.labels.read(), self._table(index)), np.uint8)
        shape = image_shape(frame.image)
        check_same_view(frame.image, shape, mask.shape)
        return _mask_through(frame.camera, mask, shape) if frame.camera else mask

    def read(self, index: int) -> tuple[Rgb, Mask]:
        return self.read_image(index), self.read_labels(index)


def _mask_through(camera: Camera, mask: Mask, frame: Shape) -> Mask:
    whole = cv2.resize(mask, frame[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    window = np.ascontiguousarray(camera.cropped(whole), np.uint8)
    if (scene := camera.scene(frame)) is not None:
        window[~scene] = IGNORE
    return window


class BoxSet(LabelledSet[Boxes]):
    @cached_property
    def boxes(self) -> list[Boxes]:
        return [self.read_labels(index) for index in range(len(self))]

    def read_labels(self, index: int) -> Boxes:
        frame = self.frames[index]
        boxes = frame.labels.copy()
        boxes[:, 4] = self._table(index)[boxes[:, 4].astype(int)]
        boxes[boxes[:, 4] == IGNORE, 5] = REGION
        if frame.camera:
            return _boxes_through(frame.camera, boxes, image_shape(frame.image))
        return boxes

    def read(self, index: int) -> tuple[Rgb, Boxes]:
        return self.read_image(index), self.read_labels(index)


def _boxes_through(camera: Camera, boxes: Boxes, frame: Shape) -> Boxes:
    window, scene = camera.window(frame), camera.scene(frame)
    kept = []
    for row in boxes:
        whole = row[:4].reshape(2, 2)
        cut = np.clip(whole - (window.left, window.top), 0, window.shape[::-1])
        visible = np.prod(cut[1] - cut[0]) / np.prod(whole[1] - whole[0])
        if visible == 0:
            continue
        if scene is not None:
            (left, top), (right, bottom) = cut[0].astype(int), np.ceil(cut[1]).astype(int)
            visible *= scene[top:bottom, left:right].mean()
        kept.append([*cut.ravel(), row[4], row[5] if visible >= _LEAST_VISIBLE else REGION])
    return np.array(kept, np.float32).reshape(-1, 6)
