"""Two models as one: their answers in shared classes, and what it means for those to differ."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import cv2
import numpy as np
from numpy.typing import NDArray

from ...cpp_ops import entropy_map
from ...cpp_ops.arguments import MAX_CLASSES
from ...cpp_ops.plans import Shape
from ...runtime.classes import class_key
from ...runtime.compute.boxes import MIN_SCORE
from ...runtime.errors import AdventrtError
from ...runtime.frames import Box, Rgb
from ..box_metrics import BoxScores
from ..data.labelled import IGNORE, OBJECT, Boxes, Mask
from ..evaluation import Model, Scene, boxes_in
from ..metrics import box_iou, confusion_of
from . import pictures

Answer = TypeVar("Answer")
Counts = NDArray[np.int64]
_SAME_BOX_IOU = 0.5


class Overlap(NamedTuple):
    """By class: the pixels or boxes that two answers share, and those that either has."""

    both: Counts
    either: Counts


class Pair(ABC, Generic[Answer]):
    """The old model and the new. It keeps a tally of the labelled frames that it is shown."""

    mean_name: ClassVar[str]
    score_name: ClassVar[str]
    """What a report calls the score, and the score by class."""

    def __init__(self, old: Model, new: Model) -> None:
        self.models = old, new
        names = {class_key(name): name for model in self.models for name in model.interface.classes}
        if len(names) > MAX_CLASSES:
            raise AdventrtError(
                f"the two models have {len(names)} classes between them, and the limit is "
                f"{MAX_CLASSES}; give the classes that are the same one name"
            )
        self.classes, keys = tuple(names.values()), list(names)
        self._ids = [
            [keys.index(class_key(name)) for name in model.interface.classes]
            for model in self.models
        ]

    @abstractmethod
    def answers(self, rgb: Rgb, scene: Scene, truth: Any = None) -> list[Answer]:
        """The old model's and the new one's."""

    @abstractmethod
    def tally(self, truth: Any, answers: list[Answer], lacking: NDArray[np.bool_]) -> float:
        """Count a labelled frame, and return how much better the new model does on it."""

    @abstractmethod
    def scores_without(self, groups: Sequence[Sequence[int]]) -> NDArray[np.float64]:
        """Models x groups x classes, with each group of frames left out. NaN with no true label."""

    @abstractmethod
    def overlap(self, old: Answer, new: Answer) -> Overlap: ...

    @abstractmethod
    def disagreement(self, overlap: Overlap) -> float:
        """A share of the pixels, or of the boxes."""

    @abstractmethod
    def picture(self, rgb: Rgb, answers: list[Answer], truth: Any = None) -> bytes: ...


class Segmenters(Pair[Mask]):
    mean_name, score_name = "miou", "iou"

    def __init__(self, old: Model, new: Model) -> None:
        super().__init__(old, new)
        self._counts: list[Counts] = []
        """For each frame, models x (right, either, true) x classes."""

    def answers(self, rgb: Rgb, scene: Scene, truth: Mask | None = None) -> list[Mask]:
        shape: Shape = rgb.shape[:2] if truth is None else truth.shape
        found = []
        for model, ids in zip(self.models, self._ids, strict=True):
            labels, _ = entropy_map(model.logits(rgb), shape, model.interface.align_corners)
            table = np.array(ids + [IGNORE] * (IGNORE + 1 - len(ids)), np.uint8)
            found.append(np.asarray(cv2.LUT(labels, table), np.uint8))
            if scene is not None:
                found[-1][~scene] = IGNORE
        return found

    def _counted(self, first: Mask, second: Mask) -> Counts:
        """By class: the pixels that both have, that either has, and that `first` has."""
        matrix = confusion_of(first, second)
        both, firsts = np.diag(matrix), matrix.sum(1)
        return np.stack([both, matrix.sum(0) + firsts - both, firsts])[:, : len(self.classes)]

    def tally(self, truth: Mask, answers: list[Mask], lacking: NDArray[np.bool_]) -> float:
        self._counts.append(np.stack([self._counted(truth, labels) for labels in answers]))
        (old_right, _, labelled), (new_right, _, _) = self._counts[-1].sum(2)
        return float((new_right - old_right) / max(labelled, 1))

    def scores_without(self, groups: Sequence[Sequence[int]]) -> NDArray[np.float64]:
        counts = np.stack(self._counts)
        rest = np.stack([counts.sum(0) - counts[list(group)].sum(0) for group in groups], 1)
        right, either, true = rest.transpose(2, 0, 1, 3)
        return np.where(true > 0, right / np.maximum(either, 1), np.nan)

    def overlap(self, old: Mask, new: Mask) -> Overlap:
        return Overlap(*self._counted(old, new)[:2])

    def disagreement(self, overlap: Overlap) -> float:
        differing = (overlap.either - overlap.both).sum() / 2  # each is in two classes' unions
        return float(differing / max(differing + overlap.both.sum(), 1))

    def picture(self, rgb: Rgb, answers: list[Mask], truth: Mask | None = None) -> bytes:
        old, new = answers
        panels = {
            title: pictures.with_labels(rgb, labels, self.classes)
            for title, labels in (("old", old), ("new", new))
        }
        if truth is None:
            panels["frame"] = pictures.panel(rgb)
            panels["red: they differ"] = pictures.with_changes(rgb, old != new)
        else:
            was, is_now = ((labels == truth) & (truth != IGNORE) for labels in answers)
            panels["truth"] = pictures.with_labels(rgb, truth, self.classes)
            changes = pictures.with_changes(rgb, was & ~is_now, is_now & ~was)
            panels["red: now wrong, green: now right"] = changes
        return pictures.sheet(panels)


class Detectors(Pair[list[Box]]):
    """The score takes every box. All else takes those that `infer` would show."""

    mean_name, score_name = "map50", "ap50"

    def __init__(self, old: Model, new: Model) -> None:
        super().__init__(old, new)
        self._scores = BoxScores(self.classes), BoxScores(self.classes)

    def answers(self, rgb: Rgb, scene: Scene, truth: Boxes | None = None) -> list[list[Box]]:
        return [
            [
                box._replace(label=ids[box.label])
                for box in boxes_in(model.logits(rgb), model.interface, rgb.shape[:2], scene)
            ]
            for model, ids in zip(self.models, self._ids, strict=True)
        ]

    def _true_boxes(self, truth: Boxes) -> list[Box]:
        return [
            Box(int(label), self.classes[int(label)], 1.0, 0.0, (left, top, right, bottom))
            for left, top, right, bottom, label, kind in truth.tolist()
            if kind == OBJECT
        ]

    def tally(self, truth: Boxes, answers: list[list[Box]], lacking: NDArray[np.bool_]) -> float:
        """The boxes that were missed or false, less those that are now."""
        errors = []
        for scores, found in zip(self._scores, answers, strict=True):
            scores.add(truth, found, lacking)
            judged = [box for box in found if not lacking[box.label]]
            errors.append(sum(map(len, _unmatched(self._true_boxes(truth), judged))))
        return errors[0] - errors[1]

    def scores_without(self, groups: Sequence[Sequence[int]]) -> NDArray[np.float64]:
        found = np.stack([scores.ap50_without(groups) for scores in self._scores])
        return np.where(found >= 0, found, np.nan)

    def overlap(self, old: list[Box], new: list[Box]) -> Overlap:
        olds, only_old, only_new = (
            np.bincount([box.label for box in boxes], minlength=len(self.classes))
            for boxes in (_shown(old), *_unmatched(old, new))
        )
        return Overlap(olds - only_old, olds + only_new)

    def disagreement(self, overlap: Overlap) -> float:
        return float((overlap.either - overlap.both).sum() / max(overlap.either.sum(), 1))

    def picture(self, rgb: Rgb, answers: list[list[Box]], truth: Boxes | None = None) -> bytes:
        old, new = map(_shown, answers)
        boxes = {"old": old, "new": new}
        if truth is None:
            boxes["only old"], boxes["only new"] = _unmatched(old, new)
        else:
            boxes["truth"] = self._true_boxes(truth)
            boxes["only one has these"] = [box for lone in _unmatched(old, new) for box in lone]
        return pictures.sheet(
            {title: pictures.with_boxes(rgb, x, self.classes) for title, x in boxes.items()}
        )


def _shown(boxes: list[Box]) -> list[Box]:
    return [box for box in boxes if box.score > MIN_SCORE]


def _unmatched(first: list[Box], second: list[Box]) -> tuple[list[Box], list[Box]]:
    """Of the boxes that are shown, those with no like in the other list."""
    lone, left = [], _shown(second)
    for box in _shown(first):
        alike = [other for other in left if other.label == box.label]
        overlaps = [float(box_iou(np.array(box.xyxy), np.array(other.xyxy))) for other in alike]
        if overlaps and max(overlaps) >= _SAME_BOX_IOU:
            left.remove(alike[int(np.argmax(overlaps))])
        else:
            lone.append(box)
    return lone, left
