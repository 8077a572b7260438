"""What the sinks of one source share, and the slow part of their work, which needs no order."""

from collections.abc import Collection
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

from ..compute.overlay import OverlayLayout
from ..frames import Result
from ..media.pngs import labels_png, quick_png
from ..monitor.alarm import ShiftAlarm
from ..predictor import Predictor
from ..result_files import ENTROPY, LABELS
from .options import Options
from .summary_file import Summary

IDS = "ids"
"""Labels as a grey PNG, for readers such as OpenCV that turn a palette into colours."""


class Encoded(NamedTuple):
    """What each sink is given."""

    result: Result
    line: dict[str, Any]
    """Its line of `frames.jsonl`."""
    pngs: dict[str, bytes]
    """By kind: LABELS, IDS or ENTROPY."""


@dataclass(frozen=True, kw_only=True)
class Plan:
    """All that a sink may need to know about its source and the run."""

    predictor: Predictor
    options: Options
    summary: Summary
    alarm: ShiftAlarm | None
    pngs: Collection[str]
    layout: OverlayLayout | None
    rate: Fraction
    encoder: str
    is_one_image: bool

    def encode(self, result: Result) -> Encoded:
        """Any thread may do this, ahead of the sinks."""
        pngs = {}
        if LABELS in self.pngs:
            pngs[LABELS] = labels_png(result.labels, self.predictor.bundle.colours)
        if IDS in self.pngs:
            pngs[IDS] = quick_png(result.labels)
        if ENTROPY in self.pngs:
            pngs[ENTROPY] = quick_png(result.entropy_levels)
        return Encoded(result, _line_of(result, self.predictor), pngs)


def _line_of(result: Result, predictor: Predictor) -> dict[str, Any]:
    shares = zip(predictor.classes, result.label_shares.tolist(), strict=False)
    line: dict[str, Any] = {
        "index": result.index,
        "time": round(result.time, 6),
        "mean_entropy": round(result.mean_entropy, 6),
        "class_shares": {name: round(share, 6) for name, share in shares if share},
    }
    if result.statistics:
        brightness, detail, doubt, black = (round(x, 4) for x in result.statistics.whole.tolist())
        line |= {"brightness": brightness, "detail": detail, "doubt": doubt, "black_level": black}
        line["signature"] = f"{result.statistics.signature:032x}"
    if result.unknown_share is not None:
        line["unknown_share"] = round(result.unknown_share, 6)
    if result.invalid_share:
        line["invalid_share"] = result.invalid_share
    if result.carried is not None:
        line["carried"] = result.carried
    if predictor.detector:
        line["boxes"] = result.boxes and [
            {
                "class": box.name,
                "label": box.label,
                "score": round(box.score, 4),
                "entropy": round(box.entropy, 4),
                "xyxy": [round(value, 2) for value in box.xyxy],
            }
            for box in result.boxes
        ]
    return line | _origin_of(result)


def _origin_of(result: Result) -> dict[str, Any]:
    origin: dict[str, Any] = {}
    if result.file is not None:
        origin["file"] = result.file
    if result.header:
        origin |= {"stamp_ns": result.header.stamp_ns, "frame_id": result.header.frame_id}
    if result.latency is not None and result.capture_time is not None:
        origin["capture_time"] = round(result.capture_time, 6)
        origin |= {"latency": round(result.latency, 6), "dropped": result.dropped}
    if result.gap:
        origin["gap"] = round(result.gap, 3)
    return origin
