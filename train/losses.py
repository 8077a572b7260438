"""The paper's quantities, in float32. Log-probabilities are NxCxHxW."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from .data.labelled import IGNORE

_NEGATIVES_A_POSITIVE = 3
_IMPOSSIBLE = -1e4  # a logit; an infinite one would make 0 * log(0) NaN


def self_information(log_probabilities: Tensor) -> Tensor:
    """-P log P / log C for each class. Its sum over classes is the entropy, in [0, 1]."""
    return log_probabilities.exp() * log_probabilities / -math.log(log_probabilities.shape[1])


def class_weights(label_totals: NDArray[np.int64], balance: float) -> Tensor:
    """(median count / count) ** balance, capped so that a few stray pixels cannot take over."""
    ratio = np.median(label_totals[label_totals > 0]) / np.maximum(label_totals, 1)
    return torch.tensor(np.minimum(ratio, 100) ** balance, dtype=torch.float32)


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


def without(log_probabilities: Tensor, classes: Tensor | None) -> Tensor:
    """Given that the answer is none of `classes`, so that a loss says nothing about those."""
    if classes is None:
        return log_probabilities
    return log_probabilities.masked_fill(classes[:, None, None], _IMPOSSIBLE).log_softmax(1)


def folded(scores: Tensor, classes: Tensor, into: int) -> Tensor:
    """N x C x ... logits, in which the channel `into` takes over each row's N x C `classes`."""
    is_into = torch.arange(scores.shape[1], device=scores.device) == into
    shape = (-1, scores.shape[1], *[1] * (scores.ndim - 2))
    group = (classes | is_into).view(shape)
    together = scores.masked_fill(~group, _IMPOSSIBLE).logsumexp(1, keepdim=True)
    return torch.where(is_into.view(shape), together, scores.masked_fill(group, _IMPOSSIBLE))


def domain_loss(discriminator_logits: Tensor, *, is_target: bool) -> Tensor:
    """Binary cross-entropy against one domain: 0 is the source and 1 the target."""
    logits = discriminator_logits.float()
    return F.softplus(-logits if is_target else logits).mean()


def multibox_loss(
    offsets: Tensor, logits: Tensor, labels: Tensor, wanted_offsets: Tensor
) -> Tensor:
    """SSD's loss, from N x 4 x A offsets, N x (1 + C) x A logits and N x A labels.

    Hard negatives are mined across the batch, so that an image with no box still teaches.
    """
    errors = F.cross_entropy(logits.float(), labels, ignore_index=IGNORE, reduction="none")
    positive = (labels > 0) & (labels != IGNORE)
    count = positive.sum().clamp(min=len(labels))
    hardest = (errors * ~positive).flatten().sort(descending=True).values
    mined = torch.arange(len(hardest), device=count.device) < _NEGATIVES_A_POSITIVE * count
    shifts = F.smooth_l1_loss(offsets.float(), wanted_offsets, reduction="none").sum(1)
    return (((errors + shifts) * positive).sum() + (hardest * mined).sum()) / count
