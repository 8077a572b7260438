"""One source into one folder of results."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from time import perf_counter
from typing import TYPE_CHECKING

from ...cpp_ops.device import DeviceError
from ..bundle import SEGMENT
from ..camera import Camera
from ..compute.hot_path import Sink, deliver
from ..compute.overlay import OverlayLayout
from ..console import log, progress
from ..errors import AdventrtError, reason
from ..files import StrPath, claimed
from ..frames import Frame
from ..media.codecs import SOFTWARE, Codecs
from ..media.sources import Source, open_any
from ..monitor.alarm import ShiftAlarm
from ..predictor import Predictor
from ..result_files import CONTENTS
from .banner import Banner
from .earlier_results import check_replaceable, make_room
from .encoding import Encoded, Plan
from .events import EventLog
from .options import Options
from .segments import Segments
from .sinks import kinds_in
from .summary_file import RunningSummary, Summary

if TYPE_CHECKING:
    from rich.progress import Progress


@dataclass(frozen=True)
class Job:
    name: StrPath
    """As it is opened, so it may hold a password."""
    summary: Summary
    camera: Camera | None = None

    def fail(self, error: Exception) -> None:
        summary = self.summary
        if isinstance(error, AdventrtError | DeviceError):
            summary.outcome.error = str(error)
        else:
            source = summary.provenance.source
            summary.outcome.error = f"{source} into {summary.folder}: {reason(error)}"


@dataclass(frozen=True)
class Recorder:
    """What all the sources of one run share."""

    predictor: Predictor
    options: Options
    codecs: Codecs = SOFTWARE
    stop: Callable[[], bool] | None = None
    display: "Progress | None" = None

    def record(self, job: Job, viewers: Sequence[Sink[Encoded]] = ()) -> None:
        """Replace the results in the job's folder. Its summary stays true even if this raises.

        `viewers` get each frame once its files have it, and are left open.
        """
        started, summary, options = perf_counter(), job.summary, self.options
        with ExitStack() as owner:
            if options.batch:  # another run may have been given this subfolder since it was chosen
                owner.enter_context(claimed(summary.folder))
                check_replaceable(summary, options)
            source = open_any(job.name, self.codecs, options.patience, self.stop)
            owner.callback(source.close)
            frames = islice(source.frames(keep_yuv=True), options.max_frames)
            if (first := next(frames, None)) is None:
                return
            total = min(filter(None, (source.expected_frames, options.max_frames)), default=None)
            plan = self._plan(summary, source, first, total)
            results = self.predictor.process_all(
                chain([first], frames),
                plan.encode,
                plan.layout,
                maps=bool(plan.pngs),
                source=source,
                camera=job.camera,
            )
            make_room(summary)
            owner.enter_context(self._summarised(summary, source, started))
            advance = owner.enter_context(progress(summary.folder.name, total, 0, self.display))
            with _opened_sinks(plan, advance) as sinks, closing(results):
                deliver(results, [*sinks, *viewers], self.stop)
            summary.outcome.complete = not (self.stop and self.stop())
        if invalid := summary.outcome.invalid_frames:
            name = summary.provenance.source
            log.warning(f"{name}: a network's output was not finite on {invalid} frames")

    def _plan(self, summary: Summary, source: Source, first: Frame, total: int | None) -> Plan:
        bundle, kinds = self.predictor.bundle, kinds_in(self.options.save)
        has_maps = SEGMENT in self.predictor.bundles
        draws = self.options.show or any(kind.draws for kind in kinds)
        return Plan(
            predictor=self.predictor,
            options=self.options,
            summary=summary,
            alarm=ShiftAlarm(bundle.baseline) if has_maps and bundle.baseline else None,
            pngs={png for kind in kinds for png in kind.pngs if has_maps},
            layout=OverlayLayout.of(bundle, first) if draws else None,
            rate=source.rate,
            encoder=self.codecs.encoder,
            is_one_image=first.file is not None and total == 1,
        )

    @contextmanager
    def _summarised(self, summary: Summary, source: Source, started: float) -> Iterator[None]:
        outcome, predictor = summary.outcome, self.predictor
        outcome.device, outcome.backend = predictor.device, predictor.backend
        outcome.precision = predictor.precision
        try:
            yield
        finally:
            outcome.seconds = perf_counter() - started
            outcome.fps, outcome.damage = outcome.frames / outcome.seconds, source.damage
            outcome.files = [name for name in CONTENTS if (summary.folder / name).exists()]
            summary.save()


@contextmanager
def _opened_sinks(plan: Plan, advance: Callable[[], None]) -> Iterator[list[Sink[Encoded]]]:
    """In the order in which they must see a frame."""
    summary = plan.summary
    with ExitStack() as owner:

        def opened(sink: Sink[Encoded]) -> Sink[Encoded]:
            return owner.enter_context(closing(sink))

        running_summary = opened(RunningSummary(summary))  # first: it shows whose the folder is
        sinks = [opened(EventLog(summary, plan.alarm)), Banner()] if plan.alarm else []
        sinks.append(opened(Segments(summary.folder, plan)))
        for kind in kinds_in(plan.options.save):
            if not kind.by_segment:
                sinks.append(opened(kind.load()(summary.folder, plan)))
        yield [*sinks, _Counter(plan, advance), running_summary]


@dataclass(frozen=True)
class _Counter:
    """The sink that counts, for the summary and the progress bar."""

    plan: Plan
    advance: Callable[[], None]

    def write(self, encoded: Encoded) -> None:
        result, outcome = encoded.result, self.plan.summary.outcome
        outcome.frames += 1
        if result.invalid_share or (self.plan.predictor.detector and result.boxes is None):
            outcome.invalid_frames = (outcome.invalid_frames or 0) + 1
        if result.latency is not None:
            outcome.dropped = (outcome.dropped or 0) + result.dropped
            outcome.gaps = (outcome.gaps or 0) + bool(result.gap)
            outcome.gap_seconds = (outcome.gap_seconds or 0) + result.gap
        self.advance()

    def close(self) -> None:
        """It holds nothing."""
