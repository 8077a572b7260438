"""A run's data, opened and checked: labelled sets and target footage, each with its camera."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..runtime.bundle import DETECT
from ..runtime.camera import Camera, cameras_for
from ..runtime.console import log
from ..runtime.errors import AdventrtError
from ..runtime.files import StrPath, atomic
from ..runtime.media.addresses import absolute_name, aliases_of, check_not_live, path_and_part
from ..runtime.media.sources import sources_in
from .config import DataSettings, TrainConfig
from .data import open_data
from .data.checking import count_labels
from .data.labelled import BoxSet, MaskSet
from .data.streets import write_streets

_MOST_STREETS, _MOST_SCORED_STREETS = 200, 40


@dataclass(frozen=True)
class Inputs:
    source: MaskSet | BoxSet | None
    label_counts: NDArray[np.int64]
    """The source's pixels or boxes, by frame and class."""
    val: MaskSet | BoxSet | None
    target: list[tuple[StrPath, Camera | None]]

    def in_classes(self, classes: Sequence[str]) -> "Inputs":
        """`classes` are the source's, and then any others."""
        if self.val:
            self.val.ids_in(classes)
        if self.source is None:
            return self
        added = len(classes) - len(self.source.classes)
        counts = np.pad(self.label_counts, ((0, 0), (0, added)))
        return replace(self, source=self.source.in_classes(classes), label_counts=counts)


def open_inputs(data: DataSettings, task: str) -> Inputs:
    if data.topic and not data.target:
        raise AdventrtError("--topic chooses among the topics of a bag in --target; add one")
    target = sources_in(data.target, data.topic)
    scored = [data.val] if data.val else []
    cameras = _cameras(data, [*target, *scored])
    source, counts = None, np.zeros((0, 0), np.int64)
    if data.source:
        source = open_data(task, data.source, "train", cameras=cameras[: len(data.source)])
        counts = count_labels(source)
    val = open_data(task, data.val, "val", cameras=cameras[-1:]) if data.val else None
    if val:
        count_labels(val)
    return Inputs(source, counts, val, list(zip(target, cameras[len(data.source) :], strict=False)))


def _split(profile: str) -> tuple[str, str]:
    """`--camera`'s SOURCE, which may be empty, and its FILE."""
    name, _, file = ("", "", profile) if Path(profile).is_file() else profile.rpartition("=")
    return name, file


def _cameras(data: DataSettings, others: Sequence[StrPath]) -> list[Camera | None]:
    """For the labelled sources, and then for `others`.

    The source is usually from another camera than the target, so a profile with no SOURCE serves it
    only when there is no target.
    """

    def aliases(name: StrPath) -> list[str]:
        folders = [x for x in data.target if path_and_part(name)[0].is_relative_to(x)]
        return [alias for whole in (name, *folders) for alias in aliases_of(whole)]

    names = [*map(aliases_of, data.source), *map(aliases, others)]
    cameras = cameras_for(data.camera, names)
    if data.target:
        named = [profile for profile in data.camera if _split(profile)[0]]
        cameras[: len(data.source)] = cameras_for(named, names)[: len(data.source)]
    return cameras


def absolute(name: str) -> str:
    check_not_live(name)
    return name and str(absolute_name(name))


def with_absolute_paths(data: DataSettings) -> DataSettings:
    """So that the run resumes from any folder."""
    source, target = tuple(map(absolute, data.source)), tuple(map(absolute, data.target))
    given = [*source, *target, absolute(data.val)]

    def profile(text: str) -> str:
        name, file = _split(text)
        if not name:
            return absolute(file)
        path = path_and_part(absolute(name))[0]
        is_inside = path.exists() and any(map(path.is_relative_to, filter(None, given)))
        is_path = is_inside or absolute(name) in given
        return f"{absolute(name) if is_path else name}={absolute(file)}"

    camera = tuple(map(profile, data.camera))
    return replace(data, source=source, target=target, val=given[-1], camera=camera)


def generated_streets(config: TrainConfig, folder: Path) -> DataSettings:
    """Clear streets as the source, and foggy ones as the target and for the score."""
    log.info("No --source given: using generated street scenes, clear to fog")
    if not folder.exists():
        count = min(config.schedule.steps * config.views.batch, _MOST_STREETS)
        write = partial(write_streets, size=config.size, boxes=config.task == DETECT)
        with atomic(folder) as scratch:
            write(scratch / "clear", count, fog=False, seed=0)
            write(scratch / "fog", count, fog=True, seed=1)
            write(scratch / "val", min(count, _MOST_SCORED_STREETS), fog=True, seed=2)
    clear, fog, val = (str(folder / name) for name in ("clear", "fog", "val"))
    return replace(config.data, source=(clear,), target=(fog,), val=val)
