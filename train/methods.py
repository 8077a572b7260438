"""The adaptation methods. Each adds its target loss to the source's cross-entropy."""

import copy
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from .config import TrainConfig
from .data.batches import Batch
from .data.labelled import IGNORE
from .losses import cross_entropy, domain_loss, self_information
from .networks.discriminator import discriminator
from .networks.segmenter import Segmenter


@dataclass
class Step:
    """What a method may use in one training step."""

    network: Segmenter
    batch: Batch
    loss_stride: int
    metrics: dict[str, Tensor] = field(default_factory=dict)

    def predict(self, rgb: Tensor, network: Segmenter | None = None) -> list[Tensor]:
        """Log-probabilities by head, for NxHxWx3 images, at one pixel in `loss_stride`."""
        size = [-(-side // self.loss_stride) for side in rgb.shape[1:3]]
        corners = self.network.align_corners
        return [
            F.interpolate(
                logits.float().contiguous(), size, mode="bilinear", align_corners=corners
            ).log_softmax(1)
            for logits in (network or self.network)(rgb.permute(0, 3, 1, 2).float())
        ]

    def on_loss_grid(self, mask: Tensor) -> Tensor:
        return mask[:, :: self.loss_stride, :: self.loss_stride]


class Method(nn.Module):
    """Source only. Subclasses add a loss; one that has parameters also brings an optimiser."""

    def __init__(self, config: TrainConfig, network: Segmenter, classes: int) -> None:
        super().__init__()
        self.config = config
        self.head_weights = (config.target_weight, config.auxiliary_target_weight)

    def losses(self, step: Step, source: list[Tensor]) -> list[Tensor]:
        """`source` holds the source batch's log-probabilities, by head."""
        return []

    def optimizers(self) -> list[torch.optim.Optimizer]:
        return []

    def after_step(self, network: Segmenter) -> None:
        """Called once the optimisers have stepped."""


class MinEnt(Method):
    def losses(self, step: Step, source: list[Tensor]) -> list[Tensor]:
        inside = ~step.on_loss_grid(step.batch.target_padding)
        entropies = [
            (self_information(head).sum(1) * inside).sum() / inside.sum()
            for head in step.predict(step.batch.target)
        ]
        step.metrics["target_entropy"] = entropies[0]
        return [w * entropy for w, entropy in zip(self.head_weights, entropies, strict=False)]


class AdvEnt(Method):
    """One discriminator a head. Its loss and the network's share a backward pass, not gradients."""

    def __init__(self, config: TrainConfig, network: Segmenter, classes: int) -> None:
        super().__init__(config, network, classes)
        self.discriminators = nn.ModuleList(
            discriminator(classes) for _ in range(network.head_count)
        )

    def losses(self, step: Step, source: list[Tensor]) -> list[Tensor]:
        target = step.predict(step.batch.target)
        losses = []
        for head, judge in enumerate(self.discriminators):
            target_map = self_information(target[head])
            frozen = {name: value.detach() for name, value in judge.named_parameters()}
            verdict = torch.func.functional_call(judge, frozen, target_map)
            fooling = domain_loss(verdict, is_target=False)

            on_source = judge(self_information(source[head].detach()))
            on_target = judge(target_map.detach())
            judging = (
                domain_loss(on_source, is_target=False) + domain_loss(on_target, is_target=True)
            ) / 2
            losses += [self.head_weights[head] * fooling, judging]
            if head == 0:
                right = (on_source < 0).float().mean() + (on_target > 0).float().mean()
                step.metrics |= {
                    "target_entropy": target_map.sum(1).mean(),
                    "adversarial_loss": fooling,
                    "discriminator_loss": judging,
                    "discriminator_accuracy": right / 2,
                }
        return losses

    def optimizers(self) -> list[torch.optim.Optimizer]:
        return [torch.optim.Adam(self.parameters(), self.config.discriminator_lr, (0.9, 0.99))]


class MixedSelfTraining(Method):
    """A moving average of the network labels the target, and source classes are pasted over it."""

    def __init__(self, config: TrainConfig, network: Segmenter, classes: int) -> None:
        super().__init__(config, network, classes)
        self.teacher = copy.deepcopy(network).requires_grad_(False)

    def losses(self, step: Step, source: list[Tensor]) -> list[Tensor]:
        batch = step.batch
        with torch.no_grad():
            best, guess = step.predict(batch.target_clean, self.teacher.eval())[0].max(1)
        trusted = (best.exp() >= self.config.confidence) & ~step.on_loss_grid(batch.target_padding)

        chosen = torch.rand(len(batch.labels), 256, device=guess.device) < 0.5
        chosen[:, IGNORE] = False
        pasted = chosen.gather(1, batch.labels.flatten(1).long()).view_as(batch.labels)
        mixed = torch.where(pasted[..., None], batch.source, batch.target)
        labels = torch.where(
            step.on_loss_grid(pasted),
            step.on_loss_grid(batch.labels),
            guess.masked_fill(~trusted, IGNORE),
        )
        loss = cross_entropy(step.predict(mixed)[0], labels)
        step.metrics |= {"mixed_loss": loss, "trusted_share": trusted.float().mean()}
        return [loss]

    def after_step(self, network: Segmenter) -> None:
        ours, theirs = (
            [value for value in model.state_dict().values() if value.is_floating_point()]
            for model in (self.teacher, network)
        )
        get_ema_multi_avg_fn(self.config.teacher_momentum)(ours, theirs, None)


METHODS: dict[str, type[Method]] = {
    "source": Method,
    "minent": MinEnt,
    "advent": AdvEnt,
    "mix": MixedSelfTraining,
}
