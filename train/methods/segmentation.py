"""A segmenter's step: predictions and labels are on a grid of one pixel in `loss_stride`."""

from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from ..data.labelled import IGNORE
from ..losses import cross_entropy
from .step import Step


class SegmentationStep(Step):
    def log_probabilities(
        self, heads: list[Tensor], rgb: Tensor, align_corners: bool
    ) -> list[Tensor]:
        size = [-(-side // self.config.loss_stride) for side in rgb.shape[1:3]]
        return [
            F.interpolate(
                logits.float().contiguous(), size, mode="bilinear", align_corners=align_corners
            ).log_softmax(1)
            for logits in heads
        ]

    def on_loss_grid(self, mask: Tensor) -> Tensor:
        return mask[:, :: self.config.loss_stride, :: self.config.loss_stride]

    @cached_property
    def inside(self) -> Tensor:
        return ~self.on_loss_grid(self.batch.target_padding)

    def source_losses(self) -> list[Tensor]:
        labels = self.on_loss_grid(self.batch.labels)
        return [cross_entropy(head, labels, self.class_weights) for head in self.source]

    @cached_property
    def _guesses(self) -> tuple[Tensor, Tensor]:
        """The teacher's labels, and their weight: the share of pixels that it is confident of.

        Dropping the doubtful pixels instead would drop mostly the rare classes. Only the guide's
        are weighted by class, as a teacher that learns from the network would run away with that.
        """
        best, labels = self.taught.max(1)
        if self.teacher is None:
            weights = self.class_weights[labels] * self.inside
            return labels, weights / weights.mean()
        self.metrics["trusted_share"] = trust = self.mean_inside(
            best.exp() > self.config.confidence
        )
        return labels, trust * self.inside

    def _weighted_loss(self, rgb: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
        predicted = self.target if rgb is self.batch.target else self.predict(rgb)
        return (F.nll_loss(predicted[0], labels, reduction="none") * weights).mean()

    def taught_loss(self, rgb: Tensor) -> Tensor:
        return self._weighted_loss(rgb, *self._guesses)

    def mixed_loss(self) -> Tensor:
        """Half of a source view's classes are pasted over the target."""
        batch = self.batch
        chosen = torch.rand(len(batch.labels), 256, device=batch.labels.device) < 0.5
        chosen[:, IGNORE] = False
        pasted = chosen.gather(1, batch.labels.flatten(1).long()).view_as(batch.labels)
        mixed = torch.where(pasted[..., None], batch.source, batch.target)
        pasted, (guesses, trust) = self.on_loss_grid(pasted), self._guesses
        labels = torch.where(pasted, self.on_loss_grid(batch.labels), guesses)
        return self._weighted_loss(
            mixed, labels, torch.where(pasted, self.class_weights[labels], trust)
        )
