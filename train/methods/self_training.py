"""Terms that learn from predicted labels: the network's own, or a teacher's."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ...runtime.errors import AdventrtError
from ..config import NO_ENCODER, TrainConfig
from ..data.labelled import IGNORE
from ..losses import cross_entropy, without
from .step import Step
from .term import Needs, Term

_MASK_BLOCKS = 8  # along a view's shorter side, as 64 pixels are of 512
_MASKED_SHARE = 0.7


def _divergence(step: Step) -> Tensor:
    predicted = without(step.target[0], step.untaught)
    divergence = F.kl_div(predicted, step.taught, reduction="none", log_target=True)
    return step.mean_inside(divergence.sum(1))


class PseudoLabels(Term):
    """The baseline that MinEnt softens: cross-entropy against the network's confident argmax."""

    needs = Needs.PIXELS | Needs.WARM_UP

    def loss(self, step: Step) -> Tensor:
        best, guess = step.target[0].detach().max(1)
        trusted = (best.exp() >= step.settings.confidence) & step.inside
        labels = guess.masked_fill(~trusted, IGNORE)
        return self.settings.target_weight * cross_entropy(step.target[0], labels)


class TaughtLabels(Term):
    """The network sees the target with its look changed, and must give the teacher's labels."""

    needs = Needs.TEACHER | Needs.WARM_UP

    def loss(self, step: Step) -> Tensor:
        step.metrics["taught_loss"] = loss = step.taught_loss(step.batch.target)
        return loss


class GuidedLabels(TaughtLabels):
    """With no source, the guide's doubts are learnt too: nothing else holds the network."""

    needs = Needs.GUIDE | Needs.PIXELS

    def loss(self, step: Step) -> Tensor:
        if step.batch.source.numel():
            return super().loss(step)
        step.metrics["taught_loss"] = loss = _divergence(step)
        return loss

    @classmethod
    def check(cls, config: TrainConfig, names: tuple[str, ...]) -> None:
        if "teach" in names:
            raise AdventrtError("guide is teach with the guide's labels; leave one of them out")
        if config.guide.guide_encoder == NO_ENCODER and not config.is_source_free:
            raise AdventrtError(
                "a guide that is fitted on a source needs a guide_encoder; name one"
            )


class MixedImages(Term):
    needs = Needs.SOURCE | Needs.TEACHER | Needs.WARM_UP

    @classmethod
    def check(cls, config: TrainConfig, names: tuple[str, ...]) -> None:
        if config.source_view != config.target_view:
            raise AdventrtError(
                f"mix pastes source views ({config.source_view}) into target views "
                f"({config.target_view}); give both one size with --size, or with a recipe's crop"
            )

    def loss(self, step: Step) -> Tensor:
        step.metrics["mixed_loss"] = loss = step.mixed_loss()
        return loss


class MaskedImages(Term):
    """The network sees the target with most blocks hidden, and must give the teacher's labels."""

    needs = Needs.TEACHER | Needs.WARM_UP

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

    needs = Needs.NAMED_TEACHER | Needs.PIXELS

    def loss(self, step: Step) -> Tensor:
        step.metrics["distillation_loss"] = loss = _divergence(step)
        return loss
