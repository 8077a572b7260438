"""The `style` term. It adds no loss and no pass: it shows the source in the target's colours."""

from functools import cache

import torch

from ..data.batches import Batch

_RESTYLED_SHARE = 0.5
_LEAST_SPREAD = 2  # levels, so that a flat view is not stretched into noise


@cache
def _opponent_axes(device: torch.device) -> torch.Tensor:
    axes = torch.tensor([[1.0, 1, 1], [1, 0, -1], [1, -2, 1]], device=device)
    return torch.nn.functional.normalize(axes)


def restyled(batch: Batch) -> Batch:
    """Some source views get a target view's mean and spread of brightness and colour."""
    device = batch.source.device
    with torch.autocast(device.type, enabled=False):
        axes = _opponent_axes(device)
        source, target = (x.float() @ axes.T for x in (batch.source, batch.target_clean))
        (spread, mean), (new_spread, new_mean) = (
            torch.std_mean(x[:, ::4, ::4], (1, 2), keepdim=True) for x in (source, target)
        )
        gain = (new_spread + _LEAST_SPREAD) / (spread + _LEAST_SPREAD)
        changed = (((source - mean) * gain + new_mean) @ axes).clamp(0, 255).round().to(torch.uint8)
    chosen = torch.rand(len(changed), 1, 1, 1, device=device) < _RESTYLED_SHARE
    return batch._replace(source=torch.where(chosen, changed, batch.source))
