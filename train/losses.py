"""The paper's quantities, from float32 log-probabilities of shape NxCxHxW."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from .data.labelled import IGNORE


def self_information(log_probabilities: Tensor) -> Tensor:
    """-P log P / log C for each class. Its sum over classes is the entropy, in [0, 1]."""
    return log_probabilities.exp() * log_probabilities / -math.log(log_probabilities.shape[1])


def cross_entropy(
    log_probabilities: Tensor, labels: Tensor, class_weights: Tensor | None = None
) -> Tensor:
    """The weighted mean over labelled pixels; zero, not NaN, when there are none."""
    labels = labels.long()
    total = F.nll_loss(
        log_probabilities, labels, class_weights, ignore_index=IGNORE, reduction="sum"
    )
    labelled = labels != IGNORE
    weights = labelled if class_weights is None else class_weights[labels * labelled] * labelled
    return total / weights.sum(dtype=torch.float32).clamp(min=1e-6)


def domain_loss(discriminator_logits: Tensor, *, is_target: bool) -> Tensor:
    """Binary cross-entropy against one domain: 0 is the source and 1 the target."""
    logits = discriminator_logits.float()
    return F.softplus(-logits if is_target else logits).mean()
