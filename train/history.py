"""A run's metrics, averaged over a few steps, in `metrics.jsonl` and TensorBoard."""

import json
import time
from pathlib import Path

import torch
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from ..runtime.files import atomic
from .runs import METRICS, TENSORBOARD


class History:
    def __init__(self, run: Path, step: int) -> None:
        """Lines past `step` come from work that a kill lost and that will be done again."""
        self._path = run / METRICS
        lines = self._path.read_text().splitlines(keepends=True) if self._path.exists() else []
        kept = [line for line in lines if line.endswith("\n") and json.loads(line)["step"] <= step]
        with atomic(self._path) as scratch:
            scratch.write_text("".join(kept))
        self._board = SummaryWriter(str(run / TENSORBOARD), purge_step=step + 1)
        self._pending: list[dict[str, Tensor]] = []
        self._since = time.perf_counter()

    def add(self, metrics: dict[str, Tensor]) -> None:
        self._pending.append(metrics)

    def flush(self, step: int) -> dict[str, float]:
        """Write and return the means since the last call."""
        pending, now = self._pending, time.perf_counter()
        means = {k: torch.stack([m[k] for m in pending]).mean().item() for k in pending[0]}
        means["step_seconds"] = (now - self._since) / len(pending)
        self._pending, self._since = [], now
        with self._path.open("a") as file:
            file.write(json.dumps({"step": step, **means}) + "\n")
        for name, value in means.items():
            self._board.add_scalar(name, value, step)
        return means

    def close(self) -> None:
        self._board.close()
