"""Several sources at once on one loaded model, with their lines and their live view."""

import json
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext
from typing import Any, TextIO

from ..console import log
from ..errors import AdventrtError
from ..files import StrPath
from ..media.addresses import is_live
from ..results.outputs import Encoded
from ..results.recording import Recorder, failure_of
from ..results.summary_file import Summary

_MOST_FILES_AT_ONCE = 8


class Lines:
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


def record_all(
    recorder: Recorder,
    sources: Sequence[StrPath],
    summaries: Sequence[Summary],
    lines: Lines | None,
    port: int | None,
    *,
    batch: bool,
) -> None:
    view = None
    if recorder.options.show:
        from ..results.live_view import PORT, LiveView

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
