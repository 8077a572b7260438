"""`--ray`: videos spread over a Ray cluster whose machines see the same files."""

import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from time import monotonic, perf_counter
from typing import Any

import ray

from ..bundle import Bundle
from ..console import log, progress
from ..errors import AdventrtError, reason
from ..interrupts import deferred_interrupts
from ..media.codecs import SOFTWARE, Codecs, best_codecs
from ..predictor import Predictor, parse_device
from ..results.options import ModelSettings, Options
from ..results.provenance import portable_name
from ..results.recording import Job, Recorder
from ..results.summary_file import Outcome
from .side_by_side import Run

_RETRIES = 3
_SCALE_UP_SECONDS = 600
_CANCEL_SECONDS = 10


@dataclass(frozen=True)
class _Needs:
    """What Ray reserves for one source."""

    cpus: int
    gpus: int

    def __str__(self) -> str:
        cpus = "a CPU" if self.cpus == 1 else f"{self.cpus} CPUs"
        return f"{cpus} and a GPU" if self.gpus else cpus

    def fit_a_machine(self) -> bool:
        machines = (node["Resources"] for node in ray.nodes() if node["Alive"])
        return any(x.get("CPU", 0) >= self.cpus and x.get("GPU", 0) >= self.gpus for x in machines)


@lru_cache(maxsize=1)
def _predictor(settings: ModelSettings, hashes: tuple[str | None, ...]) -> Predictor:
    """A worker keeps its model from one video to the next, until the bundle changes."""
    return settings.open()


def _codecs(settings: ModelSettings, options: Options) -> Codecs:
    """Ray reserves only NVIDIA's GPUs for us, so a worker may use no other hardware."""
    if options.software_codecs or settings.device == "cpu":
        return SOFTWARE
    found = best_codecs()
    return Codecs(
        found.decoder if found.decoder.startswith(("cuda", "nv")) else SOFTWARE.decoder,
        found.encoder if found.encoder.endswith("nvenc") else SOFTWARE.encoder,
    )


def _record(job: Job, settings: ModelSettings, options: Options) -> Outcome:
    """On a worker. It starts by clearing its folder, so a second try leaves nothing of a first."""
    try:
        predictor = _predictor(settings, job.summary.provenance.model_hashes)
        Recorder(predictor, options, _codecs(settings, options)).record(job)
    except Exception as error:  # a bad video is a result, and no reason to try again
        job.fail(error)
    return job.summary.outcome


@contextmanager
def _connected(address: str) -> Iterator[None]:
    if ray.is_initialized():
        yield
        return
    if address.strip().lower() in ("", "local"):
        raise AdventrtError("--ray takes a running cluster's address, or auto; see `ray start`")
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise AdventrtError(
            f"cannot reach Ray at {address} ({reason(error)}); check `ray status`"
        ) from error
    try:
        yield
    finally:
        ray.shutdown()


def _device_kind(settings: ModelSettings) -> str:
    kind, number = parse_device(settings.device)
    if number:
        raise AdventrtError(
            f"Ray chooses each worker's GPU, so --device {settings.device} means nothing there; "
            "give --device cuda"
        )
    return "cuda" if kind == "auto" and settings.backend == "tensorrt" else kind


def _needs(kind: str, bundles: dict[str, Bundle], threads: int) -> _Needs:
    """`cuda` asks for a GPU even if there is none yet, which is what makes a cluster add one."""
    with_gpu = _Needs(threads, 1)
    suits_gpu = any(bundle.target != "cpu" for bundle in bundles.values())
    if kind == "cuda" or (kind == "auto" and suits_gpu and with_gpu.fit_a_machine()):
        return with_gpu
    if kind == "auto" and suits_gpu:
        log.info("The cluster has no GPU now; --device cuda would wait for it to add one")
    return _Needs(threads, 0)


def _from_any_folder(job: Job) -> Job:
    summary = replace(job.summary, folder=job.summary.folder.absolute())
    return replace(job, name=summary.provenance.identity, summary=summary)


def record_on_ray(
    address: str,
    jobs: Sequence[Job],
    bundles: dict[str, Bundle],
    settings: ModelSettings,
    options: Options,
) -> Run:
    """Fill in each job's summary."""
    kind, started = _device_kind(settings), perf_counter()
    # Ray tells of a lost worker on standard output.
    with redirect_stdout(sys.stderr), _connected(address), deferred_interrupts() as interrupted:
        needs = _needs(kind, bundles, settings.threads or 1)
        log.info(f"Ray at {address}: {len(jobs)} sources, each on {needs}")
        on_worker = replace(
            settings,
            model=portable_name(next(iter(bundles.values()))),
            detector=settings.detector and Path(settings.detector).absolute(),
            device=kind if needs.gpus else "cpu",  # `auto` would take a GPU that is another's
            threads=needs.cpus,
        )
        task = ray.remote(
            num_cpus=needs.cpus, num_gpus=needs.gpus, max_retries=_RETRIES, max_calls=0
        )(_record)
        waiting = {task.remote(_from_any_folder(job), on_worker, options): job for job in jobs}
        try:
            _collect(waiting, needs, options.patience or _SCALE_UP_SECONDS, interrupted)
        finally:
            for unfinished in waiting:
                ray.cancel(unfinished)
            if waiting:  # the folders are ours until the workers have closed their files
                ray.wait(list(waiting), num_returns=len(waiting), timeout=_CANCEL_SECONDS)
        return Run(perf_counter() - started, interrupted())


def _collect(
    waiting: dict[Any, Job], needs: _Needs, patience: float, interrupted: Callable[[], bool]
) -> None:
    """Take each job out of `waiting` as its worker ends."""
    lacking_since: float | None = None
    with progress("Sources", len(waiting)) as advance:
        while waiting and not interrupted():
            ended, _ = ray.wait(list(waiting), timeout=0.5)
            for done in ended:
                _take_outcome(done, waiting.pop(done))
                advance()
            if ended or needs.fit_a_machine():
                lacking_since = None
            elif lacking_since is None:
                lacking_since = monotonic()
                log.warning(f"No machine has {needs} yet; waiting up to {patience:g} s for one")
            elif monotonic() - lacking_since > patience:
                raise AdventrtError(
                    f"the cluster added no machine with {needs} in {patience:g} s; "
                    "lower --threads, change --device, or wait longer with --patience"
                )


def _take_outcome(done: Any, job: Job) -> None:
    summary = job.summary
    try:
        summary.outcome = ray.get(done)
    except ray.exceptions.RayError as error:
        cause = getattr(error, "cause", None) or error
        summary.outcome.error = f"{summary.provenance.source}: its worker failed ({reason(cause)})"
    if summary.outcome.error is not None:
        log.error(f"Failed: {summary.outcome.error}")
