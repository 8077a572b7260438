"""Several sources at once on one loaded model, with their lines and their live view."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

from ..compute.hot_path import Sink
from ..console import log, progress_display, shows_bars
from ..errors import AdventrtError
from ..interrupts import deferred_interrupts
from ..media.addresses import is_live
from ..media.codecs import SOFTWARE, best_codecs
from ..media.sources import is_video
from ..results.encoding import Encoded
from ..results.line_stream import LineStream, StreamedLines
from ..results.options import ModelSettings, Options
from ..results.recording import Job, Recorder

_MOST_FILES_AT_ONCE = 8
Viewers = list[Sink[Encoded]]


@dataclass(frozen=True)
class Run:
    """What there is to tell of a whole run, beside each source's summary."""

    seconds: float
    interrupted: bool
    machine: dict[str, Any] = field(default_factory=dict)
    """The report's keys for what it ran on, if that was one machine."""


def record_here(jobs: Sequence[Job], settings: ModelSettings, options: Options) -> Run:
    """Fill in each job's summary."""
    with ExitStack() as owner:
        predictor = owner.enter_context(settings.open())
        uses_video = "video" in options.save or any(is_video(job.name) for job in jobs)
        codecs = best_codecs() if uses_video and not options.software_codecs else SOFTWARE
        log.info(f"Model: {predictor} | {codecs}" if uses_video else f"Model: {predictor}")
        interrupted, started = owner.enter_context(deferred_interrupts()), perf_counter()
        lines = LineStream(options.jsonl, interrupted) if options.jsonl else None

        def stop() -> bool:
            return interrupted() or (lines is not None and lines.has_ended)

        viewers = _viewers(jobs, lines, options, owner)
        display = owner.enter_context(progress_display()) if shows_bars() else None
        recorder = Recorder(predictor, options, codecs, stop, display)
        if options.batch:
            _record_batch(recorder, jobs, viewers)
        else:
            _record_alone(recorder, jobs[0], viewers[0])
        machine = {
            "device": predictor.device,
            "backend": predictor.backend,
            "precision": predictor.precision,
            "codecs": codecs._asdict(),
        }
        return Run(perf_counter() - started, stop(), machine)


def _viewers(
    jobs: Sequence[Job], lines: LineStream | None, options: Options, owner: ExitStack
) -> list[Viewers]:
    """For each job, the sinks that show its frames outside its folder."""
    names = [job.summary.provenance.source for job in jobs]
    viewers: list[Viewers] = [[StreamedLines(lines, name)] if lines else [] for name in names]
    if options.show:
        from ..results.live_view import PORT, LiveView, ViewedSource

        port = PORT if options.port is None else options.port
        view = owner.enter_context(closing(LiveView(names, port)))
        log.info(f"Live view: {view.address}")
        for number, sinks in enumerate(viewers):
            sinks.append(ViewedSource(view, number))
    return viewers


def _record_alone(recorder: Recorder, job: Job, viewers: Viewers) -> None:
    try:
        recorder.record(job, viewers)
    except OSError as error:
        job.fail(error)
        outcome = job.summary.outcome
        raise AdventrtError(f"{outcome.error}; {outcome.frames} frames were written") from error


def _record_among_others(recorder: Recorder, job: Job, viewers: Viewers) -> None:
    if recorder.stop and recorder.stop():
        return
    try:
        recorder.record(job, viewers)
    except Exception as error:  # whatever ends one source must leave the others running
        job.fail(error)
        log.error(f"Failed: {job.summary.outcome.error}")
    else:  # the live view keeps a failed source's last picture, marked as stale
        for viewer in viewers:
            viewer.close()


def _record_batch(recorder: Recorder, jobs: Sequence[Job], viewers: Sequence[Viewers]) -> None:
    """Every live source at once, and a few files at a time."""
    with (
        ThreadPoolExecutor(max(len(jobs), 1)) as live,
        ThreadPoolExecutor(_MOST_FILES_AT_ONCE) as files,
    ):
        futures = [
            (live if is_live(job.name) else files).submit(_record_among_others, recorder, job, own)
            for job, own in zip(jobs, viewers, strict=True)
        ]
        for future in futures:
            future.result()
