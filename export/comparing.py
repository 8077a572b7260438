"""Measuring how one network's answers differ from another's, where the frames show the scene."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..cpp_ops import entropy_map
from ..cpp_ops.arguments import INVALID_LABEL
from ..cpp_ops.plans import Shape
from ..runtime.bundle import CORNER_ROWS, DETECT, Interface
from ..runtime.compute.boxes import MIN_SCORE, NMS_IOU, Detections, anchor_scores, detect
from ..runtime.frames import Logits
from ..train.metrics import box_iou
from .parity import Network
from .samples import Sample

_SMALLEST_CELL = 64  # pixels; neighbours within 8x8 err together, however fine the logits are
_FEWEST_CELLS = 8  # with fewer, a class's IoU says nothing
_FOUND_SCORE = MIN_SCORE / 2  # a box just above the threshold may land just below it
_BEST_ANCHORS = 10  # compared in every frame, so that one with no detection still checks something


@dataclass(frozen=True, kw_only=True)
class LabelCheck:
    frames: int
    label_agreement: float
    class_iou: dict[str, float]
    """Between the two sets of labels, for the classes that cover enough cells."""
    class_cells: dict[str, int]
    worst_class_iou: float
    entropy_error_mean: float
    entropy_error_max: float

    @property
    def classes_seen(self) -> set[str]:
        return set(self.class_cells)


@dataclass(frozen=True, kw_only=True)
class BoxCheck:
    frames: int
    box_agreement: float
    """The share of either side's detections that the other has too."""
    class_agreement: dict[str, float]
    class_boxes: dict[str, int]
    box_iou_mean: float
    score_error_mean: float
    entropy_error_mean: float

    @property
    def classes_seen(self) -> set[str]:
        return set(self.class_boxes)


Check = LabelCheck | BoxCheck


class ExpectedLabels:
    """A segmenter's labels and entropy, in maps of `shape`. Logits could be far larger to keep."""

    def __init__(
        self, network: Network, samples: Sequence[Sample], interface: Interface, shape: Shape
    ) -> None:
        self._samples, self._interface, self._shape = samples, interface, shape
        self._maps = [self._scene_maps(network(sample.rgb), sample) for sample in samples]

    def _scene_maps(self, logits: Logits, sample: Sample) -> list[NDArray[Any]]:
        maps = entropy_map(logits, self._shape, self._interface.align_corners)
        scene = sample.scene(self._shape)
        return [values.ravel() if scene is None else values[scene] for values in maps]

    def compare(self, network: Network) -> LabelCheck:
        side = INVALID_LABEL + 1
        confusion = np.zeros((side, side), np.int64)
        errors = []
        for sample, (labels, entropy) in zip(self._samples, self._maps, strict=True):
            logits = network(sample.rgb)
            other_labels, other_entropy = self._scene_maps(logits, sample)
            pairs = labels.astype(np.intp) * side + other_labels
            confusion += np.bincount(pairs, minlength=side * side).reshape(side, side)
            error = np.abs(entropy - other_entropy)
            errors.append((float(error.mean()), float(error.max())))

        cell_pixels = max(self._shape[0] * self._shape[1] / logits[0].size, _SMALLEST_CELL)
        agreed, expected, found = confusion.diagonal(), confusion.sum(1), confusion.sum(0)
        cells, iou = {}, {}
        for index, name in enumerate(self._interface.classes):
            count = int(max(expected[index], found[index]) / cell_pixels)
            if count >= _FEWEST_CELLS:
                cells[name] = count
                iou[name] = float(agreed[index] / (expected[index] + found[index] - agreed[index]))
        return LabelCheck(
            frames=len(errors),
            label_agreement=float(agreed.sum() / confusion.sum()),
            class_iou=iou,
            class_cells=cells,
            worst_class_iou=min(iou.values(), default=1.0),
            entropy_error_mean=float(np.mean([mean for mean, _ in errors])),
            entropy_error_max=max(largest for _, largest in errors),
        )


