"""Detection scores, by pycocotools."""

import io
from collections import defaultdict
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..runtime.frames import Box
from .data.labelled import DIFFICULT, IGNORE, OBJECT, REGION, Boxes

Entries = list[dict[str, Any]]
_MOST_BOXES = 100  # of a class in an image


def _by_image_and_class(entries: Entries) -> dict[tuple[int, ...], Entries]:
    groups: dict[tuple[int, ...], Entries] = defaultdict(list)
    for entry in entries:
        groups[entry["image_id"], entry["category_id"]].append(entry)
    return groups


def _overlaps(found: Entries, truth: Entries) -> Any:
    """By found box, best first, and true box. A region counts the share of a box that is in it.

    As in Pascal VOC's devkit, a difficult object counts by IoU, and takes the boxes that overlap
    it more than they overlap any other object.
    """
    from pycocotools import mask

    if not found or not truth:
        return []
    best = sorted(found, key=lambda entry: -entry["score"])[:_MOST_BOXES]
    roles = np.array([entry["role"] for entry in truth])
    is_region = (roles == REGION).astype(int).tolist()
    overlaps = mask.iou([x["bbox"] for x in best], [x["bbox"] for x in truth], is_region)
    nearest = roles[np.where(roles == REGION, -1, overlaps).argmax(1)]
    overlaps[np.ix_(nearest == DIFFICULT, roles == OBJECT)] = 0
    overlaps[np.ix_(nearest == OBJECT, roles == DIFFICULT)] = 0
    return overlaps


def _accumulated(scoring: Any) -> Any:
    with redirect_stdout(io.StringIO()):
        scoring.accumulate()
    return scoring.eval["precision"][..., 0, 0]


class BoxScores:
    def __init__(self, classes: Sequence[str]) -> None:
        self.classes, self.frames = classes, 0
        self._truth: Entries = []
        self._found: Entries = []

    def _entry(self, xyxy: Sequence[float], label: int, **more: float) -> dict[str, Any]:
        left, top, right, bottom = xyxy
        bbox = [left, top, right - left, bottom - top]
        return {
            "image_id": self.frames,
            "category_id": label,
            "bbox": bbox,
            "area": bbox[2] * bbox[3],
            **more,
        }

    def add(
        self, truth: Boxes, found: Sequence[Box], lacking: NDArray[np.bool_] | None = None
    ) -> None:
        """`lacking` is true for the classes that this frame's set does not label."""
        if lacking is not None:
            found = [box for box in found if not lacking[box.label]]
        for *xyxy, label, role in truth.tolist():
            labels = range(len(self.classes)) if label == IGNORE else [int(label)]
            # To pycocotools, a crowd need not be found, and what matches it does not count.
            crowd = int(role != OBJECT)
            self._truth += [self._entry(xyxy, each, iscrowd=crowd, role=role) for each in labels]
        self._found += [self._entry(box.xyxy, box.label, score=box.score) for box in found]
        self.frames += 1

    def _matched(self, only_ap50: bool = False) -> Any:
        from pycocotools.coco import COCO
        from pycocotools.cocoeval import COCOeval

        with redirect_stdout(io.StringIO()):  # it narrates
            sets = COCO(), COCO()
            for coco, entries in zip(sets, (self._truth, self._found), strict=True):
                coco.dataset = {
                    "images": [{"id": index} for index in range(self.frames)],
                    "categories": [{"id": index} for index in range(len(self.classes))],
                    "annotations": [x | {"id": number} for number, x in enumerate(entries, 1)],
                }
                coco.createIndex()
            scoring = COCOeval(*sets, "bbox")
            scoring.params.areaRng, scoring.params.maxDets = [[0, np.inf]], [_MOST_BOXES]
            truth, found = map(_by_image_and_class, (self._truth, self._found))
            scoring.computeIoU = lambda *key: _overlaps(found[key], truth[key])
            if only_ap50:
                scoring.params.iouThrs = np.array([0.5])
            scoring.evaluate()
        return scoring

    def precision(self) -> Any:
        """By IoU from 0.5 to 0.95, recall from 0 to 1, and class; -1 for a class with no box."""
        return _accumulated(self._matched())

    def ap50_without(self, groups: Sequence[Sequence[int]]) -> NDArray[np.float64]:
        """By group and class: AP at IoU 0.5 without that group's frames; -1 with no true box."""
        scoring = self._matched(only_ap50=True)
        matches, rows = scoring.evalImgs, []
        for group in map(set, groups):
            scoring.evalImgs = [x if x and x["image_id"] not in group else None for x in matches]
            rows.append(_accumulated(scoring)[0].mean(0))
        return np.array(rows)

    def report(self) -> dict[str, Any]:
        """A class with no true box has no AP and is left out of the means."""
        ap = self.precision().mean(1)
        scored = ap[0] >= 0
        labels = [entry["category_id"] for entry in self._truth if not entry["iscrowd"]]
        return {
            "frames": self.frames,
            "map50": float(ap[0, scored].mean()) if scored.any() else None,
            "map": float(ap[:, scored].mean()) if scored.any() else None,
            "ap50": {
                n: float(x) if x >= 0 else None for n, x in zip(self.classes, ap[0], strict=True)
            },
            "boxes": {name: labels.count(index) for index, name in enumerate(self.classes)},
        }
