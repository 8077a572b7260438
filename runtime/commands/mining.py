"""`mine`: the most useful frames of many drives, with draft masks, as a set to label."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any

from ..bundle import ONNX, Bundle
from ..camera import Camera
from ..compute.hot_path import Sink
from ..console import log, progress
from ..errors import AdventrtError, reason
from ..files import DAMAGED_JSON, StrPath, claimed, new_folder, scratch_beside
from ..interrupts import terminate_as_interrupt
from ..media.addresses import path_and_part, short_name
from ..media.sources import frames_at, is_unchanged
from ..monitor.choosing import most_useful
from ..monitor.ranking import NEAR_SECONDS, Candidate
from ..predictor import Predictor
from ..result_files import SUMMARY
from ..results.cvat import CvatArchive
from ..results.frame_lines import line_files, read_lines
from ..results.mined_set import CVAT_ARCHIVE, Draft, TrainingFolder, check_replaceable, publish
from ..results.summary_file import Summary
from ..workers import mapped

FORMATS: dict[str, Callable[[Path, Bundle], Sink[Draft]]] = {
    "folder": TrainingFolder,
    "cvat": CvatArchive,
}
_BLANK_DETAIL = 1.5


@dataclass(eq=False)
class _Drive:
    """One source's results, whose frames can be read again."""

    summary: Summary
    source: str
    camera: Camera | None
    chosen: dict[str, Candidate] = field(default_factory=dict)
    """By the name that each gets in the set."""


def mine(
    *results: StrPath,
    top: int = 100,
    format: str = "folder",
    out: StrPath | None = None,
    device: str = "auto",
    overwrite: bool = False,
) -> dict[str, Any]:
    """Write the frames of `infer`'s results that teach most, with draft labels to correct.

        report = mine("results", top=200, format="cvat", out="to-label")
        report["archive"], len(report["frames"])

    top: how many frames. They are spread over classes and scenes, and no two are alike.
    format: `folder`, which `train` reads, or `cvat`, an archive that CVAT imports.
    out: the folder. By default a new one, mined/.
    device: auto, cpu, cuda or cuda:N.
    overwrite: replace an earlier set, unless someone has changed or added to it.
    """
    if not results or top < 1:
        raise AdventrtError("give at least one folder of results, and a --top of at least 1")
    if not (open_sink := FORMATS.get(format.lower())):
        raise AdventrtError(f"unknown --format {format!r}; choose from {', '.join(FORMATS)}")
    with terminate_as_interrupt(), ExitStack() as owner:
        folder = Path(out) if out else owner.enter_context(new_folder(Path(), "mined"))
        owner.enter_context(claimed(folder))
        check_replaceable(folder, overwrite=overwrite)
        drives = _drives(results, folder)
        listed = _choose(drives, top)
        predictors = _predictors([drive for drive in drives if drive.chosen], device, owner)
        first = next(iter(predictors.values()))
        log.info(f"Model: {first}")
        scratch = owner.enter_context(scratch_beside(folder / "set"))
        scratch.mkdir()
        with closing(open_sink(scratch, first.bundle)) as sink:
            _write_drafts(predictors, sink)
        note = f"Drafts, model-labelled by {first.bundle}; correct them before training"
        publish(scratch, folder, {"labels": note, "frames": listed}, overwrite=overwrite)
    report = {"out": str(folder), "drives": len(drives), "frames": listed}
    if open_sink is CvatArchive:
        report["archive"] = str(folder / CVAT_ARCHIVE)
    return report


def _drive(summary: Summary) -> _Drive:
    """Raises why it cannot be mined."""
    made_from = summary.provenance
    if made_from.model_sha256 == made_from.detector_sha256:
        raise AdventrtError("a detector alone gives no masks")
    if not (source := made_from.source_path):
        raise AdventrtError("a live source's frames were not kept")
    if not is_unchanged(source, made_from.source_stamp):
        raise AdventrtError(f"{source} has moved or changed; run `infer` again")
    camera = Camera.open(made_from.camera) if made_from.camera else None
    if camera and camera.sha256 != made_from.camera_sha256:
        raise AdventrtError(f"{camera.path} has changed; run `infer` again")
    return _Drive(summary, source, camera)


