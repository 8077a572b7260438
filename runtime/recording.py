"""One source into one folder of results."""

from collections.abc import Callable, Collection
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from time import perf_counter
from typing import Any

from rich.progress import Progress

from ..cpp_ops.arguments import INVALID_LABEL
from .addresses import StrPath, shown
from .bundle import ONNX
from .codecs import SOFTWARE, Codecs
from .console import log, progress
from .files import clear_output, write_json
from .outputs import BAG, CONTENTS, MAPS, SEGMENTS, SUMMARY, Encoded, OutputFolder, OutputPlan
from .overlay import OverlayLayout
from .predictor import Predictor
from .sources import open_any

FORMAT = 1


@dataclass(frozen=True, kw_only=True)
class Recorder:
    """What all the sources of one run share. The fields are `infer`'s options."""

    predictor: Predictor
    kinds: Collection[str]
    codecs: Codecs = SOFTWARE
    max_frames: int | None = None
    segment: float | None = None
    patience: float | None = None
    show: bool = False
    stop: Callable[[], bool] = bool
    display: Progress | None = None

    def summary_of(self, name: StrPath, path: Path) -> dict[str, Any]:
        bundle, detector = self.predictor.bundle, self.predictor.detector
        summary: dict[str, Any] = {
            "source": shown(name),
            "out": str(path),
            "model": str(bundle),
            "model_sha256": bundle.sha256[ONNX],
            "classes": self.predictor.classes,
            "complete": False,
            "frames": 0,
        }
        if detector:
            summary |= {"detector": str(detector), "detector_sha256": detector.sha256[ONNX]}
        return summary

    def record(
        self, name: StrPath, summary: dict[str, Any], watch: Callable[[Encoded], object] = id
    ) -> None:
        """Replace the results in `summary["out"]`. The summary is kept true even if this raises."""
        started, path = perf_counter(), Path(summary["out"])
        with ExitStack() as owner:
            source = owner.enter_context(
                closing(open_any(name, self.codecs, self.patience, self.stop))
            )
            frames = islice(source.frames(keep_yuv=True), self.max_frames)
            if (first := next(frames, None)) is None:
                return
            total = min(filter(None, (source.expected_frames, self.max_frames)), default=None)
            drawn = self.show or "video" in self.kinds
            layout = OverlayLayout.of(self.predictor.bundle, first) if drawn else None
            still = first.file is not None and total == 1
            plan = OutputPlan(
                self.predictor, self.kinds, layout, source.rate, self.codecs.encoder, still
            )
            clear_output(path, CONTENTS)
            write_json(path / SUMMARY, summary, FORMAT)

            @owner.callback
            def summarise() -> None:
                seconds = perf_counter() - started
                summary.update(
                    seconds=seconds, fps=summary["frames"] / seconds, damage=source.damage
                )
                summary["files"] = [name for name in CONTENTS if (path / name).exists()]
                write_json(path / SUMMARY, summary, FORMAT)

            maps = any(kind in self.kinds for kind in (*MAPS, BAG))
            results = self.predictor.process_all(
                chain([first], frames), plan.encode, layout, maps=maps, source=source
            )
            advance = owner.enter_context(progress(path.name, total, display=self.display))
            with closing(_Segments(path, plan, self.segment)) as output, closing(results):
                for encoded in results:
                    output.write(encoded)
                    self._count(encoded, summary)
                    watch(encoded)
                    advance()
                    if self.stop():
                        break
            summary["complete"] = not self.stop()
        if invalid := summary.get("invalid_frames"):
            log.warning(f"{shown(name)}: a network's output was not finite on {invalid} frames")

    def _count(self, encoded: Encoded, summary: dict[str, Any]) -> None:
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
