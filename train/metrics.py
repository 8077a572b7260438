"""Measures of overlap and of ranking, and a segmenter's scores over a set."""

from collections.abc import Iterable, Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ..runtime.classes import SYNTHIA
from ..runtime.frames import to_levels
from .data.labelled import IGNORE, Mask

_NOT_IN_13 = ("wall", "fence", "pole")


def auroc(positives: NDArray[np.int64], negatives: NDArray[np.int64]) -> float | None:
    """From histograms by score: the chance that a positive outranks a negative; ties count half."""
    if not positives.any() or not negatives.any():
        return None
    below = np.cumsum(negatives) - negatives / 2
    return float(positives / positives.sum() @ below / negatives.sum())


def box_iou(first: NDArray[Any], second: NDArray[Any]) -> NDArray[Any]:
    """Of corners along the last axis."""
    areas = sum((x[..., 2:] - x[..., :2]).prod(-1) for x in (first, second))
    sides = np.minimum(first, second)[..., 2:] - np.maximum(first, second)[..., :2]
    shared = sides.clip(0).prod(-1)
    return np.asarray(shared / np.maximum(areas - shared, 1e-9))


def _mean(values: Iterable[float | None]) -> float | None:
    scored = [value for value in values if value is not None]
    return float(np.mean(scored)) if scored else None


def _histogram(maps: list[NDArray[Any]], where: NDArray[np.bool_], bins: int) -> NDArray[np.int64]:
    count, mask = len(maps), where.view(np.uint8)
    return cv2.calcHist(maps, range(count), mask, [bins] * count, [0, bins] * count).astype(
        np.int64
    )


def confusion_of(truth: Mask, labels: Mask) -> NDArray[np.int64]:
    """256 x 256 pixel counts, truth by prediction, without the pixels that have no truth."""
    return _histogram([truth, labels], truth != IGNORE, 256)


class Scores:
    """One confusion matrix for the set, and the entropy of its right and wrong pixels."""

    def __init__(self, classes: Sequence[str]) -> None:
        self.classes = classes
        self.confusion = np.zeros((256, 256), np.int64)  # truth by prediction
        self.by_entropy = np.zeros((2, 65536), np.int64)  # right, wrong
        self.frames = 0

    def add(self, truth: Mask, labels: Mask, entropy: NDArray[np.float32]) -> None:
        known, wrong, levels = truth != IGNORE, truth != labels, to_levels(entropy)
        self.confusion += confusion_of(truth, labels)
        for counts, chosen in zip(self.by_entropy, (~wrong, wrong), strict=True):
            counts += _histogram([levels], known & chosen, 65536).ravel()
        self.frames += 1

    def report(self) -> dict[str, Any]:
        """A class with no pixel in truth or prediction has no IoU and is left out of the mean."""
        hits = np.diag(self.confusion)
        union = self.confusion.sum(0) + self.confusion.sum(1) - hits
        iou = {
            name: float(hits[index] / union[index]) if union[index] else None
            for index, name in enumerate(self.classes)
        }
        report = {
            "frames": self.frames,
            "miou": _mean(iou.values()),
            "iou": iou,
            "pixel_accuracy": float(hits.sum() / self.confusion.sum()) if union.any() else None,
            "error_auroc": auroc(self.by_entropy[1], self.by_entropy[0]),
        }
        if set(SYNTHIA) <= set(iou):
            report["miou16"] = _mean(iou[name] for name in SYNTHIA)
            report["miou13"] = _mean(iou[name] for name in SYNTHIA if name not in _NOT_IN_13)
        return report
