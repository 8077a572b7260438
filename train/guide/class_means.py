"""A second opinion on labels, from the mean feature of each class in the target itself.

In a new domain a labeller is right about most of each class and wrong about some of it. The mean
feature of all that it calls road is therefore still a road's, and the patches that it got wrong lie
nearer to their own class's mean.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from .maps import stretched

_SHARE_POWER = 0.5  # halfway from equal classes to the model's shares, which slight the rare ones
_SHRINKAGE = 0.8  # of the features' covariance, towards a sphere
_SHARPNESSES = [2 ** (power / 2) for power in range(2, 15)]
_SAMPLED_PATCHES = 20_000


@dataclass(frozen=True)
class ClassMeans:
    """Labels a patch by its distance from each class's mean feature: a linear discriminant."""

    centre: Tensor
    weights: Tensor
    """Features x classes."""
    bias: Tensor

    @classmethod
    def fitted(cls, features: Tensor, beliefs: Tensor) -> "ClassMeans":
        """To the model's N x C `beliefs` about N patches. The surer half of each class counts."""
        centre = features.mean(0)
        unit, (confidence, labels) = F.normalize(features - centre), beliefs.max(1)
        counts = labels.bincount(minlength=beliefs.shape[1])
        means = features.new_zeros(len(counts), features.shape[1])
        for label in counts.nonzero().flatten():
            own = labels == label
            means[label] = unit[own & (confidence >= confidence[own].median())].mean(0)

        every = max(len(labels) // _SAMPLED_PATCHES, 1)
        unit, labels = unit[::every], labels[::every]
        offsets = unit - means[labels]
        spread = offsets.T @ offsets / offsets.square().sum(0).mean().clamp(min=1e-6)
        weights = torch.linalg.solve(spread.lerp(torch.eye(len(spread)), _SHRINKAGE), means.T)
        bias, prior = -(means.T * weights).sum(0) / 2, _SHARE_POWER * counts.log()
        scores = unit @ weights + bias
        # The sharpness that best explains labels which are partly wrong is too low: double it.
        sharpness = 2 * min(
            _SHARPNESSES, key=lambda x: F.cross_entropy(x * scores + prior, labels).item()
        )
        return cls(centre, sharpness * weights, sharpness * bias + prior)

    def second_opinion(self, features: Tensor, beliefs: Tensor) -> Tensor:
        """On the labeller's C x H x W `beliefs`, from channels x rows x columns of features.

        A class that the fitted frames lack has no mean, so the labeller's belief in it stands.
        """
        unit = F.normalize(features.permute(1, 2, 0) - self.centre, dim=2)
        logits = stretched((unit @ self.weights).permute(2, 0, 1), beliefs.shape[1:])
        bias = self.bias[:, None, None]
        standing = beliefs * bias.isinf()
        return standing + (logits + bias).softmax(0) * (1 - standing.sum(0)).clamp(min=0)