def _drives(names: Sequence[StrPath], out: Path) -> list[_Drive]:
    folders: dict[Path, Path] = {}
    for name in names:
        found = [x.parent for x in sorted(Path(name).rglob(SUMMARY)) if line_files(x.parent)]
        if not found:
            raise AdventrtError(f"{name} holds no results; give a folder that `infer` wrote")
        folders |= {folder.resolve(): folder for folder in found}
    drives = []
    for summary in map(Summary.read, folders.values()):
        try:
            drives.append(_drive(summary))
        except AdventrtError as error:
            log.warning(f"Left out {summary.folder}: {error}")
    if not drives:
        raise AdventrtError("none of these results can be mined; run `infer` on files")
    if len({tuple(drive.summary.provenance.classes) for drive in drives}) > 1:
        raise AdventrtError("these results have different classes; mine one model's at a time")
    if any(path_and_part(x.source)[0].resolve().is_relative_to(out.resolve()) for x in drives):
        raise AdventrtError(f"{out} holds frames that are being mined; choose another --out")
    return drives


def _useful_frames(folder: Path) -> Iterator[Candidate]:
    """A blank or broken frame has nothing to label."""
    for path in line_files(folder):
        try:
            for line in read_lines(path):
                if line["detail"] > _BLANK_DETAIL and "invalid_share" not in line:
                    yield Candidate.of(line, str(folder))
        except DAMAGED_JSON as error:
            raise AdventrtError(
                f"{path} is damaged ({reason(error)}); run `infer` again"
            ) from error


def _candidates(folder: Path) -> Iterator[Candidate]:
    """The hardest frame of each second."""
    for _, near in groupby(_useful_frames(folder), lambda x: x.file or x.time // NEAR_SECONDS):
        yield max(near, key=lambda frame: frame.score)


def _choose(drives: Sequence[_Drive], top: int) -> list[dict[str, Any]]:
    """Fill in each drive's `chosen`, and list them all as `mined.json` does, the best first."""
    by_folder = {str(drive.summary.folder): drive for drive in drives}
    chosen = most_useful([x for drive in drives for x in _candidates(drive.summary.folder)], top)
    if not chosen:
        raise AdventrtError("every frame of these results is blank; there is nothing to label")
    if len(chosen) < top:
        log.info(
            f"Found {len(chosen)} of the {top} asked for: the other frames are blank, look like a "
            f"chosen one, or are within {NEAR_SECONDS} s of one"
        )
    listed = []
    for rank, frame in enumerate(chosen, 1):
        drive = by_folder[frame.source]
        short = "".join(filter(str.isprintable, short_name(drive.source)))[:80]
        name = f"{rank:04d}-{short}-{frame.index:06d}.png"
        drive.chosen[name] = frame
        entry = {"source": drive.source, "name": name, "index": frame.index, "time": frame.time}
        if frame.file is not None:
            entry["file"] = frame.file
        listed.append(entry | {"mean_entropy": frame.score})
    return listed


def _predictors(drives: Sequence[_Drive], device: str, owner: ExitStack) -> dict[_Drive, Predictor]:
    """One for each model and camera. Each has one thread, as the drives run side by side."""
    opened: dict[tuple[str, str | None], Predictor] = {}
    predictors = {}
    for drive in drives:
        made_from = drive.summary.provenance
        model = made_from.model_path
        if (key := (model, made_from.camera_sha256)) not in opened:
            predictor = Predictor(model, camera=drive.camera, device=device, threads=1)
            opened[key] = owner.enter_context(predictor)
        if opened[key].bundle.sha256[ONNX] != made_from.model_sha256:
            raise AdventrtError(f"{model} has changed since these results; run `infer` again")
        predictors[drive] = opened[key]
    return predictors


def _drafts(drive: _Drive, predictor: Predictor) -> Iterator[Draft]:
    names = {frame.index: name for name, frame in drive.chosen.items()}
    wanted = {frame.index: frame.file for frame in drive.chosen.values()}
    outcome = drive.summary.outcome
    for frame in frames_at(drive.source, wanted, None if outcome.damage else outcome.frames):
        rgb = frame.rgb(1)
        yield Draft(names.pop(frame.index), rgb, predictor.predict(rgb).labels)
    if names:
        raise AdventrtError(f"{drive.source} has no frame {min(names)} now; run `infer` again")


def _write_drafts(predictors: dict[_Drive, Predictor], sink: Sink[Draft]) -> None:
    with progress("Writing frames", sum(len(drive.chosen) for drive in predictors)) as advance:

        def write(drive: _Drive) -> None:
            for draft in _drafts(drive, predictors[drive]):
                sink.write(draft)
                advance()

        list(mapped(write, predictors))
