"""Choosing frames: an even spread, or the hardest without near-duplicates."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from .statistics import look_alike

NEAR_SECONDS = 1
Item = TypeVar("Item")


def evenly(items: Sequence[Item], most: int) -> list[Item]:
    return [items[round(i)] for i in np.linspace(0, len(items) - 1, min(most, len(items)))]


@dataclass(frozen=True)
class Candidate:
    score: float
    signature: int
    source: str
    index: int
    time: float
    file: str | None
    shares: dict[str, float] = field(compare=False)
    """Of its pixels, by the name of the class that the model gave them."""
    light: tuple[float, float]
    """Its brightness and its detail."""

    @classmethod
    def of(cls, line: dict[str, Any], source: str = "") -> "Candidate":
        """From its line of `frames.jsonl`."""
        return cls(
            score=float(line["mean_entropy"]),
            signature=int(line.get("signature", "0"), 16),
            source=source,
            index=int(line["index"]),
            time=float(line["time"]),
            file=str(line["file"]) if "file" in line else None,
            shares={name: float(x) for name, x in line["class_shares"].items()},
            light=(float(line.get("brightness", 0)), float(line.get("detail", 0))),
        )

    def repeats(self, other: "Candidate") -> bool:
        """Images in a folder have no true times, so only their look counts."""
        in_one_video = self.source == other.source and self.file is None
        near = in_one_video and abs(self.time - other.time) < NEAR_SECONDS
        return near or look_alike(self.signature, other.signature)


def hardest(candidates: Iterable[Candidate], count: int) -> list[Candidate]:
    kept: list[Candidate] = []
    for candidate in sorted(candidates, key=lambda candidate: -candidate.score):
        if len(kept) < count and not any(map(candidate.repeats, kept)):
            kept.append(candidate)
    return kept
