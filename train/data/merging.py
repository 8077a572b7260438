"""Several labelled sets as one."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...cpp_ops.arguments import MAX_CLASSES
from ...runtime.classes import BACKGROUND, class_key
from ...runtime.console import log
from ...runtime.errors import AdventrtError
from .labelled import AnySet, BoxSet, LabelledFrame


def merged(sets: Sequence[AnySet]) -> AnySet:
    """Classes are matched by name, in order of first appearance.

    An image that an earlier set labels with the same classes is taken from that set alone.
    """
    if len(sets) == 1:
        return sets[0]
    name = " + ".join(data.name for data in sets)
    names: dict[str, str] = {}
    for data in sets:
        for spelling in data.classes:
            names.setdefault(class_key(spelling), spelling)
    most = MAX_CLASSES - 1 if isinstance(sets[0], BoxSet) else MAX_CLASSES
    if len(names) > most:
        raise AdventrtError(f"{name} have {len(names)} classes together; keep at most {most}")

    frames: list[LabelledFrame[Any]] = []
    seen: set[tuple[Path, frozenset[str]]] = set()
    for origin, data in enumerate(sets):
        own = frozenset(map(class_key, data.classes))
        if lacking := [x for key, x in names.items() if key not in own and key != BACKGROUND]:
            log.info(f"{data.name} does not label {', '.join(lacking)}")
        keys = [(image.resolve(), own) for image in data.images]
        new = [frame for frame, key in zip(data.frames, keys, strict=True) if key not in seen]
        if len(new) < len(data):
            log.info(f"{len(data) - len(new)} frames of {data.name} were given before")
        frames += [replace(frame, origin=origin) for frame in new]
        seen.update(keys)
    return replace(sets[0], name=name, classes=tuple(names.values()), frames=frames)
