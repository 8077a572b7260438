"""What the terms of one step share. Each forward pass is made once, when first asked for."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor, nn

from ..config import TrainConfig
from ..data.batches import Batch
from ..networks.network import Network


@dataclass
class Step(ABC):
    """Predictions are float32 log-probabilities, NxCxHxW, by head. Images are NxHxWx3.

    Each task says what its predictions and labels are; the terms are the same for both.
    """

    config: TrainConfig
    network: Network
    teacher: Network | None
    batch: Batch
    class_weights: Tensor
    metrics: dict[str, Tensor] = field(default_factory=dict)

    @abstractmethod
    def log_probabilities(
        self, heads: list[Tensor], rgb: Tensor, align_corners: bool
    ) -> list[Tensor]: ...

    @cached_property
    @abstractmethod
    def inside(self) -> Tensor:
        """NxHxW: the places in a target prediction that are not padding."""

    @abstractmethod
    def source_losses(self) -> list[Tensor]:
        """By head."""

    @abstractmethod
    def taught_loss(self, rgb: Tensor) -> Tensor:
        """On altered target views, against the teacher's labels for the clean ones."""

    @abstractmethod
    def mixed_loss(self) -> Tensor:
        """On a mixture of source and target views, against true and taught labels."""

    def as_map(self, values: Tensor, rgb: Tensor) -> Tensor:
        """Values in the shape of a prediction on `rgb`, as a picture for a discriminator."""
        return values

    def heads(self, rgb: Tensor, network: Network | None = None) -> list[Tensor]:
        return list((network or self.network)(rgb.permute(0, 3, 1, 2).float()))

    def predict(self, rgb: Tensor) -> list[Tensor]:
        return self.log_probabilities(self.heads(rgb), rgb, self.network.align_corners)

    @cached_property
    def source_heads(self) -> list[Tensor]:
        return self.heads(self.batch.source)

    @cached_property
    def source(self) -> list[Tensor]:
        return self.log_probabilities(
            self.source_heads, self.batch.source, self.network.align_corners
        )

    @cached_property
    def target(self) -> list[Tensor]:
        return self.predict(self.batch.target)

    @cached_property
    def teacher_heads(self) -> list[Tensor]:
        """On the target views without their change of look."""
        assert self.teacher
        with torch.no_grad():
            return self.heads(self.batch.target_clean, self.teacher.eval())

    @cached_property
    def taught(self) -> Tensor:
        if self.teacher is None:
            return self.log_probabilities([self.batch.guide], self.batch.target, False)[0]
        views, corners = self.batch.target_clean, self.teacher.align_corners
        return self.log_probabilities(self.teacher_heads, views, corners)[0]

    def mean_inside(self, values: Tensor) -> Tensor:
        return (values * self.inside).sum() / self.inside.sum()

    def target_prediction(self) -> Tensor | None:
        """Whichever prediction on the target has been made already."""
        made = vars(self)
        return made["target"][0].detach() if "target" in made else made.get("taught")


class Term(nn.Module):
    """One part of the target's loss. One that has parameters also brings their optimiser."""

    def __init__(self, config: TrainConfig, source_shares: Tensor, network: Network) -> None:
        super().__init__()
        self.config = config
        weights = config.target_weight, config.auxiliary_target_weight
        self.head_weights = weights[: network.head_count]

    def loss(self, step: Step) -> Tensor:
        raise NotImplementedError

    def optimizers(self) -> list[torch.optim.Optimizer]:
        return []
