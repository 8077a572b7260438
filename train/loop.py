"""The one training loop: it feeds the trainer, keeps the history, and saves to resume from."""

import ctypes
import math
import os
import platform
import signal
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import cv2
import torch
from torch.utils.data import DataLoader

from ..cpp_ops.cpu import usable_cores
from ..runtime.console import log, progress
from ..runtime.errors import AdventrtError, reason
from ..runtime.files import atomic
from ..runtime.interrupts import deferred_interrupts
from .data.batches import Batches
from .health import collapses
from .history import History
from .runs import STATE, Run
from .trainer import Trainer

_LOG_EVERY = 50
_MOST_WORKERS = 12


def load_state(trainer: Trainer, file: Path) -> None:
    try:
        trainer.load_state_dict(torch.load(file, map_location="cpu", weights_only=True))
    except Exception as error:  # a damaged archive can raise anything
        raise AdventrtError(
            f"{file} is damaged ({reason(error)}); delete it to start the run again"
        ) from error


def tune_for_training(device: torch.device) -> None:
    """Settings that hold for the whole process."""
    if device.type == "cuda":
        torch.backends.cudnn.benchmark = True  # every view has one size
    elif platform.libc_ver()[0] == "glibc":
        # It would unmap each large tensor and fault it in again, which costs a third of a step.
        trim_threshold, mmap_max = -1, -4
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(mmap_max, 0)
        mallopt(trim_threshold, 2**31 - 1)


def _start_worker(index: int) -> None:
    """A signal to the whole group must leave the workers to the main process, which saves first."""
    cv2.setNumThreads(0)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)


def _loader(trainer: Trainer, batches: Batches) -> DataLoader[object]:
    on_gpu, workers = trainer.ranks.device.type == "cuda", trainer.config.workers
    if on_gpu and not workers:
        cores = usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
        workers = min(cores - 1, _MOST_WORKERS)
    return DataLoader(
        batches,
        batch_size=None,
        sampler=range(trainer.step, trainer.config.steps),
        num_workers=max(workers, 0),
        pin_memory=on_gpu,
        worker_init_fn=_start_worker,
    )


def fit(trainer: Trainer, batches: Batches, run: Run) -> list[str]:
    """Train to the last step, and return the collapses that hold at the end."""
    config, ranks = trainer.config, trainer.ranks
    tune_for_training(ranks.device)
    totals = batches.label_counts.sum(0)
    said: set[str] = set()
    with ExitStack() as stack:
        history = stack.enter_context(closing(History(run, trainer.step))) if ranks.leads else None
        diagnose = partial(
            collapses,
            history.lines if history else [],
            run.classes,
            totals / totals.sum(),
            config.steps,
        )
        advance = stack.enter_context(progress("Training", config.steps, trainer.step))
        interrupted = stack.enter_context(deferred_interrupts())
        loader = iter(_loader(trainer, batches))
        stack.callback(getattr(loader, "_shutdown_workers", bool))  # they ignore the exit's SIGTERM
        for parts in loader:
            if isinstance(parts, AdventrtError):
                raise parts
            metrics = trainer.train_step(parts)
            advance()
            stopping = ranks.any(interrupted()) or trainer.step == config.steps
            saving = stopping or trainer.step % config.save_every == 0
            if history:
                history.add(metrics)
            if history and (saving or trainer.step % _LOG_EVERY == 0):
                _report(history.flush(trainer.step), config.steps)
                for warning in sorted(set(diagnose()) - said):
                    log.warning(f"Possible collapse: {warning}")
                    said.add(warning)
            if history and saving:
                with atomic(run.path / STATE) as file:
                    torch.save(trainer.state_dict(), file)
                views = parts[0].target_clean if parts[0].target.numel() else parts[0].source
                history.add_pictures(trainer.network, views, trainer.step)
            if stopping:
                break
    if trainer.step < config.steps:
        log.warning(
            f"Stopped at step {trainer.step}; go on with `adventrt train --resume {run.path}`"
        )
        raise KeyboardInterrupt
    return diagnose()


def _report(line: dict[str, float], steps: int) -> None:
    """The loss is read here and not every step, which would make the host wait for the GPU."""
    if not math.isfinite(line["loss"]):
        raise AdventrtError(
            f"the loss became {line['loss']} by step {line['step']}; lower `lr` in a recipe"
        )
    shown = (name for name in line if name not in ("step", "loss") and "/" not in name)
    log.info(f"Step {line['step']} of {steps}: " + ", ".join(f"{n} {line[n]:.3g}" for n in shown))
