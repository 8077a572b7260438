"""What the terms of one step share. Each forward pass is made once, when first asked for."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

import torch
from torch import Tensor

from ..config import LossSettings
from ..data.batches import Batch
from ..networks.network import Network


@dataclass(kw_only=True)
class Step(ABC):
    """Predictions are float32 log-probabilities, NxCxHxW, by head. Images are NxHxWx3.

    Each task says what its predictions and labels are; the terms are the same for both.
    """

    first_class: ClassVar[int] = 0
    """The channel of a prediction that holds class 0."""

    settings: LossSettings
    network: Network
    teacher: Network | None
    batch: Batch
    class_weights: Tensor
    background: int | None = None
    """The class of a mask that stands for everything else."""
    kept: Tensor | None = None
    """True for the first model's classes that the source has no label of."""
    untaught: Tensor | None = None
    """True for the classes that the teacher, or the guide, cannot name."""
    metrics: dict[str, Tensor] = field(default_factory=dict)

    @abstractmethod
    def log_probabilities(
        self, heads: list[Tensor], rgb: Tensor, align_corners: bool
    ) -> list[Tensor]: ...

    @abstractmethod
    def on_grid(self, pixels: Tensor) -> Tensor:
        """An NxHxW map of a view's pixels, at the places of a prediction on that view."""

    @cached_property
    @abstractmethod
    def source_labels(self) -> Tensor:
        """At each place of a source prediction, the right channel or IGNORE."""

    @abstractmethod
    def source_losses(self) -> list[Tensor]:
        """By head."""

    @abstractmethod
    def taught_loss(self, rgb: Tensor) -> Tensor:
        """On altered target views, against the teacher's labels for the clean ones."""

    @abstractmethod
    def mixed_loss(self) -> Tensor:
        """On a mixture of source and target views, against true and taught labels."""

    @abstractmethod
    def drift_loss(
        self, divergence: Tensor, found: Tensor, rgb: Tensor, heads: list[Tensor], old: list[Tensor]
    ) -> Tensor:
        """For leaving the `old` heads' answers. `found` is their belief in a kept class."""

    def as_map(self, values: Tensor, rgb: Tensor) -> Tensor:
        """Values in the shape of a prediction on `rgb`, as a picture for a discriminator."""
        return values

    def heads(self, rgb: Tensor, network: Network | None = None) -> list[Tensor]:
        return list((network or self.network)(rgb.permute(0, 3, 1, 2).float()))

    def predict(self, rgb: Tensor) -> list[Tensor]:
        return self.log_probabilities(self.heads(rgb), rgb, self.network.align_corners)

    @cached_property
    def inside(self) -> Tensor:
        """The places in a target prediction that are neither padding nor masked."""
        return ~self.on_grid(self.batch.target_padding)

    @cached_property
    def source_heads(self) -> list[Tensor]:
        return self.heads(self.batch.source)

    @cached_property
    def target_heads(self) -> list[Tensor]:
        return self.heads(self.batch.target)

    @cached_property
    def source(self) -> list[Tensor]:
        return self.log_probabilities(
            self.source_heads, self.batch.source, self.network.align_corners
        )

    @cached_property
    def target(self) -> list[Tensor]:
        return self.log_probabilities(
            self.target_heads, self.batch.target, self.network.align_corners
        )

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
        return (values * self.inside).sum() / self.inside.sum().clamp(min=1)

    def target_prediction(self) -> Tensor | None:
        """Whichever prediction on the target has been made already."""
        made = vars(self)
        return made["target"][0].detach() if "target" in made else made.get("taught")
