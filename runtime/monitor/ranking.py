"""Choosing frames: an even spread, or the hardest without near-duplicates."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .statistics import look_alike

NEAR_SECONDS = 1
Item = TypeVar("Item")


def evenly(items: Sequence[Item], most: int) -> list[Item]:
    return [items[round(i)] for i in np.linspace(0, len(items) - 1, min(most, len(items)))]


class Candidate(NamedTuple):
    score: float
    signature: int
    source: str
    record: dict[str, Any]
    """Its line in frames.jsonl."""

    @classmethod
    def of(cls, record: dict[str, Any], source: str) -> "Candidate":
        return cls(record["mean_entropy"], int(record.get("signature", "0"), 16), source, record)

    def repeats(self, other: "Candidate") -> bool:
        """Images in a folder have no true times, so only their look counts."""
        in_one_video = self.source == other.source and "file" not in self.record
        near = in_one_video and abs(self.record["time"] - other.record["time"]) < NEAR_SECONDS
        return near or look_alike(self.signature, other.signature)


def hardest(candidates: Iterable[Candidate], count: int) -> list[Candidate]:
    kept: list[Candidate] = []
    for candidate in sorted(candidates, key=lambda candidate: -candidate.score):
        if len(kept) < count and not any(map(candidate.repeats, kept)):
            kept.append(candidate)
    return kept
