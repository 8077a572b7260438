"""The most that an export may differ from its source, by precision."""

from dataclasses import dataclass
from typing import NamedTuple

from ..runtime.bundle import DETECT
from .comparing import BoxCheck, Check, LabelCheck

PRECISIONS = ("fp32", "fp16", "bf16", "int8")
"""From the finest to the coarsest."""


class _Figure(NamedTuple):
    name: str
    value: float
    limit: float


def _chance(count: int) -> float:
    """The largest standard error of a share of `count` things."""
    return float(0.5 / max(count, 1) ** 0.5)


@dataclass(frozen=True)
class LabelGate:
    changed_labels: float
    class_iou_loss: float
    """One minus the IoU of the two sets of labels, for the worst class."""
    mean_entropy_error: float

    def figures(self, check: Check) -> list[_Figure]:
        assert isinstance(check, LabelCheck)
        figures = [
            _Figure("the share of changed labels", 1 - check.label_agreement, self.changed_labels),
            _Figure("the mean entropy error", check.entropy_error_mean, self.mean_entropy_error),
        ]
        for name, iou in check.class_iou.items():
            limit = self.class_iou_loss + _chance(check.class_cells[name])
            figures.append(_Figure(f"{name}'s lost IoU", 1 - iou, limit))
        return figures


@dataclass(frozen=True)
class BoxGate:
    changed_boxes: float
    """The share of either side's detections that the other lacks, in all and for each class."""
    box_iou_loss: float
    mean_score_error: float

    def figures(self, check: Check) -> list[_Figure]:
        assert isinstance(check, BoxCheck)
        limit = self.changed_boxes + _chance(sum(check.class_boxes.values()))
        figures = [
            _Figure("the share of changed boxes", 1 - check.box_agreement, limit),
            _Figure("the boxes' lost IoU", 1 - check.box_iou_mean, self.box_iou_loss),
            _Figure("the mean score error", check.score_error_mean, self.mean_score_error),
        ]
        for name, agreement in check.class_agreement.items():
            limit = self.changed_boxes + _chance(check.class_boxes[name])
            figures.append(_Figure(f"the share of changed boxes of {name}", 1 - agreement, limit))
        return figures


_LABEL_GATES = {
    "fp32": LabelGate(0.001, 0.01, 1e-4),
    "fp16": LabelGate(0.005, 0.05, 3e-3),
    "bf16": LabelGate(0.01, 0.1, 0.01),
    "int8": LabelGate(0.02, 0.15, 0.02),
}
_BOX_GATES = {
    "fp32": BoxGate(0.001, 1e-3, 1e-4),
    "fp16": BoxGate(0.005, 0.02, 0.01),
    "bf16": BoxGate(0.01, 0.05, 0.02),
    "int8": BoxGate(0.02, 0.08, 0.04),
}


def gate_for(task: str, precision: str) -> LabelGate | BoxGate:
    return (_BOX_GATES if task == DETECT else _LABEL_GATES)[precision]


def misses(check: Check, gate: LabelGate | BoxGate, margin: float = 1) -> list[str]:
    """What `check` fails on, with every allowance multiplied by `margin`."""
    return [
        f"{name} is {value:.3g}, above {limit * margin:.3g}"
        for name, value, limit in gate.figures(check)
        if not value <= limit * margin  # NaN misses too
    ]
