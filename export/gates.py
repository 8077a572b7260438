"""How an export is compared with its source, and the most that the two may differ."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..cpp_ops import entropy_map
from ..runtime.bundle import CORNER_ROWS, DETECT, Interface
from ..runtime.compute.boxes import MIN_SCORE, NMS_IOU, anchor_scores, detect
from ..runtime.frames import Logits
from ..train.metrics import Scores

PRECISIONS = ("fp32", "fp16", "int8")
_CELL_PIXELS = 64  # that one stride-8 logit decides
_FEWEST_CELLS = 8  # with fewer, a class's IoU says nothing
_FOUND_SCORE = MIN_SCORE / 2  # a box just above the threshold may land just below it
_BEST_ANCHORS = 10  # compared in every frame, so that one with no detection still checks something


def _above(figures: Iterable[tuple[str, float, float]], margin: float) -> list[str]:
    return [
        f"{name} is {value:.3g}, above {limit * margin:.3g}"
        for name, value, limit in figures
        if not value <= limit * margin
    ]


@dataclass(frozen=True)
class LabelGate:
    """The most that a segmenter's export may differ from its source."""

    changed_labels: float
    class_iou_loss: float
    """One minus the IoU of the two sets of labels, for the worst class."""
    mean_entropy_error: float

    def misses(self, check: dict[str, Any], margin: float = 1) -> list[str]:
        """What `check` fails on, with every allowance multiplied by `margin`.

        A class seen in few cells gets the standard error of its IoU on top.
        """
        figures = [
            ("the share of changed labels", 1 - check["label_agreement"], self.changed_labels),
            ("the mean entropy error", check["entropy_error_mean"], self.mean_entropy_error),
        ] + [
            (
                f"{name}'s lost IoU",
                1 - iou,
                self.class_iou_loss + 0.5 / check["class_cells"][name] ** 0.5,
            )
            for name, iou in check["class_iou"].items()
        ]
        return _above(figures, margin)

    @staticmethod
    def compare(
        expected: Iterable[Logits], found: Iterable[Logits], interface: Interface
    ) -> dict[str, Any]:
        """Labels and entropy of two lists of logits, at the network's input size."""
        scores, errors = Scores(interface.classes), []
        for pair in zip(expected, found, strict=True):
            (labels, entropy), (other_labels, other_entropy) = (
                entropy_map(logits, interface.input_size.shape, interface.align_corners)
                for logits in pair
            )
            scores.add(labels, other_labels, other_entropy)
            error = np.abs(entropy - other_entropy)
            errors.append((error.mean(), error.max()))
        report = scores.report()
        pixels = np.maximum(scores.confusion.sum(0), scores.confusion.sum(1))
        cells = {
            name: int(count // _CELL_PIXELS)
            for name, count in zip(interface.classes, pixels, strict=False)
            if count >= _FEWEST_CELLS * _CELL_PIXELS
        }
        by_class = {name: report["iou"][name] for name in cells}
        return {
            "frames": report["frames"],
            "label_agreement": report["pixel_accuracy"],
            "class_iou": by_class,
            "class_cells": cells,
            "worst_class_iou": min(by_class.values(), default=1.0),
            "entropy_error_mean": float(np.mean(errors, axis=0)[0]),
            "entropy_error_max": float(np.max(errors, axis=0)[1]),
        }


def _iou(first: NDArray[Any], second: NDArray[Any]) -> NDArray[Any]:
    """Of corners along the last axis."""
    areas = sum((x[..., 2:] - x[..., :2]).prod(-1) for x in (first, second))
    sides = np.minimum(first, second)[..., 2:] - np.maximum(first, second)[..., :2]
    shared = sides.clip(0).prod(-1)
    return np.asarray(shared / np.maximum(areas - shared, 1e-9))


@dataclass(frozen=True)
class BoxGate:
    """The most that a detector's export may differ from its source."""

    changed_boxes: float
    """The share of either side's detections that the other lacks, in all and for each class."""
    box_iou_loss: float
    mean_score_error: float

    def misses(self, check: dict[str, Any], margin: float = 1) -> list[str]:
        """A share of few boxes gets its standard error on top."""
        shares = {"": (check["box_agreement"], sum(check["class_boxes"].values()))}
        shares |= {
            f" of {n}": (x, check["class_boxes"][n]) for n, x in check["class_agreement"].items()
        }
        figures = [
            (
                f"the share of changed boxes{what}",
                1 - share,
                self.changed_boxes + 0.5 / max(count, 1) ** 0.5,
            )
            for what, (share, count) in shares.items()
        ]
        figures += [
            ("the boxes' lost IoU", 1 - check["box_iou_mean"], self.box_iou_loss),
            ("the mean score error", check["score_error_mean"], self.mean_score_error),
        ]
        return _above(figures, margin)

    @staticmethod
    def compare(
        expected: Iterable[Logits], found: Iterable[Logits], interface: Interface
    ) -> dict[str, Any]:
        """Detections are matched after NMS. Corners, scores and entropy are compared by anchor."""
        matches: dict[str, list[bool]] = {}
        errors = []
        for pair in zip(expected, found, strict=True):
            sides = [detect(output, interface.input_size.shape, _FOUND_SCORE) for output in pair]
            for one, other in (sides, sides[::-1]):
                near = _iou(one.corners[:, None], other.corners) >= NMS_IOU
                matched = (near & (one.labels[:, None] == other.labels)).any(1)
                for index in np.flatnonzero(one.scores > MIN_SCORE):
                    matches.setdefault(interface.classes[one.labels[index]], []).append(
                        matched[index]
                    )
            scores, entropy = zip(*(anchor_scores(x[CORNER_ROWS:, 0]) for x in pair), strict=True)
            best = np.union1d(sides[0].anchors, np.argsort(scores[0].max(0))[-_BEST_ANCHORS:])
            overlaps = _iou(*(output[:CORNER_ROWS, 0, best].T for output in pair))
            gaps = np.abs(scores[0] - scores[1]).max(0), np.abs(entropy[0] - entropy[1])
            errors.append([overlaps, gaps[0][best], gaps[1][best]])
        overlap, score_error, entropy_error = np.concatenate(errors, 1).mean(1).tolist()
        return {
            "frames": len(errors),
            "box_agreement": float(np.concatenate(list(matches.values()) or [[True]]).mean()),
            "class_agreement": {name: float(np.mean(x)) for name, x in matches.items()},
            "class_boxes": {name: -(-len(x) // 2) for name, x in matches.items()},
            "box_iou_mean": overlap,
            "score_error_mean": score_error,
            "entropy_error_mean": entropy_error,
        }


_LABEL_GATES = (
    LabelGate(0.001, 0.01, 1e-4),
    LabelGate(0.005, 0.05, 3e-3),
    LabelGate(0.02, 0.15, 0.02),
)
_BOX_GATES = BoxGate(0.001, 1e-3, 1e-4), BoxGate(0.005, 0.02, 0.01), BoxGate(0.02, 0.08, 0.04)


def gate_for(task: str, precision: str) -> LabelGate | BoxGate:
    return (_BOX_GATES if task == DETECT else _LABEL_GATES)[PRECISIONS.index(precision)]
