"""The cheap layers that the real-time decoders are made of."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn

WIDTH = 96


def conv(inputs: int, outputs: int, kernel: int = 1, stride: int = 1) -> nn.Sequential:
    """A 1x1 convolution, or a depthwise one for a larger kernel, with BatchNorm and ReLU."""
    groups = inputs if kernel > 1 else 1
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


def separable(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(conv(inputs, inputs, kernel, stride), conv(inputs, outputs))


def resized(features: Tensor, shape: Sequence[int]) -> Tensor:
    return F.interpolate(features, list(shape), mode="bilinear", align_corners=False)


def convolutions_in(*modules: nn.Module) -> list[nn.Conv2d]:
    return [part for module in modules for part in module.modules() if isinstance(part, nn.Conv2d)]
