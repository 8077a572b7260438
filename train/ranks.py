"""Several processes under `torchrun`. Alone, a process is rank 0 of 1."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from ..runtime.console import log

Value = TypeVar("Value")


@dataclass(frozen=True)
class Ranks:
    device: torch.device
    index: int = 0
    count: int = 1
    patient: Any = None
    """A group that outwaits the leader's work before the first step."""

    @property
    def leads(self) -> bool:
        """Only the leader writes files and speaks."""
        return self.index == 0

    def from_leader(self, make: Callable[[], Value]) -> Value:
        """What the leader makes, on every rank. The others wait for it."""
        box: list[Any] = [make() if self.leads else None]
        if self.count > 1:
            dist.broadcast_object_list(box, group=self.patient, device=torch.device("cpu"))
        value: Value = box[0]
        return value

    def any(self, flag: bool) -> bool:
        vote = torch.tensor(int(flag))  # on the CPU, so that it does not wait for the GPU
        if self.count > 1:
            dist.all_reduce(vote)
        return bool(vote)


@contextmanager
def joined(device: torch.device) -> Iterator[Ranks]:
    """Under `torchrun`, each process takes the GPU of its local rank."""
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield Ranks(device)
        return
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
    level = log.level
    try:
        if dist.get_rank():
            log.setLevel(logging.ERROR)
        patient = dist.new_group(backend="gloo", timeout=timedelta(days=1))
        yield Ranks(device, dist.get_rank(), dist.get_world_size(), patient)
    finally:
        log.setLevel(level)
        dist.destroy_process_group()
