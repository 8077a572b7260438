"""`mine`: the hardest frames of many drives, with draft masks, as a set to label and train on."""

import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from functools import cache
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import cv2

from ..bundle import ONNX
from ..console import log, progress
from ..errors import AdventrtError, reason
from ..files import StrPath, check_output, clear_output, new_folder, scratch_beside, write_json
from ..frames import Frame
from ..media.addresses import short_name
from ..media.images import read_rgb
from ..media.pngs import labels_png
from ..monitor.ranking import NEAR_SECONDS, Candidate, hardest
from ..predictor import Predictor
from ..result_files import FRAMES, SEGMENTS, SUMMARY
from ..results.summary_file import Summary, read_summary, stamp_of
from ..workers import mapped

FORMAT = 1
MINED, DRAFTS = "mined.json", "labels"
CONTENTS = (MINED, "images", DRAFTS, "classes.txt")
_BLANK_DETAIL = 1.5


def _drives(names: Sequence[StrPath]) -> dict[Path, Summary]:
    """By folder: the results whose frames can be read again."""
    drives = {}
    for name in names:
        folders = [x.parent for x in sorted(Path(name).rglob(SUMMARY))]
        if not (
            folders := [x for x in folders if (x / FRAMES).exists() or (x / SEGMENTS).exists()]
        ):
            raise AdventrtError(f"{name} holds no results; give a folder that `infer` wrote")
        for folder in folders:
            summary = read_summary(folder)
            source = summary.get("source_path")
            if summary.get("model_sha256") == summary.get("detector_sha256"):
                log.warning(f"Left out {folder}: a detector alone gives no masks")
            elif not source:
                log.warning(f"Left out {folder}: a live source's frames were not kept")
            elif stamp_of(source) != summary["source_stamp"]:
                log.warning(f"Left out {folder}: {source} has moved or changed; run `infer` again")
            else:
                drives[folder.resolve()] = summary
    if not drives:
        raise AdventrtError(
            "none of these results can be mined; run `infer` on video or image files"
        )
    if len({tuple(summary["classes"]) for summary in drives.values()}) > 1:
        raise AdventrtError("these results have different classes; mine one model's at a time")
    return drives


def _records(folder: Path) -> Iterator[dict[str, Any]]:
    for path in (*folder.glob(FRAMES), *sorted(folder.glob(f"{SEGMENTS}/*/{FRAMES}"))):
        with path.open("rb") as lines:
            try:  # a power cut may have torn the last line
                yield from (json.loads(line) for line in lines if line.endswith(b"\n"))
            except ValueError as error:
                raise AdventrtError(
                    f"{path} is damaged ({reason(error)}); run `infer` again"
                ) from error


def _candidates(folder: Path) -> Iterator[Candidate]:
    """The hardest frame of each second. A blank or broken one has nothing to label."""

    def slot(record: dict[str, Any]) -> object:
        return record.get("file") or record["time"] // NEAR_SECONDS

    useful = (
        x for x in _records(folder) if x["detail"] > _BLANK_DETAIL and "invalid_share" not in x
    )
    for _, records in groupby(useful, slot):
        best = max(records, key=lambda record: record["mean_entropy"])
        yield Candidate.of(
            {k: v for k, v in best.items() if not isinstance(v, dict | list)}, str(folder)
        )


def _frames(drive: Summary, records: Sequence[dict[str, Any]]) -> Iterator[Frame]:
    source = Path(drive["source_path"])
    if "file" in records[0]:
        yield from (
            Frame(read_rgb(source / x["file"] if source.is_dir() else source), x["index"])
            for x in records
        )
        return
    wanted = {record["index"] for record in records}
    from ..media.video_reader import VideoReader

    if not drive.get("damage"):
        with closing(VideoReader(source)) as video:
            for frame in video.sought(wanted.copy(), drive["frames"]):
                wanted.discard(frame.index)
                yield frame
    if wanted:
        with closing(VideoReader(source)) as video:
            every = islice(video.frames(keep_yuv=True), max(wanted) + 1)
            yield from (frame for frame in every if frame.index in wanted)


def mine(
    *results: StrPath,
    top: int = 100,
    out: StrPath | None = None,
    device: str = "auto",
    overwrite: bool = False,
) -> dict[str, Any]:
    """Write the `top` frames by mean entropy, in the layout that `train` reads."""
    if not results or top < 1:
        raise AdventrtError("give at least one folder of results, and a --top of at least 1")
    if not out:
        with new_folder(Path(), "mined") as path:
            return mine(*results, top=top, out=path, device=device)
    path = Path(out)
    check_output(path, CONTENTS, overwrite=overwrite)
    drives = _drives(results)
    if any(
        Path(x["source_path"]).resolve().is_relative_to(path.resolve()) for x in drives.values()
    ):
        raise AdventrtError(f"{path} holds frames that are being mined; choose another --out")
    chosen = hardest((candidate for folder in drives for candidate in _candidates(folder)), top)
    if not chosen:
        raise AdventrtError("every frame of these results is blank; there is nothing to label")
    picked: dict[Path, list[dict[str, Any]]] = {}
    listed = []
    for rank, candidate in enumerate(chosen, 1):
        folder, record = Path(candidate.source), candidate.record
        source = drives[folder]["source_path"]
        record["name"] = f"{rank:04d}-{short_name(source)[:80]}-{record['index']:06d}.png"
        picked.setdefault(folder, []).append(record)
        listed.append(
            {"source": source}
            | {
                k: record[k]
                for k in ("name", "index", "time", "file", "mean_entropy")
                if k in record
            }
        )

    with ExitStack() as owner:

        @cache
        def predictor_of(model: str, digest: str) -> Predictor:
            predictor = owner.enter_context(Predictor(model, device=device, threads=1))
            if predictor.bundle.sha256[ONNX] != digest:
                raise AdventrtError(f"{model} has changed since these results; run `infer` again")
            return predictor

        models = {
            x: predictor_of(drives[x]["model_path"], drives[x]["model_sha256"]) for x in picked
        }
        first = next(iter(models.values()))
        log.info(f"Model: {first}")
        path.mkdir(parents=True, exist_ok=True)
        scratch = owner.enter_context(scratch_beside(path / "mined"))
        for part in ("images", DRAFTS):
            (scratch / part).mkdir(parents=True)
        advance = owner.enter_context(progress("Writing frames", len(chosen)))

        def write(folder: Path) -> None:
            names, predictor = {x["index"]: x["name"] for x in picked[folder]}, models[folder]
            for frame in _frames(drives[folder], picked[folder]):
                rgb, name = frame.rgb(1), names[frame.index]
                picture = cv2.imencode(".png", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR))[1]
                (scratch / "images" / name).write_bytes(picture.tobytes())
                draft = labels_png(predictor.predict(rgb).labels, predictor.bundle.colours)
                (scratch / DRAFTS / name).write_bytes(draft)
                advance()

        list(mapped(write, picked))
        (scratch / "classes.txt").write_text("\n".join(first.classes) + "\n", encoding="utf-8")
        note = f"Drafts, model-labelled by {first.bundle}; correct them before training"
        write_json(scratch / MINED, {"labels": note, "frames": listed}, FORMAT)
        clear_output(path, CONTENTS)
        for name in CONTENTS:
            shutil.move(scratch / name, path / name)
    return {"out": str(path), "drives": len(drives), "frames": listed}
