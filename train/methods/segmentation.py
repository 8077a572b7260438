"""A segmenter's step: predictions and labels are on a grid of one pixel in `loss_stride`."""

from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from ..data.labelled import IGNORE
from ..losses import cross_entropy, folded, without
from .step import Step


class SegmentationStep(Step):
    def log_probabilities(
        self, heads: list[Tensor], rgb: Tensor, align_corners: bool
    ) -> list[Tensor]:
        size = [-(-side // self.settings.loss_stride) for side in rgb.shape[1:3]]
        return [
            F.interpolate(
                logits.float().contiguous(), size, mode="bilinear", align_corners=align_corners
            ).log_softmax(1)
            for logits in heads
        ]

    def on_grid(self, pixels: Tensor) -> Tensor:
        return pixels[:, :: self.settings.loss_stride, :: self.settings.loss_stride]

    @cached_property
    def source_labels(self) -> Tensor:
        return self.on_grid(self.batch.labels)

    def _as_labelled(self, predicted: Tensor) -> Tensor:
        """A class that a view's own set does not label may be anywhere in its background."""
        predicted = without(predicted, self.kept)
        if self.background is None or not self.batch.lacking.numel():
            return predicted
        return folded(predicted, self.batch.lacking, self.background)

    def source_losses(self) -> list[Tensor]:
        return [
            cross_entropy(self._as_labelled(head), self.source_labels, self.class_weights)
            for head in self.source
        ]

    @cached_property
    def _guesses(self) -> tuple[Tensor, Tensor]:
        """The teacher's labels, and their weight: the share of pixels that it is confident of.

        Dropping the doubtful pixels instead would drop mostly the rare classes. Only the guide's
        are weighted by class, as a teacher that learns from the network would run away with that.
        """
        best, labels = without(self.taught, self.untaught).max(1)
        if self.teacher is None:
            weights = self.class_weights[labels] * self.inside
            return labels, weights / weights.mean().clamp(min=1e-6)
        self.metrics["trusted_share"] = trust = self.mean_inside(
            best.exp() > self.settings.confidence
        )
        return labels, trust * self.inside

    def taught_loss(self, rgb: Tensor) -> Tensor:
        predicted = self.target if rgb is self.batch.target else self.predict(rgb)
        return _weighted_loss(without(predicted[0], self.untaught), *self._guesses)

    def mixed_loss(self) -> Tensor:
        """Half of a source view's classes are pasted over the target."""
        batch = self.batch
        chosen = torch.rand(len(batch.labels), 256, device=batch.labels.device) < 0.5
        chosen[:, IGNORE] = False
        pasted = chosen.gather(1, batch.labels.flatten(1).long()).view_as(batch.labels)
        mixed = torch.where(pasted[..., None], batch.source, batch.target)
        pasted, (guesses, trust) = self.on_grid(pasted), self._guesses
        labels = torch.where(pasted, self.source_labels, guesses)
        predicted = self.predict(mixed)[0]
        predicted = torch.where(
            pasted[:, None], self._as_labelled(predicted), without(predicted, self.untaught)
        )
        return _weighted_loss(
            predicted, labels, torch.where(pasted, self.class_weights[labels], trust)
        )

    def drift_loss(
        self, divergence: Tensor, found: Tensor, rgb: Tensor, heads: list[Tensor], old: list[Tensor]
    ) -> Tensor:
        return divergence.mean()


def _weighted_loss(predicted: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    return (F.nll_loss(predicted, labels, reduction="none") * weights).mean()
