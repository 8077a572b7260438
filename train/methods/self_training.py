"""Terms that learn from predicted labels: the network's own, or a teacher's."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..data.labelled import IGNORE
from ..losses import cross_entropy
from .step import Step, Term

_MASK_BLOCKS = 8  # along a view's shorter side, as 64 pixels are of 512
_MASKED_SHARE = 0.7


class PseudoLabels(Term):
    """The baseline that MinEnt softens: cross-entropy against the network's confident argmax."""

    def loss(self, step: Step) -> Tensor:
        best, guess = step.target[0].detach().max(1)
        trusted = (best.exp() >= self.config.confidence) & step.inside
        labels = guess.masked_fill(~trusted, IGNORE)
        return self.config.target_weight * cross_entropy(step.target[0], labels)


class TaughtLabels(Term):
    """The network sees the target with its look changed, and must give the teacher's labels."""

    def loss(self, step: Step) -> Tensor:
        step.metrics["taught_loss"] = loss = step.taught_loss(step.batch.target)
        return loss


class MixedImages(Term):
    def loss(self, step: Step) -> Tensor:
        step.metrics["mixed_loss"] = loss = step.mixed_loss()
        return loss


class MaskedImages(Term):
    """The network sees the target with most blocks hidden, and must give the teacher's labels."""

    def loss(self, step: Step) -> Tensor:
        target = step.batch.target
        count, height, width, _ = target.shape
        grid = [round(side * _MASK_BLOCKS / min(height, width)) for side in (height, width)]
        chances = F.interpolate(torch.rand(count, 1, *grid, device=target.device), (height, width))
        masked = torch.where(
            chances[:, 0, ..., None] < _MASKED_SHARE, step.network.mean.flatten(), target
        )
        step.metrics["masked_loss"] = loss = step.taught_loss(masked)
        return loss


class Distillation(Term):
    """The divergence from a trained teacher's class distribution, on the target."""

    def loss(self, step: Step) -> Tensor:
        divergence = F.kl_div(step.target[0], step.taught, reduction="none", log_target=True)
        step.metrics["distillation_loss"] = loss = step.mean_inside(divergence.sum(1))
        return loss
