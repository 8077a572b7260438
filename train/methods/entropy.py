"""ADVENT's terms: MinEnt with its entropy range, the class-ratio prior, and AdvEnt."""

import torch
from torch import Tensor, nn

from ..config import TrainConfig
from ..losses import domain_loss, self_information
from ..networks.discriminator import discriminator
from ..networks.network import Network
from .step import Step, Term


class MinEnt(Term):
    """With `er`, only the share of each image's pixels that has the highest entropy counts."""

    def loss(self, step: Step) -> Tensor:
        losses = []
        for weight, head in zip(self.head_weights, step.target, strict=True):
            entropy = self_information(head).sum(1)
            if "er" in self.config.terms:
                pixels = (entropy * step.inside).flatten(1)
                count = max(round(self.config.entropy_range * pixels.shape[1]), 1)
                losses.append(weight * pixels.topk(count, sorted=False).values.mean())
            else:
                losses.append(weight * step.mean_inside(entropy))
        return torch.stack(losses).sum()


class ClassPrior(Term):
    """Penalises a class whose share of a target image is well below its share of the source."""

    floor: Tensor

    def __init__(self, config: TrainConfig, source_shares: Tensor, network: Network) -> None:
        super().__init__(config, source_shares, network)
        self.register_buffer("floor", config.prior_share * source_shares, persistent=False)

    def loss(self, step: Step) -> Tensor:
        inside = step.inside[:, None]
        shares = (step.target[0].exp() * inside).sum((2, 3)) / inside.sum((2, 3))
        shortfall = (self.floor - shares).relu().sum(1).mean()
        step.metrics["prior_loss"] = shortfall
        return self.config.prior_weight * shortfall


class AdvEnt(Term):
    """One discriminator a head. Its loss and the network's share a backward pass, not gradients."""

    def __init__(self, config: TrainConfig, source_shares: Tensor, network: Network) -> None:
        super().__init__(config, source_shares, network)
        plan, classes = network.anchor_plan, len(source_shares)
        channels = (1 + classes) * sum(plan.per_cell) if plan else classes
        self.discriminators = nn.ModuleList(discriminator(channels) for _ in self.head_weights)

    def loss(self, step: Step) -> Tensor:
        losses = []
        for head, judge in enumerate(self.discriminators):
            target_map = step.as_map(self_information(step.target[head]), step.batch.target)
            source_map = step.as_map(
                self_information(step.source[head].detach()), step.batch.source
            )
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
                self.parameters(), self.config.discriminator_lr, (0.9, 0.99), fused=True
            )
        ]
