"""`infer`: sources in, folders of results out, side by side on one loaded model."""

import sys
from collections.abc import Collection
from contextlib import ExitStack, redirect_stdout
from importlib import import_module
from pathlib import Path
from time import perf_counter
from typing import Any, TextIO

from ..bundle import SEGMENT, newest_bundle
from ..compute.boxes import MIN_SCORE
from ..console import log, progress_display
from ..errors import AdventrtError
from ..files import StrPath
from ..interrupts import deferred_interrupts
from ..media.addresses import is_live
from ..media.codecs import SOFTWARE, best_codecs
from ..media.sources import is_video, videos_in
from ..predictor import Predictor, open_models
from ..result_files import BAG, MAPS
from ..results.output_folders import place
from ..results.outputs import KINDS
from ..results.recording import Options, Recorder
from ..results.summary_file import new_summaries
from .side_by_side import Lines, record_all


def _kinds(save: str | Collection[str]) -> set[str]:
    names = save.split(",") if isinstance(save, str) else save
    kinds = {name.strip().lower() for name in names} - {"", "none"}
    if unknown := sorted(kinds - set(KINDS)):
        raise AdventrtError(
            f"unknown --save {unknown[0]!r}; choose from {', '.join(KINDS)}, or none"
        )
    return kinds


def infer(
    *sources: StrPath,
    model: StrPath | None = None,
    detector: StrPath | None = None,
    min_score: float = MIN_SCORE,
    unknown: bool = False,
    out: StrPath | None = None,
    save: str | Collection[str] = "video",
    max_frames: int | None = None,
    segment: float | None = None,
    patience: float | None = None,
    jsonl: TextIO | None = None,
    show: bool = False,
    port: int | None = None,
    software_codecs: bool = False,
    ray: str | None = None,
    overwrite: bool = False,
    device: str = "auto",
    backend: str = "auto",
    threads: int | None = None,
) -> dict[str, Any]:
    """Run a model over videos, images, folders of images or live sources, and write the results.

    Ctrl-C or SIGTERM ends it after the frames in hand, with `interrupted` set in the report. A lone
    source's failure is raised; of several, those that failed are listed in `failed`.
    """
    kinds = _kinds(save)
    if not sources:
        raise AdventrtError("give at least one source")
    for flag, value in (("max-frames", max_frames), ("segment", segment), ("patience", patience)):
        if value is not None and not value > 0:
            raise AdventrtError(f"--{flag} is {value}; it must be above 0")
    if BAG in kinds:
        import_module("rosbags")
    given, sources = sources, tuple(x for source in sources for x in videos_in(source) or [source])
    if ray is not None and (show or jsonl or any(map(is_live, sources))):
        raise AdventrtError("--ray works on files; leave out live sources, --show and --jsonl")
    bundles = open_models(model or newest_bundle(), detector, unknown=unknown)
    if SEGMENT not in bundles and kinds.intersection(MAPS):
        raise AdventrtError(f"{model} is a detector, with no maps to --save; give it as --detector")
    options = Options(
        kinds=kinds, max_frames=max_frames, segment=segment, patience=patience, show=show
    )
    chosen = {"save": sorted(kinds), "max_frames": max_frames, "segment": segment}
    chosen |= {"min_score": min_score, "unknown": unknown}
    batch = sources != given or len(sources) > 1
    jobs = new_summaries(sources, bundles, chosen)
    settings: dict[str, Any] = {"min_score": min_score, "unknown": unknown, "threads": threads}
    settings |= {"device": device, "backend": backend}
    report: dict[str, Any] = {"model": jobs[0]["model"]}
    lines = Lines(jsonl) if jsonl else None

    with ExitStack() as owner:
        summaries = place(jobs, out, owner, batch=batch, overwrite=overwrite)
        pending = [summary for summary in summaries if not summary.get("skipped")]
        if ray is None:
            first = next(iter(bundles.values())).path
            predictor = owner.enter_context(Predictor(first, detector=detector, **settings))
            uses_video = "video" in kinds or any(map(is_video, sources))
            codecs = best_codecs() if uses_video and not software_codecs else SOFTWARE
            log.info(f"Model: {predictor}" + f" | {codecs}" * uses_video)
            report |= {"device": predictor.device, "backend": predictor.backend}
            report["codecs"] = codecs._asdict()
        else:
            log.info(f"Model: {' + '.join(map(str, bundles.values()))}")
        interrupted, started = owner.enter_context(deferred_interrupts()), perf_counter()

        def stop() -> bool:
            return interrupted() or bool(lines and lines.closed)

        if ray is None:
            recorder = Recorder(
                predictor, options, codecs, stop, owner.enter_context(progress_display())
            )
            record_all(recorder, sources, summaries, lines, port, batch=batch)
        else:
            from .fleet import record_on_ray

            settings |= {
                "model": jobs[0]["model_path"],
                "detector": detector and Path(detector).absolute(),
            }
            owner.enter_context(redirect_stdout(sys.stderr))  # where Ray tells of a lost worker
            record_on_ray(ray, pending, settings, options, stop, software_codecs=software_codecs)
        frames, seconds = sum(summary["frames"] for summary in pending), perf_counter() - started
    return report | {
        "frames": frames,
        "fps": frames / seconds,
        "interrupted": stop(),
        "failed": [summary["source"] for summary in summaries if "error" in summary],
        "sources": summaries,
    }
