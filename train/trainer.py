"""One training step, and the state that a resume needs."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..runtime.errors import AdventrtError
from .config import TrainConfig
from .data.batches import Batch
from .losses import cross_entropy
from .methods import METHODS, Step
from .networks.segmenter import Segmenter


def class_weights(pixel_totals: NDArray[np.int64], balance: float) -> Tensor:
    """(median count / count) ** balance, capped so that a few stray pixels cannot take over."""
    ratio = np.median(pixel_totals[pixel_totals > 0]) / np.maximum(pixel_totals, 1)
    return torch.tensor(np.minimum(ratio, 100) ** balance, dtype=torch.float32)


def _optimizer(config: TrainConfig, network: Segmenter) -> torch.optim.Optimizer:
    groups = [
        {
            "params": [p for p in parameters if (p.ndim > 1) == is_matrix],
            "lr": config.lr * multiple,
            # The paper's SGD decays biases too.
            "weight_decay": config.weight_decay * (is_matrix or config.optimizer == "sgd"),
        }
        for parameters, multiple in network.parameter_groups()
        for is_matrix in (True, False)
    ]
    if config.optimizer == "sgd":
        return torch.optim.SGD(groups, momentum=0.9)
    return torch.optim.AdamW(groups, fused=True)


class Trainer:
    def __init__(
        self,
        config: TrainConfig,
        network: Segmenter,
        pixel_totals: NDArray[np.int64],
        device: torch.device,
    ) -> None:
        self.config, self.device, self.step = config, device, 0
        self.network = network.train()
        self.method = METHODS[config.method](config, network, len(pixel_totals))
        for module in (self.network, self.method):
            module.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.class_weights = class_weights(pixel_totals, config.class_balance).to(device)
        self.optimizers = [_optimizer(config, network), *self.method.optimizers()]
        self.schedules = [
            torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: self._rate_factor(step))
            for optimizer in self.optimizers
        ]

    def _rate_factor(self, step: int) -> float:
        config = self.config
        warmed = min((step + 1) / max(config.warmup * config.steps, 1), 1)
        return float(warmed * (1 - step / (config.decay_steps or config.steps)) ** 0.9)

    def train_step(self, batch: Batch) -> dict[str, Tensor]:
        """Update every network once, and return the step's metrics."""
        torch.manual_seed(self.config.seed << 32 | self.step)
        batch = Batch(*(part.to(self.device, non_blocking=True) for part in batch))
        step = Step(self.network, batch, self.config.loss_stride)
        source = step.predict(batch.source)
        labels = step.on_loss_grid(batch.labels)
        main, *auxiliary = (cross_entropy(head, labels, self.class_weights) for head in source)
        others = [self.config.auxiliary_source_weight * loss for loss in auxiliary]
        total = sum(others + self.method.losses(step, source), main)
        if not total.isfinite():
            raise AdventrtError(
                f"the loss became {total.item()} at step {self.step + 1}; lower `lr` in a recipe"
            )
        total.backward()
        for optimizer, schedule in zip(self.optimizers, self.schedules, strict=True):
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
        self.method.after_step(self.network)
        self.step += 1
        return {k: v.detach() for k, v in {"source_loss": main, **step.metrics}.items()}

    def _parts(self) -> list[Any]:
        return [self.network, self.method, *self.optimizers, *self.schedules]

    def state_dict(self) -> dict[str, Any]:
        return {"step": self.step, "parts": [part.state_dict() for part in self._parts()]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.step = state["step"]
        for part, saved in zip(self._parts(), state["parts"], strict=True):
            part.load_state_dict(saved)
