"""Choosing the hardest frames, without near-duplicates."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from .statistics import look_alike

NEAR_SECONDS = 1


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
        return near or (bool(self.signature) and look_alike(self.signature, other.signature))


def hardest(candidates: Iterable[Candidate], count: int) -> list[Candidate]:
    kept: list[Candidate] = []
    for candidate in sorted(candidates, key=lambda candidate: -candidate.score):
        if len(kept) < count and not any(map(candidate.repeats, kept)):
            kept.append(candidate)
    return kept
