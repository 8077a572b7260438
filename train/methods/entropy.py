"""ADVENT's terms: MinEnt with its entropy range, the class-ratio prior, and AdvEnt."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...runtime.bundle import DETECT
from ...runtime.errors import AdventrtError
from ..config import TrainConfig
from ..losses import domain_loss, self_information
from ..networks.discriminator import discriminator
from .step import Step
from .term import Context, Needs, Term

_DISCRIMINATOR_STRIDE = 32


class MinEnt(Term):
    """With `er`, only the share of each image's pixels that has the highest entropy counts."""

    needs = Needs.DOUBTS

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._ranged = "er" in context.names

    def loss(self, step: Step) -> Tensor:
        losses = []
        for weight, head in zip(self.head_weights, step.target, strict=True):
            entropy = self_information(head).sum(1)
            if self._ranged:
                pixels = (entropy * step.inside).flatten(1)
                count = max(round(self.settings.entropy_range * pixels.shape[1]), 1)
                losses.append(weight * pixels.topk(count, sorted=False).values.mean())
            else:
                losses.append(weight * step.mean_inside(entropy))
        return torch.stack(losses).sum()


class EntropyRange(Term):
    """It only changes what MinEnt counts."""

    needs = Needs.DOUBTS

    @classmethod
    def check(cls, config: TrainConfig, names: tuple[str, ...]) -> None:
        if "minent" not in names:
            raise AdventrtError("er is MinEnt's entropy range; write --method minent+er")


class ClassPrior(Term):
    """Penalises a class whose share of a target image is well below the share expected of it."""

    needs = Needs.PIXELS | Needs.DOUBTS
    floor: Tensor

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        floor = self.settings.prior_share * context.class_shares
        self.register_buffer("floor", floor, persistent=False)

    def loss(self, step: Step) -> Tensor:
        inside = step.inside[:, None]
        shares = (step.target[0].exp() * inside).sum((2, 3)) / inside.sum((2, 3)).clamp(min=1)
        shortfall = (self.floor - shares).relu().sum(1).mean()
        step.metrics["prior_loss"] = shortfall
        return self.settings.prior_weight * shortfall


class AdvEnt(Term):
    """One discriminator a head. Its loss and the network's share a backward pass, not gradients."""

    needs = Needs.SOURCE | Needs.DOUBTS

    @classmethod
    def check(cls, config: TrainConfig, names: tuple[str, ...]) -> None:
        shortest = min(*config.source_view, *config.target_view)
        needed = _DISCRIMINATOR_STRIDE * config.losses.loss_stride
        if config.task != DETECT and shortest < needed:
            raise AdventrtError(
                f"AdvEnt's discriminator needs {needed} pixels a side, and the "
                f"training views have {shortest}; raise --size or the recipe's crop"
            )

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        plan, classes = context.network.anchor_plan, len(context.class_shares)
        channels = (1 + classes) * sum(plan.per_cell) if plan else classes
        self.discriminators = nn.ModuleList(discriminator(channels) for _ in self.head_weights)

    def loss(self, step: Step) -> Tensor:
        losses = []
        for head, judge in enumerate(self.discriminators):
            target_map = _judged_map(step, step.target[head], step.batch.target)
            source_map = _judged_map(step, step.source[head].detach(), step.batch.source)
            on_source = judge(source_map)
            frozen = {name: value.detach() for name, value in judge.named_parameters()}
            fooling = domain_loss(
                torch.func.functional_call(judge, frozen, target_map), is_target=False
            )
            on_target = judge(target_map.detach())
            judging = (
                domain_loss(on_source, is_target=False) + domain_loss(on_target, is_target=True)
            ) / 2
            losses.append(self.head_weights[head] * fooling + judging)
            if head == 0:
                right = (on_source < 0).float().mean() + (on_target > 0).float().mean()
                step.metrics |= {
                    "adversarial_loss": fooling,
                    "discriminator_loss": judging,
                    "discriminator_accuracy": right / 2,
                }
        return torch.stack(losses).sum()

    def optimizers(self) -> list[torch.optim.Optimizer]:
        return [
            torch.optim.Adam(
                self.parameters(), self.settings.discriminator_lr, (0.9, 0.99), fused=True
            )
        ]


def _judged_map(step: Step, predicted: Tensor, rgb: Tensor) -> Tensor:
    """What either domain's camera masks is blanked in both, or the blank would tell them apart."""
    information = self_information(predicted)
    for masked in (step.batch.source_masked, step.batch.target_masked):
        if masked.numel():
            stretched = F.interpolate(masked[:, None].float(), rgb.shape[1:3])[:, 0]
            information = information * (1 - step.on_grid(stretched))[:, None]
    return step.as_map(information, rgb)
