"""What a user says of their model, which its file or its module does not."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import cast, get_args

from ...cpp_ops.arguments import MAX_CLASSES
from ...cpp_ops.plans import Filter
from ...runtime.classes import BACKGROUND, class_key, class_name
from ...runtime.console import log
from ...runtime.errors import AdventrtError
from ...runtime.files import StrPath
from ...train.data.labelled import IGNORE
from ...train.data.legends import read_legend
from ...train.normalisation import Stated


@dataclass(frozen=True, kw_only=True)
class Description:
    classes: StrPath | Sequence[str] | None = None
    mean: Stated = None
    std: Stated = None
    bgr: bool = False
    output: str | int | None = None
    resize: str | None = None

    def given(self) -> list[str]:
        """The options that were set."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return [f"--{name}" for name, x in values.items() if x is not None and x is not False]

    def class_names(self) -> tuple[str, ...]:
        """One name alone is the foreground of a one-channel head."""
        given = self.classes
        if given is None:
            raise AdventrtError(
                "this model does not name its classes; give them in the order of its "
                "channels, as --classes background,road, or as a file with one a line"
            )
        if not isinstance(given, str | os.PathLike):
            names = list(given)
        elif os.path.isfile(given):  # noqa: PTH113 - a long list is too long a name for Path
            names = _channel_names(Path(given))
        elif isinstance(given, str) and ("," in given or not Path(given).suffix):
            names = given.split(",")
        else:
            raise AdventrtError(f"--classes {given} does not exist; give a file, or A,B,...")
        try:
            names = [class_name(str(name)) for name in names]
        except ValueError as error:
            raise AdventrtError(f"--classes {given} has an empty name; name each one") from error
        if len(names) == 1:
            names.insert(0, BACKGROUND)
        if not 2 <= len(set(map(class_key, names))) == len(names) <= MAX_CLASSES:
            raise AdventrtError(
                f"--classes has {len(names)} names; give up to {MAX_CLASSES}, all different"
            )
        return tuple(names)

    def resize_filter(self) -> Filter:
        if self.resize is None:
            log.info("Frames get the bilinear filter; give --resize if it was trained with another")
            return "bilinear"
        if self.resize.lower() not in get_args(Filter):
            raise AdventrtError(f"unknown --resize {self.resize!r}; choose bilinear or bicubic")
        return cast(Filter, self.resize.lower())


def _channel_names(path: Path) -> list[str]:
    """By id, if the list has ids. What training ignores is a channel too, if it has such an id."""
    entries = read_legend(path).entries
    kept = [x for x in entries if not x.ignored or (x.code is not None and 0 <= x.code < IGNORE)]
    return [entry.name for entry in sorted(kept, key=lambda entry: entry.code or 0)]
