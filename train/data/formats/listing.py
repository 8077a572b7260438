"""What every layout is asked and what it answers, and the choice among a set's splits."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from ....runtime.console import log
from ....runtime.errors import AdventrtError
from ..legends import Legend
from ..shapes import Drawing

_TRAIN, _VAL = {"train", "training"}, {"val", "valid", "validation"}
_FILLERS = {"set", "data", "images", "image", "dev", "obj", "autosplit", "instances"}


@dataclass(frozen=True)
class Listing:
    """One split of a set."""

    description: str
    labels: Mapping[Path, Path | Drawing | None]
    """By image: the file of its labels, or its shapes, or None if nothing is drawn on it."""
    classes: Path | Legend | None = None
    """Their list, or its file. With none, the shapes name them."""
    drawn_on: str | None = None
    """`turning.UPRIGHT` or `STORED`, if that is known."""
    has_keypoints: bool = False


@dataclass(frozen=True)
class Request:
    name: str
    """As the user gave it, without its words."""
    root: Path
    """The set's folder, or the file that lists it."""
    task: str | None
    """None if only the images are wanted."""
    split: str
    words: Sequence[str]

    def pick(self, parts: Collection[str]) -> list[str]:
        """The parts that its words or its split stand for. An unsplit set's one part is ''."""
        if self.words:
            return [self._called(word, parts) for word in self.words]
        roles = {part: role_of(part) for part in sorted(parts)}
        if not any(roles.values()):
            return list(roles)
        fitting = [part for part, role in roles.items() if role == self.split]
        if not fitting and self.split == "train":
            fitting = [part for part, role in roles.items() if role is None]
        if fitting:
            return [part for part in fitting if part.lower() in _TRAIN | _VAL] or fitting
        first = next(part for part in roles if part)
        if len(roles) == 1 and self.split != "train":  # CVAT calls a whole task `train` for YOLO
            if roles[first] != "test":
                log.warning(f"{self.name} has no part but {first}, so that is what is scored")
            return [first]
        raise AdventrtError(  # never all of them, which would train on what is scored
            f"{self.name} has the parts {', '.join(filter(None, roles))}; "
            f"pick one, as in {self.name}@{first}"
        )

    def _called(self, word: str, parts: Collection[str]) -> str:
        found = [part for part in parts if part.lower().replace(" ", "") == word]
        found = found or [part for part in parts if role_of(part) == word]
        if len(found) != 1:
            choices = ", ".join(sorted(filter(None, parts)))
            cure = f"choose from {choices}" if choices else "it has no parts, so leave that out"
            raise AdventrtError(f"{self.name}: unknown part {word!r}; {cure}")
        return found[0]


class Layout(Protocol):
    def sign(self, task: str) -> str | None:
        """How it is known, for a person; None if it has no labels for that task."""

    def find(self, request: Request) -> Listing | None:
        """None if the set has another layout."""


def role_of(part: str) -> str | None:
    """`train`, `val`, `test` or `trainval`, for a name like val2017 or obj_test_data."""
    words = set(re.findall(r"[a-z]+", part.lower())) - _FILLERS
    if "trainval" in words or (words & _TRAIN and words & _VAL):
        return "trainval"
    if words & _TRAIN:
        return "train"
    if words & _VAL:
        return "val"
    return "test" if words in ({"test"}, {"testing"}) else None  # not a drive called test_track


def described(layout: str, picked: Sequence[str], parts: Collection[str]) -> str:
    others = sorted(part or "the files outside them" for part in parts if part not in picked)
    if not others:
        return layout
    return f"{layout}: {', '.join(x or 'the top folder' for x in picked)}, not {', '.join(others)}"


def subfolders(folder: Path) -> list[Path]:
    return sorted(x for x in folder.glob("*") if x.is_dir() and not x.name.startswith((".", "__")))


def visible(folder: Path, pattern: str) -> list[Path]:
    return sorted(path for path in folder.glob(pattern) if not path.name.startswith("."))
