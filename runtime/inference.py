"""`infer`: sources in, folders of results out, side by side on one loaded model."""

import json
import sys
import threading
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, nullcontext, redirect_stdout
from importlib import import_module
from pathlib import Path
from time import perf_counter
from typing import Any, TextIO

from .addresses import StrPath, is_live
from .boxes import MIN_SCORE
from .bundle import SEGMENT, newest_bundle
from .codecs import SOFTWARE, best_codecs
from .console import log, progress_display
from .errors import AdventrtError
from .interrupts import deferred_interrupts
from .output_folders import place
from .outputs import BAG, KINDS, MAPS, Encoded
from .predictor import Predictor, open_models
from .recording import Options, Recorder, failure_of
from .sources import is_video, videos_in
from .summary_file import new_summary

_MOST_FILES_AT_ONCE = 8


def _kinds(save: str | Collection[str]) -> set[str]:
    names = save.split(",") if isinstance(save, str) else save
    kinds = {name.strip().lower() for name in names} - {"", "none"}
    if unknown := sorted(kinds - set(KINDS)):
        raise AdventrtError(
            f"unknown --save {unknown[0]!r}; choose from {', '.join(KINDS)}, or none"
        )
    return kinds


class _Lines:
    """Every source's records on one stream. If its reader leaves, the run stops."""

    def __init__(self, stream: TextIO) -> None:
        self._stream, self._lock, self.closed = stream, threading.Lock(), False

    def write(self, record: dict[str, Any]) -> None:
        try:
            with self._lock:
                print(json.dumps(record), file=self._stream, flush=True)
        except BrokenPipeError:
            self.closed = True


def _side_by_side(sources: Sequence[StrPath], run: Callable[[int], None]) -> None:
    """Every live source at once, and a few files at a time."""
    with ThreadPoolExecutor(len(sources)) as live, ThreadPoolExecutor(_MOST_FILES_AT_ONCE) as files:
        pools = (live if is_live(source) else files for source in sources)
        for future in [pool.submit(run, number) for number, pool in enumerate(pools)]:
            future.result()


def _record_all(
    recorder: Recorder,
    sources: Sequence[StrPath],
    summaries: Sequence[dict[str, Any]],
    lines: _Lines | None,
    port: int | None,
    *,
    batch: bool,
) -> None:
    view = None
    if recorder.options.show:
        from .live_view import PORT, LiveView

        view = LiveView(
            [summary["source"] for summary in summaries], PORT if port is None else port
        )
        log.info(f"Live view: {view.address}")

    def run(number: int) -> None:
        summary = summaries[number]

        def watch(encoded: Encoded) -> None:
            if lines:
                lines.write({"source": summary["source"], **encoded.record})
            if view:
                view.show(number, encoded)

        try:
            if not (recorder.stop() or summary.get("skipped")):
                recorder.record(sources[number], summary, watch)
        except Exception as error:  # whatever ends one source must leave the others running
            summary["error"] = failure_of(error, summary)
            if batch:
                log.error(f"Failed: {summary['error']}")
            elif isinstance(error, OSError):
                written = f"{summary['frames']} frames were written"
                raise AdventrtError(f"{summary['error']}; {written}") from error
            else:
                raise
        else:
            if view:
                view.forget(number)

    with closing(view) if view else nullcontext():
        if batch:
            _side_by_side(sources, run)
        else:
            run(0)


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
    jobs = [new_summary(source, bundles, chosen) for source in sources]
    settings: dict[str, Any] = {"min_score": min_score, "unknown": unknown, "threads": threads}
    settings |= {"device": device, "backend": backend}
    report: dict[str, Any] = {"model": jobs[0]["model"]}
    lines = _Lines(jsonl) if jsonl else None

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
            _record_all(recorder, sources, summaries, lines, port, batch=batch)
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
