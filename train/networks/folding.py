"""Folding what is constant at inference into the convolutions next to it."""

import copy

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from ...runtime.errors import AdventrtError
from ...runtime.frames import Size
from .network import Network
from .norms import layers_run


class Folded(nn.Module):
    """Nx3xHxW RGB in 0..255 to the network's heads, with no BatchNorm left.

    The input's scale and channel order are in the first convolution. Its mean cannot be, because
    that convolution pads with zeros after the mean is taken off.
    """

    def __init__(self, network: Network, example: Tensor) -> None:
        super().__init__()
        self.network = copy.deepcopy(network).eval().requires_grad_(False)
        layers = layers_run(self.network, example)
        for name, convolution in layers.norms.items():
            self._fold_norm(name, convolution)
        stem = layers.convolutions[0]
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

    def forward(self, rgb: Tensor) -> list[Tensor]:
        return self.network.heads(rgb - self.network.mean, auxiliary=False)


class _Deployed(nn.Module):
    def __init__(self, heads: nn.Module, reader: nn.Module) -> None:
        super().__init__()
        self.heads, self.reader = heads, reader

    def forward(self, rgb: Tensor) -> Tensor:
        output: Tensor = self.reader(self.heads(rgb))
        return output


def deployable(network: Network, size: Size) -> nn.Module:
    """From Nx3xHxW RGB to a bundle's output.

    It is folded, unless that changes the encoder's answer, as when it standardises its weights.
    """
    probe = Size(128, 128) if network.takes_any_size else size
    rgb = 255 * torch.rand(1, 3, *probe.shape, generator=torch.Generator().manual_seed(0))
    heads = _folded_if_same(network.eval(), rgb) or network
    return _Deployed(heads, network.reader(size.shape)).eval()


@torch.no_grad()
def _folded_if_same(network: Network, rgb: Tensor) -> Folded | None:
    expected = network(rgb)[0]
    try:
        folded = Folded(network, rgb)
        found = folded(rgb)[0]
    except (AdventrtError, AssertionError, AttributeError, IndexError, RuntimeError):
        return None  # as when it starts with no convolution, or reads a norm's own weights
    return folded if (found - expected).abs().max() <= 1e-3 * expected.abs().max() else None
