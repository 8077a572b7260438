"""From a detector's output to boxes: scores and entropy for the few likely anchors, then NMS."""

import math
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from ...cpp_ops.plans import Shape
from ..bundle import CORNER_ROWS, Interface
from ..frames import Box

MIN_SCORE = 0.3
NMS_IOU, MOST_BOXES = 0.45, 200
_MOST_CANDIDATES = 400


class Detections(NamedTuple):
    """Arrays with a row for each box, best first."""

    corners: NDArray[np.float32]
    """Left, top, right and bottom, in the network's input."""
    labels: NDArray[np.intp]
    scores: NDArray[np.float32]
    entropy: NDArray[np.float32]
    anchors: NDArray[np.intp]


def anchor_scores(logits: NDArray[Any]) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """From (1 + C) x N logits, background first: C x N probabilities, and N entropies."""
    below = logits - logits.max(0)
    powers = np.exp(below)
    total = powers.sum(0)
    entropy = (np.log(total) - (below * powers).sum(0) / total) / math.log(len(logits))
    return powers[1:] / total, entropy


def detect(output: NDArray[Any], shape: Shape, min_score: float) -> Detections:
    """`output` is (5 + C) x 1 x anchors, for an input of `shape`."""
    logits = output[CORNER_ROWS:, 0]
    # No class can outscore its odds against the background, which rules out most anchors cheaply.
    likely = np.flatnonzero(logits[1:].max(0) - logits[0] > math.log(min_score / (1 - min_score)))
    probabilities, entropy = anchor_scores(logits[:, likely])
    labels, places = np.nonzero(probabilities > min_score)
    scores = probabilities[labels, places]
    best = np.argsort(-scores)[:_MOST_CANDIDATES]
    corners = output[:CORNER_ROWS, 0, likely[places[best]]].T.clip(0, shape[::-1] * 2, dtype="f4")
    sides = corners[:, 2:] - corners[:, :2]
    ranking = scores[best] * (sides.min(1) > 0)  # drops those that lie outside the picture
    survivors = cv2.dnn.NMSBoxesBatched(
        np.hstack([corners[:, :2], sides]).tolist(),
        ranking.tolist(),
        labels[best].tolist(),
        0,
        NMS_IOU,
    )
    kept = np.asarray(survivors, np.intp)[:MOST_BOXES]
    best = best[kept]
    return Detections(
        corners[kept], labels[best], scores[best], entropy[places[best]], likely[places[best]]
    )


def find_boxes(
    output: NDArray[Any], interface: Interface, frame_shape: Shape, min_score: float = MIN_SCORE
) -> list[Box] | None:
    """Boxes in the frame's own pixels. None if the output is not finite, which is no empty road."""
    if not np.isfinite(output).all():
        return None
    found = detect(output, interface.input_size.shape, min_score)
    scale = np.tile(np.divide(frame_shape[::-1], interface.input_size), 2)
    columns = (found.labels, found.scores, found.entropy, found.corners * scale)
    return [
        Box(label, interface.classes[label], score, entropy, tuple(xyxy))
        for label, score, entropy, xyxy in zip(*(c.tolist() for c in columns), strict=True)
    ]
