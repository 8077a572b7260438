"""The real-time segmenter: a timm encoder under a thin top-down decoder."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from timm.models._efficientnet_blocks import ConvBnAct
from torch import Tensor, nn

from .pretrained import Pretrained, timm_model
from .segmenter import Segmenter

WIDTH = 96
_STRIDES = (4, 8, 16, 32)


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


def _resized(features: Tensor, shape: Sequence[int]) -> Tensor:
    return F.interpolate(features, list(shape), mode="bilinear", align_corners=False)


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
        x = self.merge16(_resized(self.context(at32), at16.shape[2:]) + self.lateral16(at16))
        x = self.merge8(_resized(x, at8.shape[2:]) + self.lateral8(at8) + self.detail(at4))
        logits: Tensor = self.classifier(x)
        return logits


class RealTimeSegmenter(Segmenter):
    align_corners = False  # the same rule at every size, so that crops train for whole frames
    resize_filter = "bilinear"

    def __init__(self, encoder: str, classes: int, *, pretrained: Pretrained) -> None:
        super().__init__()
        with torch.device("meta"):  # only to learn its strides
            probe = timm_model(encoder, False, features_only=True)
        strides = probe.feature_info.reduction()
        self.patch = 0 if set(_STRIDES) <= set(strides) else strides[-1]
        """A plain transformer's patch size: all its features have that stride."""
        last_at = {stride: index for index, stride in enumerate(strides)}
        options = (
            {"out_indices": 4, "dynamic_img_size": True}
            if self.patch
            else {"out_indices": [last_at[s] for s in _STRIDES]}
        )
        self.encoder = timm_model(encoder, pretrained, features_only=True, **options)
        settings = self.encoder.pretrained_cfg
        mean, std = (tuple(255 * value for value in settings[key]) for key in ("mean", "std"))
        self.set_normalisation(mean, std)
        blocks = getattr(self.encoder, "blocks", None)
        if blocks is not None and isinstance(blocks[-1][-1], ConvBnAct):
            blocks[-1] = nn.Identity()  # MobileNets end by widening for their classifier
        with torch.no_grad():
            self.encoder.eval()
            features = self._pyramid(torch.zeros(1, 3, 64, 64))
        self.encoder.train()
        self.decoder = Decoder([feature.shape[1] for feature in features], classes)

    def _pyramid(self, normalised: Tensor) -> list[Tensor]:
        if not self.patch:
            return list(self.encoder(normalised))
        shape = normalised.shape[2:]
        whole_patches = [round(side / self.patch) * self.patch for side in shape]
        features = self.encoder(_resized(normalised, whole_patches))
        return [
            _resized(feature, [-(-side // stride) for side in shape])
            for feature, stride in zip(features, _STRIDES, strict=True)
        ]

    def heads(self, normalised: Tensor, *, auxiliary: bool) -> list[Tensor]:
        return [self.decoder(self._pyramid(normalised))]

    def parameter_groups(self) -> list[tuple[list[nn.Parameter], float]]:
        """A transformer forgets its pretraining at the rate that suits a convolutional encoder."""
        encoder, decoder = list(self.encoder.parameters()), list(self.decoder.parameters())
        return [(encoder, 0.05 if self.patch else 1.0), (decoder, 5.0)]
