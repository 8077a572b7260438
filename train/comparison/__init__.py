"""`compare`: whether a new model is better than an old one, how surely, and where."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...runtime.bundle import DETECT
from ...runtime.camera import Camera
from ...runtime.console import log, progress
from ...runtime.errors import AdventrtError
from ...runtime.files import (
    StrPath,
    check_output,
    claimed,
    clear_output,
    new_folder,
    scratch_beside,
    write_json,
)
from ...runtime.interrupts import terminate_as_interrupt
from ...runtime.media.sources import sources_in
from ...runtime.results.output_folders import OUTPUTS
from ...runtime.workers import mapped
from ..data import Names, open_data
from ..data.labelled import BoxSet, MaskSet
from ..evaluation import READERS, SharedModel, in_classes, open_model, scene_of
from ..unlabelled import open_frames
from .intervals import groups_of, verdict
from .on_footage import disagreements
from .pairs import Detectors, Pair, Segmenters

FORMAT = 1
REPORT, PICTURES = CONTENTS = "compare.json", "pictures"
_PICTURES_EACH_WAY = 4


def compare(
    old: StrPath,
    new: StrPath,
    *,
    data: Names,
    only: str = "*",
    frames: Names | None = None,
    topic: str | tuple[str, ...] = (),
    camera: StrPath | Camera | None = None,
    out: StrPath | None = None,
    device: str = "auto",
    overwrite: bool = False,
) -> dict[str, Any]:
    """Score two segmenters, or two detectors, on the same frames, and judge the change.

        report = compare("bundles/released", "runs/candidate", data="val")
        report["miou_change"], report["interval"], report["verdict"]

    old, new: each a run, a published `.pth`, a bundle or `starter`. Classes are matched by name.
    data: a labelled set, or several, merged by class name.
    only: a glob for the labelled images to take.
    frames: unlabelled footage, in which to find where the two disagree.
    topic: the image topics to read, if that is a ROS bag; every one by default.
    camera: a TOML file with the camera's `mask` and `crop`, for both `data` and `frames`.
    out: the folder for the report and its pictures; by default a new one under outputs/.
    device: auto, cpu, cuda or cuda:N.
    overwrite: replace an earlier comparison in `out`.

    The report's `failed` is true if its `verdict` is "worse".
    """
    if topic and not frames:
        raise AdventrtError("--topic chooses among a bag's topics; give the bag with --frames")
    sources = sources_in(frames, topic) if frames else []
    for source in sources:  # before the minutes that scoring may take
        open_frames(source).close()
    profile = None if camera is None else Camera.open(camera)
    with terminate_as_interrupt(), ExitStack() as owner:
        folder = owner.enter_context(claimed(Path(out)) if out else new_folder(OUTPUTS, "compare"))
        check_output(folder, CONTENTS, overwrite=overwrite)
        models = [SharedModel(open_model(name, None, device, owner)) for name in (old, new)]
        task = models[0].interface.task
        if task != models[1].interface.task:
            raise AdventrtError(
                f"one of {old} and {new} is a detector and one a segmenter; give two of a kind"
            )
        pair: Pair[Any] = Detectors(*models) if task == DETECT else Segmenters(*models)
        labelled = open_data(task, data, "val", only).with_camera(profile)
        labelled = in_classes(labelled, pair.classes)

        pictures: dict[str, bytes] = {}
        gains = _tally(pair, labelled)
        report = {"old": str(old), "new": str(new), **_judged(pair, labelled)}
        report["changed_frames"] = _changed_frames(pair, labelled, gains, pictures)
        if sources:
            report["footage"] = disagreements(pair, sources, profile, pictures)
        _write(folder, report, pictures)
    return report | {"out": str(folder)}


def _tally(pair: Pair[Any], data: MaskSet | BoxSet) -> list[float]:
    """How much better the new model does on each frame."""

    def answer(index: int) -> tuple[Any, list[Any]]:
        rgb, truth = data.read(index)
        return truth, pair.answers(rgb, scene_of(data, index), truth)

    gains = []
    with progress("Comparing", len(data)) as advance:
        for index, (truth, answers) in enumerate(mapped(answer, range(len(data)), READERS)):
            gains.append(pair.tally(truth, answers, data.lacking(index)))
            advance()
    return gains


def _mean_of_scored(by_class: NDArray[np.float64]) -> NDArray[np.float64]:
    """Over the last axis; NaN where no class has a score."""
    scored = np.isfinite(by_class).sum(-1)
    return np.where(scored, np.nansum(by_class, -1) / np.maximum(scored, 1), np.nan)


def _judged(pair: Pair[Any], data: MaskSet | BoxSet) -> dict[str, Any]:
    groups = groups_of(data.images)
    scores = pair.scores_without([[], *groups.frames])
    old_means, new_means = _mean_of_scored(scores)
    change, *without_each = new_means - old_means
    if np.isnan(change):
        raise AdventrtError(
            f"{data.name} has no label of these models' classes to score them on; check it"
        )
    found = groups.interval(float(change), np.array(without_each))
    if found is None:
        log.warning(f"{data.name} has too few labelled frames to say how sure the change is")

    def by_class(values: NDArray[np.float64]) -> dict[str, float | None]:
        pairs = zip(pair.classes, values.tolist(), strict=True)
        return {name: None if np.isnan(value) else value for name, value in pairs}

    old, new = scores[:, 0]
    return {
        "frames": len(data),
        "drives": groups.drives,
        "resampled": "drives" if groups.are_drives else "runs",
        f"old_{pair.mean_name}": float(old_means[0]),
        f"new_{pair.mean_name}": float(new_means[0]),
        f"{pair.mean_name}_change": float(change),
        "interval": list(found) if found else None,
        "verdict": verdict(found),
        "failed": verdict(found) == "worse",
        f"old_{pair.score_name}": by_class(old),
        f"new_{pair.score_name}": by_class(new),
        f"{pair.score_name}_change": by_class(new - old),
    }


def _changed_frames(
    pair: Pair[Any], data: MaskSet | BoxSet, gains: list[float], pictures: dict[str, bytes]
) -> list[dict[str, Any]]:
    """Those that lost the most, and then those that gained the most. It adds their `pictures`."""
    rising = np.argsort(gains, kind="stable").tolist()
    chosen = {
        "worse": [index for index in rising[:_PICTURES_EACH_WAY] if gains[index] < 0],
        "better": [index for index in rising[::-1][:_PICTURES_EACH_WAY] if gains[index] > 0],
    }
    by_name = {
        f"{way}-{rank}.jpg": index
        for way, indices in chosen.items()
        for rank, index in enumerate(indices, 1)
    }

    def draw(index: int) -> bytes:
        rgb, truth = data.read(index)
        return pair.picture(rgb, pair.answers(rgb, scene_of(data, index), truth), truth)

    pictures.update(zip(by_name, mapped(draw, by_name.values(), READERS), strict=True))
    return [
        {"image": str(data.images[index]), "gain": gains[index], "picture": name}
        for name, index in by_name.items()
    ]


def _write(folder: Path, report: dict[str, Any], pictures: dict[str, bytes]) -> None:
    """An earlier comparison stays whole until the new pictures are all written."""
    with scratch_beside(folder / PICTURES) as scratch:
        scratch.mkdir()
        for name, content in pictures.items():
            (scratch / name).write_bytes(content)
        clear_output(folder, (PICTURES,))
        write_json(folder / REPORT, report, FORMAT)
        scratch.replace(folder / PICTURES)
