"""`infer`: sources in, folders of results out, side by side on one loaded model."""

import json
import threading
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from importlib import import_module
from itertools import filterfalse
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Any, TextIO

from ..cpp_ops.device import DeviceError
from .addresses import StrPath, is_live, short_name, shown
from .boxes import MIN_SCORE
from .bundle import SEGMENT, newest_bundle
from .codecs import SOFTWARE, best_codecs
from .console import log, progress_display
from .errors import AdventrtError, reason
from .files import check_output, unused_path
from .interrupts import deferred_interrupts
from .outputs import BAG, CONTENTS, KINDS, MAPS, SEGMENTS, SUMMARY, Encoded
from .predictor import Predictor
from .recording import Recorder
from .sources import FRAMES, is_video

if TYPE_CHECKING:
    from .live_view import LiveView

OUTPUTS = Path("outputs")
_MOST_FILES_AT_ONCE = 8


def _kinds(save: str | Collection[str]) -> set[str]:
    names = save.split(",") if isinstance(save, str) else save
    kinds = {name.strip().lower() for name in names} - {"", "none"}
    if unknown := sorted(kinds - set(KINDS)):
        raise AdventrtError(
            f"unknown --save {unknown[0]!r}; choose from {', '.join(KINDS)}, or none"
        )
    return kinds


def _folders(sources: Sequence[StrPath], out: StrPath | None, overwrite: bool) -> list[Path]:
    """One folder a source, checked against earlier results and against the sources themselves."""
    names = list(map(short_name, sources))
    root = Path(out) if out else unused_path(OUTPUTS, names[0] if len(names) == 1 else "batch")
    folders = [root]
    if len(names) > 1:
        if (root / SUMMARY).exists():
            raise AdventrtError(f"{root} holds one source's results; choose another --out")
        taken: dict[str, Path] = {}
        for name in names:
            unique, copies = name, 1
            while unique.casefold() in taken:
                copies += 1
                unique = f"{name}-{copies}"
            taken[unique.casefold()] = root / unique
        folders = list(taken.values())
    for folder in folders:
        is_cut = any(folder.glob(f"{SEGMENTS}/*/{FRAMES}"))
        check_output(folder, (SEGMENTS, *CONTENTS) if is_cut else CONTENTS, overwrite=overwrite)
    replaced = {folder.resolve() / name for folder in folders for name in CONTENTS}
    for source in filterfalse(is_live, sources):
        path = Path(source).resolve()
        if replaced.intersection([path, *path.parents]):
            raise AdventrtError(f"{source} would be overwritten; choose another --out")
    return folders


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
    folders: Sequence[Path],
    lines: _Lines | None,
    view: "LiveView | None",
) -> list[dict[str, Any]]:
    summaries = list(map(recorder.summary_of, sources, folders))

    def run(number: int) -> None:
        summary = summaries[number]

        def watch(encoded: Encoded) -> None:
            if lines:
                lines.write({"source": summary["source"], **encoded.record})
            if view:
                view.show(number, encoded)

        try:
            if not recorder.stop():
                recorder.record(sources[number], summary, watch)
        except Exception as error:  # whatever ends one source must leave the others running
            if len(sources) == 1 and not isinstance(error, OSError):
                raise
            own = isinstance(error, AdventrtError | DeviceError)
            summary["error"] = (
                str(error) if own else f"{summary['source']} into {summary['out']}: {reason(error)}"
            )
            if len(sources) == 1:
                raise AdventrtError(
                    f"{summary['error']}; {summary['frames']} frames were written"
                ) from error
            log.error(f"Failed: {summary['error']}")
        else:
            if view and len(sources) > 1:
                view.forget(number)

    if len(sources) == 1:
        run(0)
    else:
        _side_by_side(sources, run)
    return summaries


def infer(
    *sources: StrPath,
    model: StrPath | None = None,
    detector: StrPath | None = None,
    min_score: float = MIN_SCORE,
    out: StrPath | None = None,
    save: str | Collection[str] = "video",
    max_frames: int | None = None,
    segment: float | None = None,
    patience: float | None = None,
    jsonl: TextIO | None = None,
    show: bool = False,
    port: int | None = None,
    software_codecs: bool = False,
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
    folders = _folders(sources, out, overwrite)
    model = model or newest_bundle()
    with ExitStack() as owner:
        predictor = owner.enter_context(
            Predictor(
                model,
                detector=detector,
                min_score=min_score,
                device=device,
                backend=backend,
                threads=threads,
            )
        )
        if SEGMENT not in predictor.bundles and kinds.intersection(MAPS):
            raise AdventrtError(
                f"{model} is a detector, with no maps to --save; give it as --detector"
            )
        uses_video = "video" in kinds or any(map(is_video, sources))
        codecs = best_codecs() if uses_video and not software_codecs else SOFTWARE
        log.info(f"Model: {predictor}" + f" | {codecs}" * uses_video)
        view, lines = None, _Lines(jsonl) if jsonl else None
        if show:
            from .live_view import PORT, LiveView

            view = LiveView(list(map(shown, sources)), PORT if port is None else port)
            owner.callback(view.close)
            log.info(f"Live view: {view.address}")
        interrupted, started = owner.enter_context(deferred_interrupts()), perf_counter()

        def stop() -> bool:
            return interrupted() or bool(lines and lines.closed)

        recorder = Recorder(
            predictor=predictor,
            kinds=kinds,
            codecs=codecs,
            max_frames=max_frames,
            segment=segment,
            patience=patience,
            show=show,
            stop=stop,
            display=owner.enter_context(progress_display()),
        )
        summaries = _record_all(recorder, sources, folders, lines, view)
        frames, seconds = sum(summary["frames"] for summary in summaries), perf_counter() - started
    return {
        "model": str(predictor.bundle),
        "device": predictor.device,
        "backend": predictor.backend,
        "codecs": codecs._asdict(),
        "frames": frames,
        "fps": frames / seconds,
        "interrupted": stop(),
        "failed": [summary["source"] for summary in summaries if "error" in summary],
        "sources": summaries,
    }
