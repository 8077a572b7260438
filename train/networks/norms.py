"""The BatchNorm layers that an export folds into convolutions, and how to get them back."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from .network import Network

_SHORTEST_FILTER = 1e-8  # a dead one is not scaled up to a live one


class Layers(NamedTuple):
    """What one forward pass calls, in order."""

    convolutions: list[nn.Conv2d]
    linears: list[nn.Linear]
    norms: dict[str, nn.Conv2d]
    """By name, each BatchNorm that directly follows a convolution, with that convolution."""


def layers_run(network: Network, rgb: Tensor) -> Layers:
    layers = Layers([], [], {})
    names = {module: name for name, module in network.named_modules()}
    convolved: Tensor | None = None

    def note(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        nonlocal convolved
        if isinstance(module, nn.Conv2d):
            layers.convolutions.append(module)
            convolved = output
        elif isinstance(module, nn.Linear):
            layers.linears.append(module)
        elif isinstance(module, nn.BatchNorm2d) and inputs[0] is convolved:
            layers.norms[names[module]] = layers.convolutions[-1]

    hooks = [module.register_forward_hook(note) for module in names]
    with torch.no_grad():
        network(rgb)
    for hook in hooks:
        hook.remove()
    return layers


@torch.no_grad()
def unfold(convolution: nn.Conv2d, norm: nn.BatchNorm2d, bias: Tensor) -> None:
    """Share folded weights, which `convolution` holds, and their `bias` between the two layers.

    Each filter gets length 1, about that of a trained one. Folded filters differ in length by
    orders of magnitude, and an optimiser's step would wreck the short ones and not move the long.
    """
    assert norm.running_mean is not None and norm.running_var is not None
    scale = convolution.weight.flatten(1).norm(dim=1).clamp(min=_SHORTEST_FILTER)
    convolution.weight /= scale.view(-1, 1, 1, 1)
    if convolution.bias is not None:
        convolution.bias.zero_()
    norm.running_mean.zero_()
    norm.running_var.fill_(1)
    norm.weight.copy_(scale * (1 + norm.eps) ** 0.5)
    norm.bias.copy_(bias)


@torch.no_grad()
def restore_statistics(network: Network, batches: Iterable[Tensor]) -> None:
    """Give the folded norms the mean and variance of their inputs, and keep their answers.

    Their weights and biases take up the difference. Normalising by a batch's own statistics, as
    training does, then changes the network as little as it does one that was never folded.
    """
    moments: dict[nn.Module, list[Tensor]] = defaultdict(list)

    def note(norm: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        moments[norm].append(torch.stack(torch.var_mean(inputs[0], (0, 2, 3), correction=0)))

    norms = map(network.get_submodule, network.folded_norms)
    hooks = [norm.register_forward_pre_hook(note) for norm in norms]
    for rgb in batches:
        network.eval()(rgb)
    for hook in hooks:
        hook.remove()
    for norm, by_batch in moments.items():
        assert isinstance(norm, nn.BatchNorm2d)
        assert norm.running_mean is not None and norm.running_var is not None
        variances, means = torch.stack(by_batch, 1)
        mean, variance = means.mean(0), variances.mean(0) + means.var(0, correction=0)
        slope = norm.weight / (norm.running_var + norm.eps).sqrt()
        norm.bias.add_(slope * (mean - norm.running_mean))
        norm.weight.copy_(slope * (variance + norm.eps).sqrt())
        norm.running_mean.copy_(mean)
        norm.running_var.copy_(variance)
    network.folded_norms = ()
