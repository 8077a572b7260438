"""The real-time segmenter: a timm encoder under a thin top-down decoder."""

from typing import Any

import timm
import torch
import torch.nn.functional as F
from timm.models._efficientnet_blocks import ConvBnAct
from torch import Tensor, nn

from .segmenter import Segmenter

WIDTH = 96


def _conv(inputs: int, outputs: int, kernel: int = 1, stride: int = 1) -> nn.Sequential:
    """A 1x1 convolution, or a depthwise one for a larger kernel, with BatchNorm and ReLU."""
    groups = inputs if kernel > 1 else 1
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


def _separable(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(_conv(inputs, inputs, kernel, stride), _conv(inputs, outputs))


def _enlarged(coarse: Tensor, like: Tensor) -> Tensor:
    return F.interpolate(coarse, like.shape[2:], mode="bilinear", align_corners=False)


class Decoder(nn.Module):
    """Merges strides 32, 16 and 8, and takes thin structures from stride 4."""

    def __init__(self, channels: list[int], classes: int) -> None:
        super().__init__()
        at4, at8, at16, at32 = channels
        self.context = nn.Sequential(_conv(at32, WIDTH), _separable(WIDTH, WIDTH, 5))
        self.lateral16 = _conv(at16, WIDTH)
        self.merge16 = _separable(WIDTH, WIDTH, 5)
        self.lateral8 = _conv(at8, WIDTH)
        self.detail = _separable(at4, WIDTH, 3, stride=2)
        self.merge8 = nn.Sequential(_separable(WIDTH, WIDTH, 3), _separable(WIDTH, 64, 3))
        self.classifier = nn.Conv2d(64, classes, 1)

    def forward(self, features: list[Tensor]) -> Tensor:
        at4, at8, at16, at32 = features
        x = self.merge16(_enlarged(self.context(at32), at16) + self.lateral16(at16))
        x = self.merge8(_enlarged(x, at8) + self.lateral8(at8) + self.detail(at4))
        logits: Tensor = self.classifier(x)
        return logits


class RealTimeSegmenter(Segmenter):
    align_corners = False  # the same rule at every size, so that crops train for whole frames
    resize_filter = "bilinear"

    def __init__(self, encoder: str, classes: int, *, pretrained: bool) -> None:
        super().__init__()
        self.encoder = timm.create_model(
            encoder, pretrained=pretrained, features_only=True, out_indices=(1, 2, 3, 4)
        )
        settings: Any = self.encoder.pretrained_cfg
        mean, std = (tuple(255 * value for value in settings[key]) for key in ("mean", "std"))
        self.set_normalisation(mean, std)
        blocks = getattr(self.encoder, "blocks", None)
        if blocks is not None and isinstance(blocks[-1][-1], ConvBnAct):
            blocks[-1] = nn.Identity()  # MobileNets end by widening for their classifier
        with torch.no_grad():
            features = self.encoder.eval()(torch.zeros(1, 3, 64, 64))
        self.encoder.train()
        self.decoder = Decoder([feature.shape[1] for feature in features], classes)

    def heads(self, normalised: Tensor, *, auxiliary: bool) -> list[Tensor]:
        return [self.decoder(self.encoder(normalised))]

    def parameter_groups(self) -> list[tuple[list[nn.Parameter], float]]:
        return [(list(self.encoder.parameters()), 1.0), (list(self.decoder.parameters()), 5.0)]
