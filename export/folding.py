"""Folding what is constant at inference into the convolutions next to it."""

import copy

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from ..train.networks.segmenter import Segmenter


class Folded(nn.Module):
    """Nx3xHxW RGB in 0..255 to the main head's logits, with no BatchNorm left.

    The input's scale and channel order are in the first convolution. Its mean cannot be, because
    that convolution pads with zeros after the mean is taken off.
    """

    def __init__(self, network: Segmenter) -> None:
        super().__init__()
        self.network = copy.deepcopy(network).eval().requires_grad_(False)
        stem, pairs = _trace(self.network)
        for name, convolution in pairs.items():
            self._fold_norm(name, convolution)
        weight = stem.weight.flip(1) if network.bgr else stem.weight
        stem.weight = nn.Parameter(weight / network.std, requires_grad=False)
        self.eval()

    def _fold_norm(self, name: str, convolution: nn.Conv2d) -> None:
        norm = self.network.get_submodule(name)
        assert isinstance(norm, nn.BatchNorm2d)
        assert norm.running_mean is not None and norm.running_var is not None
        convolution.weight, convolution.bias = fuse_conv_bn_weights(
            convolution.weight,
            convolution.bias,
            norm.running_mean,
            norm.running_var,
            norm.eps,
            norm.weight,
            norm.bias,
        )
        # timm's BatchNorm layers carry their activation.
        self.network.set_submodule(name, getattr(norm, "act", nn.Identity()))

    def forward(self, rgb: Tensor) -> Tensor:
        return self.network.heads(rgb - self.network.mean, auxiliary=False)[0]


def deployable(network: Segmenter) -> nn.Module:
    """`Folded`, unless the encoder is one that folding changes, as by standardising its weights."""
    plain, folded = _MainHead(network).eval(), Folded(network)
    rgb = 255 * torch.rand(1, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        expected = plain(rgb)
        same = (folded(rgb) - expected).abs().max() <= 1e-3 * expected.abs().max()
    return folded if same else plain


class _MainHead(nn.Module):
    def __init__(self, network: Segmenter) -> None:
        super().__init__()
        self.network = network

    def forward(self, rgb: Tensor) -> Tensor:
        logits: Tensor = self.network(rgb)[0]
        return logits


def _trace(network: Segmenter) -> tuple[nn.Conv2d, dict[str, nn.Conv2d]]:
    """The first convolution, and by name each BatchNorm that directly follows a convolution."""
    made: list[tuple[nn.Conv2d, Tensor]] = []
    pairs: dict[str, nn.Conv2d] = {}
    names = {module: name for name, module in network.named_modules()}

    def note(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if isinstance(module, nn.Conv2d):
            made.append((module, output))
        elif isinstance(module, nn.BatchNorm2d) and made and inputs[0] is made[-1][1]:
            pairs[names[module]] = made[-1][0]

    hooks = [module.register_forward_hook(note) for module in names]
    network(torch.zeros(1, 3, 64, 64))
    for hook in hooks:
        hook.remove()
    return made[0][0], pairs
