"""SSD-300 on VGG-16, and a light SSD on any timm encoder."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from ...runtime.bundle import CORNER_ROWS
from .anchors import AnchorPlan
from .layers import WIDTH, conv, convolutions_in, resized, separable
from .network import BACKGROUND_LEAD, Network
from .on_timm import OnTimm
from .pretrained import IMAGENET_MEAN, IMAGENET_STD, Pretrained, timm_model

_POOL3, _POOL4, _POOL5 = 16, 23, 30  # positions in VGG-16's `features`


class BoxHeads(nn.ModuleList):
    """A convolution for each map. Its channels are (4 offsets, 1 + C logits) x kinds of anchor."""

    def __init__(
        self, channels: Sequence[int], plan: AnchorPlan, classes: int, kernel: int
    ) -> None:
        super().__init__()
        for inputs, kinds in zip(channels, plan.per_cell, strict=True):
            head = nn.Conv2d(inputs, (CORNER_ROWS + 1 + classes) * kinds, kernel, 1, kernel // 2)
            nn.init.normal_(head.weight, std=0.01)
            head.bias = nn.Parameter(torch.zeros(head.out_channels))
            head.bias.data.view(-1, kinds)[CORNER_ROWS] = BACKGROUND_LEAD
            self.append(head)

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        return [head(x) for head, x in zip(self, maps, strict=True)]


def _extra(inputs: int, outputs: int, stride: int) -> nn.Sequential:
    """Halves a map; or, with stride 1, trims a cell from each edge."""
    layers = (
        nn.Conv2d(inputs, outputs // 2, 1),
        nn.Conv2d(outputs // 2, outputs, 3, stride, stride - 1),
    )
    for layer in layers:
        nn.init.xavier_uniform_(layer.weight)
    return nn.Sequential(layers[0], nn.ReLU(True), layers[1], nn.ReLU(True))


class SsdVgg(Network):
    takes_any_size = False
    anchor_plan = AnchorPlan(
        steps=(8, 16, 32, 64, 100, 300),
        sides=(30, 60, 111, 162, 213, 264, 315),
        per_cell=(4, 6, 6, 6, 4, 4),
    )

    def __init__(self, classes: int, *, pretrained: Pretrained) -> None:
        super().__init__()
        self.set_normalisation(IMAGENET_MEAN, IMAGENET_STD)
        with torch.device("cpu" if pretrained else "meta"):  # spares 120 million unused weights
            vgg = timm_model("vgg16.tv_in1k", pretrained, num_classes=0)
        fc6, fc7 = nn.Conv2d(512, 1024, 3, padding=6, dilation=6), nn.Conv2d(1024, 1024, 1)
        if pretrained:  # the classifier's first two layers, thinned out
            for layer, full, step in (
                (fc6, vgg.pre_logits.fc1, (1, 3)),
                (fc7, vgg.pre_logits.fc2, (4, 1)),
            ):
                weight = full.weight[::4, :: step[0], :: step[1], :: step[1]]
                layer.load_state_dict({"weight": weight, "bias": full.bias[::4]})
        else:
            for layer in vgg.features.to_empty(device="cpu"):
                if isinstance(layer, nn.Conv2d) and layer.bias is not None:
                    nn.init.kaiming_normal_(layer.weight)
                    nn.init.zeros_(layer.bias)
        layers = list(vgg.features)
        layers[_POOL3].ceil_mode = True  # 75 to 38
        pool5 = nn.MaxPool2d(3, 1, 1)
        self.stages = nn.ModuleList(
            [
                nn.Sequential(*layers[:_POOL4]),
                nn.Sequential(
                    *layers[_POOL4:_POOL5], pool5, fc6, nn.ReLU(True), fc7, nn.ReLU(True)
                ),
                _extra(1024, 512, 2),
                _extra(512, 256, 2),
                _extra(256, 256, 1),
                _extra(256, 256, 1),
            ]
        )
        self.scale = nn.Parameter(torch.full((512,), 20.0))
        self.boxes = BoxHeads((512, 1024, 512, 256, 256, 256), self.anchor_plan, classes, 3)

    def heads(self, normalised: Tensor, *, auxiliary: bool) -> list[Tensor]:
        maps = [normalised]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        # Spelt out, so that the exporter sees the sum of squares and keeps it out of FP16.
        length = (maps[1].square().sum(1, keepdim=True) + 1e-4).sqrt()
        return list(self.boxes([maps[1] / length * self.scale[:, None, None], *maps[2:]]))

    def class_layers(self) -> list[nn.Conv2d]:
        return convolutions_in(self.boxes)

    def parameter_groups(self) -> list[tuple[list[nn.Parameter], float]]:
        return [(list(self.parameters()), 1.0)]


class _Neck(nn.Module):
    """Top-down maps at strides 8, 16 and 32, two coarser ones, and a head on each."""

    def __init__(self, channels: list[int], plan: AnchorPlan, classes: int) -> None:
        super().__init__()
        self.laterals = nn.ModuleList(conv(inputs, WIDTH) for inputs in channels[1:])
        self.detail = separable(channels[0], WIDTH, 3, stride=2)
        self.merges = nn.ModuleList(separable(WIDTH, WIDTH, kernel) for kernel in (3, 5, 5))
        self.extras = nn.ModuleList(_extra(WIDTH, WIDTH, 2) for _ in range(2))
        self.boxes = BoxHeads([WIDTH] * len(plan.steps), plan, classes, 1)

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        maps = [lateral(x) for lateral, x in zip(self.laterals, features[1:], strict=True)]
        maps[0] = maps[0] + self.detail(features[0])
        maps[2] = self.merges[2](maps[2])
        for coarse, fine in pairwise((2, 1, 0)):
            maps[fine] = self.merges[fine](maps[fine] + resized(maps[coarse], maps[fine].shape[2:]))
        for extra in self.extras:
            maps.append(extra(maps[-1]))
        return list(self.boxes(maps))


class LightSsd(OnTimm):
    """Its anchors start at half of SSD-300's size, for the distant things that a vehicle meets."""

    exact_up_to = 32
    anchor_plan = AnchorPlan(
        steps=(8, 16, 32, 64, 128), sides=(14, 36, 72, 132, 210, 300), per_cell=(4, 6, 6, 6, 4)
    )

    def make_decoder(self, channels: list[int], classes: int) -> nn.Module:
        return _Neck(channels, self.anchor_plan, classes)

    def heads(self, normalised: Tensor, *, auxiliary: bool) -> list[Tensor]:
        return list(self.decoder(self.pyramid(normalised)))

    def class_layers(self) -> list[nn.Conv2d]:
        return convolutions_in(self.decoder.get_submodule("boxes"))
