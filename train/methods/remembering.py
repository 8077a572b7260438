"""Keeping those classes of `--init`'s model that the new labels lack."""

import copy
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..data.labelled import IGNORE
from ..networks.network import Network
from .step import Step


class Remembering(nn.Module):
    """The first model says how probable each kept class is, and the labels share out the rest.

    Only a label of a class that the first model did not know overrules it: that may be a kept class
    under a new name, or a part of one.
    """

    kept: Tensor
    new: Tensor
    found: Tensor
    overruled: Tensor

    def __init__(self, network: Network, kept: Sequence[bool], new: Sequence[bool]) -> None:
        super().__init__()
        self.first = copy.deepcopy(network).requires_grad_(False)
        self.register_buffer("kept", torch.tensor(kept), persistent=False)
        self.register_buffer("new", torch.tensor(new), persistent=False)
        channels = len(kept) + bool(network.anchor_plan)
        # By channel, so far: the first model's belief on the source, and the part overruled.
        self.register_buffer("found", torch.zeros(channels))
        self.register_buffer("overruled", torch.zeros(channels))

    def _beliefs(self, step: Step, rgb: Tensor, masked: Tensor) -> tuple[list[Tensor], Tensor]:
        """The first model's heads, and its probabilities with all but the kept classes' at zero."""
        with torch.no_grad():
            heads = step.heads(rgb, self.first.eval())
            beliefs = step.log_probabilities(heads, rgb, self.first.align_corners)[0].exp()
        beliefs = beliefs * self._kept_channels(step)
        return heads, beliefs * ~step.on_grid(masked)[:, None] if masked.numel() else beliefs

    def _kept_channels(self, step: Step) -> Tensor:
        return F.pad(self.kept, (step.first_class, 0))[:, None, None]

    def _divergence(self, step: Step, predicted: Tensor, beliefs: Tensor, masked: Tensor) -> Tensor:
        """Over the kept classes, and all the others as one."""
        rest = (1 - beliefs.sum(1)).clamp(min=0)
        others = predicted.masked_fill(self._kept_channels(step), -torch.inf).logsumexp(1)
        divergence = F.kl_div(predicted, beliefs, reduction="none").sum(1)
        divergence = divergence + F.kl_div(others, rest, reduction="none")
        return divergence * ~step.on_grid(masked) if masked.numel() else divergence

    def _source_loss(self, step: Step) -> Tensor:
        rgb, masked = step.batch.source, step.batch.source_masked
        old, beliefs = self._beliefs(step, rgb, masked)
        is_new = F.pad(self.new, (step.first_class, IGNORE + 1))[step.source_labels.long()][:, None]
        self.found += beliefs.sum((0, 2, 3))
        self.overruled += (beliefs * is_new).sum((0, 2, 3))
        beliefs = beliefs * ~is_new
        divergence = self._divergence(step, step.source[0], beliefs, masked)
        return step.drift_loss(divergence, beliefs.sum(1), rgb, step.source_heads, old)

    def _target_loss(self, step: Step) -> Tensor:
        """The target has no label to overrule with, so a class mostly overruled is not held to."""
        rgb, masked = step.batch.target_clean, step.batch.target_padding
        old, beliefs = self._beliefs(step, rgb, masked)
        beliefs = beliefs * (2 * self.overruled <= self.found)[:, None, None]
        divergence = self._divergence(step, step.target[0], beliefs, masked)
        return step.drift_loss(divergence, beliefs.sum(1), rgb, step.target_heads, old)

    def loss(self, step: Step) -> Tensor:
        losses = [self._source_loss(step)] if step.batch.source.numel() else []
        if step.batch.target.numel():
            losses.append(self._target_loss(step))
        step.metrics["kept_loss"] = loss = torch.stack(losses).sum()
        return loss
