"""The `style` term. It adds no loss and no pass: it shows the source in the target's colours."""

from functools import cache

import torch
from torch import Tensor

from ..data.batches import Batch
from .term import Needs, Term

_RESTYLED_SHARE = 0.5
_LEAST_SPREAD = 2  # levels, so that a flat view is not stretched into noise


@cache
def _opponent_axes(device: torch.device) -> Tensor:
    axes = torch.tensor([[1.0, 1, 1], [1, 0, -1], [1, -2, 1]], device=device)
    return torch.nn.functional.normalize(axes)


def _spread_and_mean(views: Tensor, masked: Tensor) -> tuple[Tensor, Tensor]:
    """N x 1 x 3, along the opponent axes, of each NxHxWx3 view's scene."""
    sample = views[:, ::4, ::4].flatten(1, 2).float() @ _opponent_axes(views.device).T
    if not masked.numel():
        return torch.std_mean(sample, 1, keepdim=True)
    scene = ~masked[:, ::4, ::4].flatten(1)[..., None]
    shares = scene / scene.sum(1, keepdim=True).clamp(min=1)
    mean = (sample * shares).sum(1, keepdim=True)
    return ((sample - mean).square() * shares).sum(1, keepdim=True).sqrt(), mean


class Restyling(Term):
    """Some source views get a target view's mean and spread of brightness and colour."""

    needs = Needs.SOURCE

    def prepared(self, batch: Batch) -> Batch:
        device = batch.source.device
        with torch.autocast(device.type, enabled=False):
            axes = _opponent_axes(device)
            spread, mean = _spread_and_mean(batch.source, batch.source_masked)
            new_spread, new_mean = _spread_and_mean(batch.target_clean, batch.target_masked)
            gain = (new_spread + _LEAST_SPREAD) / (spread + _LEAST_SPREAD)
            shift, matrix = (new_mean - mean * gain) @ axes, (axes.T * gain) @ axes
            changed = torch.baddbmm(shift, batch.source.flatten(1, 2).float(), matrix)
            changed = changed.clamp_(0, 255).round_().view_as(batch.source)
        chosen = torch.rand(len(changed), 1, 1, 1, device=device) < _RESTYLED_SHARE
        if batch.target_masked.numel():  # a view with no scene has no colours to lend
            chosen &= ~batch.target_masked[:, ::4, ::4].flatten(1).all(1).view_as(chosen)
        return batch._replace(source=torch.where(chosen, changed.to(torch.uint8), batch.source))
