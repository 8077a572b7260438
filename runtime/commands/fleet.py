"""`--ray`: videos spread over a Ray cluster whose machines see the same files."""

import logging
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import ray

from ..console import log, progress
from ..errors import AdventrtError, reason
from ..media.codecs import SOFTWARE, best_codecs
from ..predictor import Predictor
from ..results.recording import Options, Recorder, failure_of
from ..results.summary_file import MODEL_KEYS, Summary

_RETRIES = 3


@lru_cache(maxsize=1)
def _predictor(settings: tuple[tuple[str, Any], ...], *hashes: str | None) -> Predictor:
    """A worker keeps its model from one video to the next."""
    return Predictor(**dict(settings))


def _record(
    summary: Summary, settings: dict[str, Any], options: Options, software: bool
) -> Summary:
    """It starts by clearing its folder, so a second try leaves nothing of the first."""
    try:
        predictor = _predictor(tuple(settings.items()), *map(summary.get, MODEL_KEYS))
        recorder = Recorder(predictor, options, SOFTWARE if software else best_codecs())
        recorder.record(summary["source_path"], summary)
        summary |= {"device": predictor.device, "backend": predictor.backend}
    except Exception as error:  # a bad video is a result, and no reason to try again
        summary["error"] = failure_of(error, summary)
    return summary


def _connect(address: str) -> None:
    if address.strip().lower() in ("", "local"):
        raise AdventrtError("--ray takes a running cluster's address, or auto; see `ray start`")
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise AdventrtError(
            f"cannot reach Ray at {address} ({reason(error)}); check `ray status`"
        ) from error


def record_on_ray(
    address: str,
    summaries: Sequence[Summary],
    settings: dict[str, Any],
    options: Options,
    stop: Callable[[], bool],
    *,
    software_codecs: bool,
) -> None:
    """Fill in each summary. `settings` are `Predictor`'s, with absolute paths."""
    is_ours = not ray.is_initialized()
    if is_ours:
        _connect(address)
    waiting = {}
    try:
        has_gpus = ray.cluster_resources().get("GPU", 0) > 0
        on_gpu = settings["device"] != "cpu" and has_gpus
        settings = settings | {"threads": settings["threads"] or 1}
        largest = max(node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"])
        if 0 < largest < settings["threads"]:
            raise AdventrtError(
                f"no machine at {address} has {settings['threads']} CPUs; lower --threads"
            )
        log.info(f"Ray at {address}: {len(summaries)} sources, on {'GPUs' if on_gpu else 'CPUs'}")
        task = ray.remote(
            num_cpus=settings["threads"], num_gpus=int(on_gpu), max_retries=_RETRIES, max_calls=0
        )(_record)
        for summary in summaries:
            placed = summary | {"out": str(Path(summary["out"]).absolute())}
            waiting[task.remote(placed, settings, options, software_codecs)] = summary
        with progress("Sources", len(waiting)) as advance:
            while waiting and not stop():
                for done in ray.wait(list(waiting), timeout=0.2)[0]:
                    summary = waiting.pop(done)
                    try:
                        summary |= ray.get(done) | {"out": summary["out"]}
                    except ray.exceptions.RayError as error:
                        cause = getattr(error, "cause", None) or error
                        summary["error"] = (
                            f"{summary['source']}: its worker failed ({reason(cause)})"
                        )
                    if "error" in summary:
                        log.error(f"Failed: {summary['error']}")
                    advance()
    finally:
        for unfinished in waiting:
            ray.cancel(unfinished)
        if is_ours:
            ray.shutdown()
