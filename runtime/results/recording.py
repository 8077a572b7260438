"""One source into one folder of results."""

from collections.abc import Callable, Collection
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from time import perf_counter

from rich.progress import Progress

from ...cpp_ops.arguments import INVALID_LABEL
from ...cpp_ops.device import DeviceError
from ..compute.overlay import OverlayLayout
from ..console import log, progress
from ..errors import AdventrtError, reason
from ..files import StrPath, clear_output
from ..media.addresses import shown
from ..media.codecs import SOFTWARE, Codecs
from ..media.sources import open_any
from ..predictor import Predictor
from ..result_files import BAG, CONTENTS, MAPS, REPORT, SEGMENTS
from .events import EventLog
from .outputs import Encoded, OutputFolder, OutputPlan
from .summary_file import Summary, write_summary


@dataclass(frozen=True, kw_only=True)
class Options:
    """Those of `infer`'s that say what to write."""

    kinds: Collection[str]
    max_frames: int | None = None
    segment: float | None = None
    patience: float | None = None
    show: bool = False


def failure_of(error: Exception, summary: Summary) -> str:
    if isinstance(error, AdventrtError | DeviceError):
        return str(error)
    return f"{summary['source']} into {summary['out']}: {reason(error)}"


@dataclass(frozen=True)
class Recorder:
    """What all the sources of one run share."""

    predictor: Predictor
    options: Options
    codecs: Codecs = SOFTWARE
    stop: Callable[[], bool] = bool
    display: Progress | None = None

    def record(
        self, name: StrPath, summary: Summary, watch: Callable[[Encoded], object] = id
    ) -> None:
        """Replace the results in `summary["out"]`. The summary is kept true even if this raises."""
        started, path, options = perf_counter(), Path(summary["out"]), self.options
        bundle, kinds = self.predictor.bundle, options.kinds
        with ExitStack() as owner:
            source = open_any(name, self.codecs, options.patience, self.stop)
            owner.callback(source.close)
            frames = islice(source.frames(keep_yuv=True), options.max_frames)
            if (first := next(frames, None)) is None:
                return
            total = min(filter(None, (source.expected_frames, options.max_frames)), default=None)
            drawn = options.show or "video" in kinds or "report" in kinds
            layout = OverlayLayout.of(bundle, first) if drawn else None
            still = first.file is not None and total == 1
            plan = OutputPlan(
                self.predictor, kinds, layout, source.rate, self.codecs.encoder, still
            )
            clear_output(path, CONTENTS)
            write_summary(path, summary)
            output = _Segments(path, plan, options.segment)
            events = EventLog(path, bundle.baseline, summary["source"]) if bundle.baseline else None
            report = None
            if "report" in kinds:
                from .report import Report

                report = Report(bundle)

            @owner.callback
            def summarise() -> None:
                seconds = perf_counter() - started
                summary.update(
                    seconds=seconds, fps=summary["frames"] / seconds, damage=source.damage
                )
                summary["files"] = [name for name in CONTENTS if (path / name).exists()]
                write_summary(path, summary)

            maps = any(kind in kinds for kind in (*MAPS, BAG))
            results = self.predictor.process_all(
                chain([first], frames), plan.encode, layout, maps=maps, source=source
            )
            advance = owner.enter_context(progress(path.name, total, display=self.display))
            try:
                with closing(output), closing(results):
                    for encoded in results:
                        if events:
                            events.update(encoded.result, encoded.record)
                        output.write(encoded)
                        if report:
                            report.add(encoded)
                        self._count(encoded, summary)
                        watch(encoded)
                        advance()
                        if self.stop():
                            break
            finally:
                if events:
                    events.save()
                    summary["events"] = len(events.events())
                if report and summary["frames"]:
                    report.write(path / REPORT, summary, events.events() if events else None)
            summary["complete"] = not self.stop()
        if invalid := summary.get("invalid_frames"):
            log.warning(f"{shown(name)}: a network's output was not finite on {invalid} frames")

    def _count(self, encoded: Encoded, summary: Summary) -> None:
        result = encoded.result
        counts: dict[str, float] = {"frames": 1}
        if result.label_shares[INVALID_LABEL] or (self.predictor.detector and result.boxes is None):
            counts["invalid_frames"] = 1
        if result.latency is not None:
            counts |= {
                "dropped": result.dropped,
                "gaps": bool(result.gap),
                "gap_seconds": result.gap,
            }
        summary.update({key: summary.get(key, 0) + value for key, value in counts.items()})


class _Segments:
    """One folder; or, with a length, a numbered one for each stretch of that many seconds."""

    def __init__(self, path: Path, plan: OutputPlan, seconds: float | None) -> None:
        self._path, self._plan, self._seconds = path, plan, seconds
        self._folder = None if seconds else OutputFolder(path, plan)
        self._number = -1

    def write(self, encoded: Encoded) -> None:
        time = encoded.result.time
        if self._seconds and (number := int(time / self._seconds + 1e-6)) > self._number:
            self.close()
            self._number = number
            self._folder = OutputFolder(self._path / SEGMENTS / f"{number:06d}", self._plan, time)
        assert self._folder
        self._folder.write(encoded)

    def close(self) -> None:
        folder, self._folder = self._folder, None
        if folder:
            folder.close()
