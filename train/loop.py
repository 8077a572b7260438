"""The one training loop: it feeds the trainer, keeps the history, and saves to resume from."""

import math
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager

import cv2
import numpy as np
from numpy.typing import NDArray
from torch.utils.data import DataLoader

from ..cpp_ops.cpu import usable_cores
from ..runtime.console import log, progress
from ..runtime.errors import AdventrtError
from ..runtime.interrupts import deferred_interrupts
from .data.batches import Batch, Batches
from .health import collapses
from .history import History
from .replay import Metrics
from .runs import STATE, Run
from .state import write_state
from .trainer import Trainer

_LOG_EVERY = 50
_MOST_WORKERS = 12


def _start_worker(index: int) -> None:
    """A signal to the whole group must leave the workers to the main process, which saves first."""
    cv2.setNumThreads(0)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)


@contextmanager
def _loaded(
    batches: Batches, steps: range, workers: int, *, on_gpu: bool
) -> Iterator[Iterator[list[Batch] | AdventrtError]]:
    if on_gpu and not workers:
        cores = usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
        workers = max(min(cores - 1, _MOST_WORKERS), 0)
    loader = DataLoader(
        batches,
        batch_size=None,
        sampler=steps,
        num_workers=workers,
        pin_memory=on_gpu,
        worker_init_fn=_start_worker,
    )
    running = iter(loader)
    try:
        yield running
    finally:
        if workers:  # they ignore the exit's SIGTERM
            running._shutdown_workers()  # type: ignore[attr-defined]


class _Records:
    """What the leader writes and says as the steps go by."""

    def __init__(self, run: Run, trainer: Trainer, label_totals: NDArray[np.int64]) -> None:
        self._run, self._trainer, self._schedule = run, trainer, run.config.schedule
        self._history, self._shares = History(run, trainer.step), label_totals / label_totals.sum()
        self._said: set[str] = set()

    def collapses(self) -> list[str]:
        return collapses(self._history.lines, self._run.classes, self._shares, self._schedule.steps)

    def add(self, metrics: Metrics, batch: Batch, *, stopping: bool) -> None:
        step = self._trainer.step
        saving = stopping or step % self._schedule.save_every == 0
        self._history.add(metrics)
        if saving or step % _LOG_EVERY == 0:
            _report(self._history.flush(step), self._schedule.steps)
            for warning in sorted(set(self.collapses()) - self._said):
                log.warning(f"Possible collapse: {warning}")
                self._said.add(warning)
        if saving:
            write_state(self._trainer.state_dict(), self._run.path / STATE)
            views = batch.target_clean if batch.target.numel() else batch.source
            self._history.add_pictures(self._trainer.network, views, step)


def fit(trainer: Trainer, batches: Batches, run: Run, label_totals: NDArray[np.int64]) -> list[str]:
    """Train to the last step, and return the collapses that hold at the end."""
    ranks, steps = trainer.ranks, run.config.schedule.steps
    records = _Records(run, trainer, label_totals) if ranks.leads else None
    left, on_gpu = range(trainer.step, steps), ranks.device.type == "cuda"
    with (
        progress("Training", steps, trainer.step) as advance,
        deferred_interrupts() as interrupted,
        _loaded(batches, left, run.config.speed.workers, on_gpu=on_gpu) as loader,
    ):
        for parts in loader:
            if isinstance(parts, AdventrtError):
                raise parts
            metrics = trainer.train_step(parts)
            advance()
            stopping = ranks.any(interrupted()) or trainer.step == steps
            if records:
                records.add(metrics, parts[0], stopping=stopping)
            if stopping:
                break
    if trainer.step < steps:
        log.warning(
            f"Stopped at step {trainer.step}; go on with `adventrt train --resume {run.path}`"
        )
        raise KeyboardInterrupt
    return records.collapses() if records else []


def _report(line: dict[str, float], steps: int) -> None:
    """The loss is read here and not every step, which would make the host wait for the GPU."""
    if not math.isfinite(line["loss"]):
        raise AdventrtError(
            f"the loss became {line['loss']} by step {line['step']}; lower `lr` in a recipe"
        )
    shown = (name for name in line if name not in ("step", "loss") and "/" not in name)
    log.info(f"Step {line['step']} of {steps}: " + ", ".join(f"{n} {line[n]:.3g}" for n in shown))
