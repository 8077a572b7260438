"""Terms that learn from predicted labels: the network's own, or a teacher's."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..data.labelled import IGNORE
from ..losses import cross_entropy
from .step import Step, Term

_MASK_BLOCKS = 8  # along a view's shorter side, as 64 pixels are of 512
_MASKED_SHARE = 0.7


def confident_labels(step: Step, log_probabilities: Tensor, confidence: float) -> Tensor:
    best, guess = log_probabilities.detach().max(1)
    trusted = (best.exp() >= confidence) & step.inside
    step.metrics["trusted_share"] = trusted.float().mean()
    return guess.masked_fill(~trusted, IGNORE)


class PseudoLabels(Term):
    """The baseline that MinEnt softens: cross-entropy against the network's confident argmax."""

    def loss(self, step: Step) -> Tensor:
        labels = confident_labels(step, step.target[0], self.config.confidence)
        return self.config.target_weight * cross_entropy(step.target[0], labels)


class MixedImages(Term):
    """Half of a source view's classes are pasted over the target, which the teacher labels."""

    def loss(self, step: Step) -> Tensor:
        batch = step.batch
        chosen = torch.rand(len(batch.labels), 256, device=batch.labels.device) < 0.5
        chosen[:, IGNORE] = False
        pasted = chosen.gather(1, batch.labels.flatten(1).long()).view_as(batch.labels)
        mixed = torch.where(pasted[..., None], batch.source, batch.target)
        guesses = confident_labels(step, step.taught, self.config.confidence)
        labels = torch.where(step.on_loss_grid(pasted), step.on_loss_grid(batch.labels), guesses)
        step.metrics["mixed_loss"] = loss = cross_entropy(step.predict(mixed)[0], labels)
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
        labels = confident_labels(step, step.taught, self.config.confidence)
        step.metrics["masked_loss"] = loss = cross_entropy(step.predict(masked)[0], labels)
        return loss


class Distillation(Term):
    """The divergence from a trained teacher's class distribution, on the target."""

    def loss(self, step: Step) -> Tensor:
        divergence = F.kl_div(step.target[0], step.taught, reduction="none", log_target=True)
        step.metrics["distillation_loss"] = loss = step.mean_inside(divergence.sum(1))
        return loss