class ExpectedBoxes:
    """A detector's outputs. Detections are matched after NMS, and the rest compared by anchor."""

    def __init__(self, network: Network, samples: Sequence[Sample], interface: Interface) -> None:
        self._samples, self._interface = samples, interface
        self._outputs = [network(sample.rgb) for sample in samples]

    def compare(self, network: Network) -> BoxCheck:
        shape, classes = self._interface.input_size.shape, self._interface.classes
        matches: dict[str, list[bool]] = {}
        errors = []
        for sample, whole in zip(self._samples, self._outputs, strict=True):
            shown = _anchors_in_scene(whole, sample.scene(shape))
            expected, found = whole[..., shown], network(sample.rgb)[..., shown]
            boxes, other_boxes = (detect(x, shape, _FOUND_SCORE) for x in (expected, found))
            for label, matched in _matched(boxes, other_boxes) + _matched(other_boxes, boxes):
                matches.setdefault(classes[label], []).append(matched)
            errors.append(_anchor_errors(expected, found, boxes))
        overlap, score_error, entropy_error = np.concatenate(errors, 1).mean(1).tolist()
        return BoxCheck(
            frames=len(errors),
            box_agreement=float(np.concatenate(list(matches.values())).mean()) if matches else 1.0,
            class_agreement={name: float(np.mean(x)) for name, x in matches.items()},
            class_boxes={name: (len(x) + 1) // 2 for name, x in matches.items()},
            box_iou_mean=overlap,
            score_error_mean=score_error,
            entropy_error_mean=entropy_error,
        )


def expected_of(
    network: Network, samples: Sequence[Sample], interface: Interface, shape: Shape | None = None
) -> ExpectedLabels | ExpectedBoxes:
    """`network`'s answers, to compare others with. Maps have `shape`, or else the input's."""
    if interface.task == DETECT:
        return ExpectedBoxes(network, samples, interface)
    return ExpectedLabels(network, samples, interface, shape or interface.input_size.shape)


def _anchors_in_scene(output: Logits, scene: NDArray[np.bool_] | None) -> NDArray[np.bool_]:
    """Those whose box has its centre in the scene; all of them, if that would leave none."""
    everywhere = np.ones(output.shape[-1], bool)
    if scene is None:
        return everywhere
    left, top, right, bottom = output[:CORNER_ROWS, 0]
    rows = ((top + bottom) / 2).clip(0, scene.shape[0] - 1).astype(int)
    columns = ((left + right) / 2).clip(0, scene.shape[1] - 1).astype(int)
    shown = scene[rows, columns]
    return shown if shown.any() else everywhere


def _matched(boxes: Detections, others: Detections) -> list[tuple[int, bool]]:
    """For each box that a user would see: its label, and whether `others` has it too."""
    near = box_iou(boxes.corners[:, None], others.corners) >= NMS_IOU
    matched = (near & (boxes.labels[:, None] == others.labels)).any(1)
    visible = boxes.scores > MIN_SCORE
    return list(zip(boxes.labels[visible].tolist(), matched[visible].tolist(), strict=True))


def _anchor_errors(expected: Logits, found: Logits, boxes: Detections) -> NDArray[Any]:
    """3 x the anchors that matter: the boxes' IoU, and the errors in score and in entropy."""
    scores, entropy = anchor_scores(expected[CORNER_ROWS:, 0])
    other_scores, other_entropy = anchor_scores(found[CORNER_ROWS:, 0])
    best = np.union1d(boxes.anchors, np.argsort(scores.max(0))[-_BEST_ANCHORS:])
    overlaps = box_iou(expected[:CORNER_ROWS, 0, best].T, found[:CORNER_ROWS, 0, best].T)
    score_errors = np.abs(scores - other_scores).max(0)
    return np.array([overlaps, score_errors[best], np.abs(entropy - other_entropy)[best]])
