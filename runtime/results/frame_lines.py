"""A result as a line of `frames.jsonl`."""

from typing import Any

from ...cpp_ops.arguments import INVALID_LABEL
from ..frames import Result
from ..predictor import Predictor


def record_of(result: Result, predictor: Predictor) -> dict[str, Any]:
    shares = result.label_shares
    record: dict[str, Any] = {
        "index": result.index,
        "time": round(result.time, 6),
        "mean_entropy": round(result.mean_entropy, 6),
        "class_shares": {
            name: round(float(share), 6)
            for name, share in zip(predictor.classes, shares, strict=False)
            if share
        },
    }
    if result.statistics:
        brightness, detail, doubt, black = (round(x, 4) for x in result.statistics.whole.tolist())
        record |= {"brightness": brightness, "detail": detail, "doubt": doubt, "black_level": black}
        record["signature"] = f"{result.statistics.signature:032x}"
    if result.unknown_share is not None:
        record["unknown_share"] = round(result.unknown_share, 6)
    if shares[INVALID_LABEL]:
        record["invalid_share"] = float(shares[INVALID_LABEL])
    if predictor.detector:
        record["boxes"] = result.boxes and [
            {
                "class": box.name,
                "label": box.label,
                "score": round(box.score, 4),
                "entropy": round(box.entropy, 4),
                "xyxy": [round(value, 2) for value in box.xyxy],
            }
            for box in result.boxes
        ]
    if result.file is not None:
        record["file"] = result.file
    if result.latency is not None and result.capture_time is not None:
        record["capture_time"] = round(result.capture_time, 6)
        record |= {"latency": round(result.latency, 6), "dropped": result.dropped}
    if result.gap:
        record["gap"] = round(result.gap, 3)
    return record
