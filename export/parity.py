"""Comparing an export with what it was made from, and the gate that it must pass."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, TensorProto

from ..cpp_ops import entropy_map
from ..runtime.backends.ort import open_session
from ..runtime.bundle import INPUT, Interface
from ..runtime.frames import Rgb
from ..train.metrics import Scores
from .graphs import tensor_types
from .half import with_explicit_rounding

Logits = NDArray[np.float32]
Network = Callable[[Rgb], Logits]
_CELL_PIXELS = 64  # that one stride-8 logit decides
_FEWEST_CELLS = 8  # with fewer, a class's IoU says nothing


@dataclass(frozen=True)
class Gate:
    """The most that an export may differ from its source."""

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
        return [
            f"{name} is {value:.3g}, above {limit * margin:.3g}"
            for name, value, limit in figures
            if value > limit * margin
        ]


GATES = {
    "fp32": Gate(0.001, 0.01, 1e-4),
    "fp16": Gate(0.005, 0.05, 3e-3),
    "int8": Gate(0.02, 0.15, 0.02),
}


def run_graph(model: ModelProto, target: str) -> Network:
    """The graph on this CPU, with the arithmetic that its target will use."""
    half = TensorProto.FLOAT16 in tensor_types(model).values()
    content = (with_explicit_rounding(model) if half else model).SerializeToString()
    session = open_session(content, integer_kernels=target == "cpu", literal=half)
    return lambda rgb: np.asarray(session.run(None, {INPUT: rgb[None]})[0][0])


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
