"""One training step, and the state that a resume needs."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from .config import ScheduleSettings, TrainConfig
from .data.batches import Batch
from .depthwise import QuickDepthwise, is_quicker_on
from .methods import Objective
from .networks.network import Network
from .precision import dtype_for
from .ranks import Ranks
from .replay import Metrics, Replay


def _optimizer(settings: ScheduleSettings, network: Network) -> torch.optim.Optimizer:
    groups = [
        {
            "params": [p for p in parameters if p.requires_grad and (p.ndim > 1) == is_matrix],
            "lr": settings.lr * multiple,
            # The paper's SGD decays biases too.
            "weight_decay": settings.weight_decay * (is_matrix or settings.optimizer == "sgd"),
        }
        for parameters, multiple in network.parameter_groups()
        for is_matrix in (True, False)
    ]
    if settings.optimizer == "sgd":
        sgd = torch.optim.SGD(groups, momentum=0.9, fused=True)
        # Its own buffers would stay unwritten if FP16's scaler skipped the first step.
        for parameter in (p for group in sgd.param_groups for p in group["params"]):
            sgd.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        return sgd
    return torch.optim.AdamW(groups, fused=True)


class Trainer:
    def __init__(self, config: TrainConfig, objective: Objective, ranks: Ranks) -> None:
        self.objective, self.ranks, self.step = objective.train(), ranks, 0
        self.network, device = objective.network, ranks.device
        self._schedule, self._seed, speed = config.schedule, config.seed, config.speed
        objective.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if speed.compile:
            self.network.compile(dynamic=False)
        self._quick_depthwise = is_quicker_on(device) and not speed.compile
        self.dtype = dtype_for(speed.precision, device)
        self._scaler = torch.GradScaler(device.type, enabled=self.dtype == torch.float16)
        self.optimizers = [_optimizer(config.schedule, self.network), *objective.optimizers()]
        self.schedules = [
            torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: self._rate_factor(step))
            for optimizer in self.optimizers
        ]
        self._shared: DistributedDataParallel | None = None
        if ranks.count > 1:  # some timm encoders keep layers that their features never reach
            self._shared = DistributedDataParallel(objective, find_unused_parameters=True)
        # A detector's batches differ in their number of boxes, and DDP works between the kernels.
        repeats = speed.cuda_graph and ranks.count == 1 and not self.network.anchor_plan
        self._replay = Replay(device) if device.type == "cuda" and repeats else None

    def _rate_factor(self, step: int) -> float:
        plan = self._schedule
        warmed = min((step + 1) / max(plan.warmup * plan.steps, 1), 1)
        return float(warmed * (1 - step / (plan.decay_steps or plan.steps)) ** 0.9)

    def _take_gradients(self, batches: Sequence[Batch]) -> Metrics:
        device = self.ranks.device
        forward: nn.Module = self._shared or self.objective
        for optimizer in self.optimizers:
            optimizer.zero_grad()
        for batch in batches:
            waits = self._shared is not None and batch is not batches[-1]
            with self._shared.no_sync() if self._shared and waits else nullcontext():
                on_device = Batch(*(part.to(device, non_blocking=True) for part in batch))
                with (
                    torch.autocast(device.type, self.dtype, enabled=self.dtype != torch.float32),
                    QuickDepthwise() if self._quick_depthwise else nullcontext(),
                ):
                    loss, metrics = forward(on_device, self.step)
                self._scaler.scale(loss / len(batches)).backward()
        return dict(metrics)

    def train_step(self, batches: Sequence[Batch]) -> Metrics:
        """Update every network by the mean gradient of `batches`; return the last one's metrics."""
        torch.manual_seed(hash((self._seed, self.step, self.ranks.index)))
        if self._replay:
            phase = self.objective.method.at(self.step)
            metrics = self._replay(self._take_gradients, batches, phase)
        else:
            metrics = self._take_gradients(batches)
        for optimizer, schedule in zip(self.optimizers, self.schedules, strict=True):
            if any(x.grad is not None for group in optimizer.param_groups for x in group["params"]):
                self._scaler.step(optimizer)
            else:  # its term has not begun, and the scaler would refuse it
                optimizer.step()
            schedule.step()
        self._scaler.update()
        self.objective.update_teacher()
        self.step += 1
        return metrics

    def _parts(self) -> list[Any]:
        return [self.objective, *self.optimizers, *self.schedules]

    def state_dict(self) -> dict[str, Any]:
        parts = [part.state_dict() for part in self._parts()]
        return {"step": self.step, "parts": parts, "scaler": self._scaler.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.step = state["step"]
        for part, saved in zip(self._parts(), state["parts"], strict=True):
            part.load_state_dict(saved)
        if state["scaler"]:
            self._scaler.load_state_dict(state["scaler"])
