"""`summary.json`: what a folder of results was made from, and how far it got."""

import json
import os
from dataclasses import dataclass, field, fields
from pathlib import Path
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin

from ..errors import AdventrtError
from ..files import read_json, sync, write_durably, write_json
from ..result_files import SUMMARY
from .provenance import Provenance

FORMAT = 1
_COUNTS = ("frames", "invalid_frames", "events", "dropped", "gaps", "gap_seconds")
_COUNTS_WIDTH = 200
_NULLABLE = ("source_path", "source_stamp", "damage")
Fields = TypeVar("Fields", Provenance, "Outcome")


@dataclass(kw_only=True)
class Outcome:
    """How far one source has got. A field that does not apply to it stays None."""

    complete: bool = False
    frames: int = 0
    invalid_frames: int | None = None
    events: int | None = None
    dropped: int | None = None
    gaps: int | None = None
    gap_seconds: float | None = None
    first_segment: int | None = None
    """Of a live source that went on after a restart."""
    device: str | None = None
    backend: str | None = None
    precision: str | None = None
    seconds: float | None = None
    fps: float | None = None
    damage: str | None = None
    files: list[str] | None = None
    error: str | None = None
    skipped: bool | None = None
    """True if an earlier run finished it."""


@dataclass
class Summary:
    provenance: Provenance
    folder: Path
    outcome: Outcome = field(default_factory=Outcome)

    def content(self) -> dict[str, Any]:
        """As the file and `infer`'s report have it."""
        content = vars(self.provenance) | {"out": str(self.folder)} | vars(self.outcome)
        return {key: x for key, x in content.items() if x is not None or key in _NULLABLE}

    def save(self) -> None:
        write_json(self.folder / SUMMARY, self.content(), FORMAT)
        sync(self.folder)

    @classmethod
    def read(cls, folder: Path) -> "Summary":
        content = read_json(folder / SUMMARY, FORMAT)
        try:
            return cls(_filled(Provenance, content), folder, _filled(Outcome, content))
        except TypeError as error:
            raise AdventrtError(
                f"{folder / SUMMARY} is damaged ({error}); run `infer` again"
            ) from error


def _is_a(value: object, kind: Any) -> bool:
    if isinstance(kind, UnionType):
        return any(_is_a(value, choice) for choice in get_args(kind))
    if get_origin(kind) is list:
        return isinstance(value, list) and all(_is_a(x, *get_args(kind)) for x in value)
    return isinstance(value, (int, float) if kind is float else get_origin(kind) or kind)


def _filled(kind: type[Fields], content: dict[str, Any]) -> Fields:
    found = [x for x in fields(kind) if x.name in content]
    if wrong := [x.name for x in found if not _is_a(content[x.name], x.type)]:
        raise TypeError(f"its {wrong[0]} is of the wrong kind")
    return kind(**{x.name: content[x.name] for x in found})


class RunningSummary:
    """The sink that keeps the file's counts true from frame to frame, and so after a kill.

    They have a line of fixed width at the top, which one small write replaces in place.
    """

    def __init__(self, summary: Summary) -> None:
        self._outcome, path = summary.outcome, summary.folder / SUMMARY
        others = {key: x for key, x in summary.content().items() if key not in _COUNTS}
        rest = json.dumps({"format": FORMAT, **others}, indent=2).removeprefix("{")
        write_durably(path, f"{self._first_line()}{rest}\n")
        self._handle = os.open(path, os.O_WRONLY)

    def _first_line(self) -> str:
        counts = {key: x for key in _COUNTS if (x := getattr(self._outcome, key)) is not None}
        return f"{json.dumps(counts)[:-1]},".ljust(_COUNTS_WIDTH)

    def write(self, item: object) -> None:
        os.pwrite(self._handle, self._first_line().encode(), 0)

    def close(self) -> None:
        os.close(self._handle)
