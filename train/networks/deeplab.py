"""DeepLab-v2 on ResNet-101, with the layer names of the published ADVENT checkpoints."""

import torch
import torch.nn.functional as F
from timm.models._helpers import load_state_dict
from torch import Tensor, nn

from ..config import NetworkSettings
from .layers import convolutions_in
from .network import Network
from .pretrained import IMAGENET_STD, Pretrained, timm_model

MEAN_RGB = (122.67891434, 116.66876762, 104.00698793)
HEAD_DILATIONS = (6, 12, 18, 24)
_VECTOR = 8  # channels


class Bottleneck(nn.Module):
    """The stride sits on the first 1x1 convolution, not on the 3x3 as in torchvision and timm."""

    def __init__(self, inputs: int, width: int, stride: int, dilation: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, width, 1, stride, bias=False)
        self.bn1 = nn.BatchNorm2d(width)
        self.conv2 = nn.Conv2d(width, width, 3, padding=dilation, dilation=dilation, bias=False)
        self.bn2 = nn.BatchNorm2d(width)
        self.conv3 = nn.Conv2d(width, 4 * width, 1, bias=False)
        self.bn3 = nn.BatchNorm2d(4 * width)
        self.downsample: nn.Module = nn.Identity()
        if inputs != 4 * width:
            self.downsample = nn.Sequential(
                nn.Conv2d(inputs, 4 * width, 1, stride, bias=False), nn.BatchNorm2d(4 * width)
            )

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn1(self.conv1(x)).relu_()
        y = self.bn2(self.conv2(y)).relu_()
        return torch.relu_(self.bn3(self.conv3(y)) + self.downsample(x))


def _stage(inputs: int, width: int, blocks: int, stride: int, dilation: int) -> nn.Sequential:
    later = (Bottleneck(4 * width, width, 1, dilation) for _ in range(blocks - 1))
    return nn.Sequential(Bottleneck(inputs, width, stride, dilation), *later)


class AtrousHead(nn.Module):
    """The sum of four dilated 3x3 convolutions, straight to logits."""

    def __init__(self, inputs: int, classes: int) -> None:
        super().__init__()
        branches = [nn.Conv2d(inputs, classes, 3, padding=d, dilation=d) for d in HEAD_DILATIONS]
        for branch in branches:
            nn.init.normal_(branch.weight, std=0.01)
        self.conv2d_list = nn.ModuleList(branches)

    def forward(self, x: Tensor) -> Tensor:
        return self._as_one_product(x) if self.training and x.is_cpu else self.as_written(x)

    def as_written(self, x: Tensor) -> Tensor:
        first, *others = (branch(x) for branch in self.conv2d_list)
        logits: Tensor = sum(others, first)
        return logits

    def _as_one_product(self, x: Tensor) -> Tensor:
        """All 36 taps at once, then shifted. A CPU is slow to differentiate narrow convolutions."""
        weights, biases = zip(*(branch.parameters() for branch in self.conv2d_list), strict=True)
        by_tap = torch.cat(weights).flip(2, 3).permute(0, 2, 3, 1).flatten(0, 2)
        aligned = F.pad(by_tap, (0, 0, 0, -len(by_tap) % _VECTOR))
        taps = F.conv2d(x, aligned[..., None, None])[:, : len(by_tap)].flatten(2)
        logits = torch.stack(biases).sum(0)[:, None, None]
        for columns, d in zip(taps.chunk(len(weights), 1), HEAD_DILATIONS, strict=True):
            logits = logits + F.fold(columns, x.shape[2:], 3, dilation=d, padding=d)
        return logits


class DeepLabV2(Network):
    align_corners = True
    resize_filter = "bicubic"
    head_count = 2

    def __init__(self, classes: int, *, pretrained: Pretrained) -> None:
        super().__init__()
        self.set_normalisation(MEAN_RGB, (1.0, 1.0, 1.0), bgr=True)
        self.conv1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.maxpool = nn.MaxPool2d(3, 2, 1, ceil_mode=True)
        self.layer1 = _stage(64, 64, blocks=3, stride=1, dilation=1)
        self.layer2 = _stage(256, 128, blocks=4, stride=2, dilation=1)
        self.layer3 = _stage(512, 256, blocks=23, stride=1, dilation=2)
        self.layer4 = _stage(1024, 512, blocks=3, stride=1, dilation=4)
        self.layer5 = AtrousHead(1024, classes)
        self.layer6 = AtrousHead(2048, classes)
        for module in self.modules():
            if isinstance(module, nn.BatchNorm2d):  # it still normalises by batch statistics
                module.requires_grad_(False)
        if pretrained:
            self._load_imagenet(pretrained)

    def _load_imagenet(self, pretrained: Pretrained) -> None:
        """Take a Caffe-style DeepLab file as it is, or torchvision's weights with a converted stem.

        Those were trained with `layer2.0`'s stride on the 3x3, so that block starts approximate.
        """
        saved = load_state_dict(pretrained) if isinstance(pretrained, str) else {}
        if "Scale.conv1.weight" in saved:
            state = {key.removeprefix("Scale."): value for key, value in saved.items()}
            state = {key: value for key, value in state.items() if "conv2d_list" not in key}
        else:
            state = timm_model("resnet101.tv_in1k", pretrained, num_classes=0).state_dict()
            std = torch.tensor(IMAGENET_STD).view(1, 3, 1, 1)
            state["conv1.weight"] = (state["conv1.weight"] / std).flip(1)
        self.load_state_dict(self.state_dict() | state)

    def set_up(self, settings: NetworkSettings) -> None:
        super().set_up(settings)
        self.head_count = settings.levels
        self.layer5.requires_grad_(settings.levels > 1)

    def heads(self, normalised: Tensor, *, auxiliary: bool) -> list[Tensor]:
        x = self.maxpool(self.bn1(self.conv1(normalised)).relu_())
        x = self.layer3(self.layer2(self.layer1(x)))
        main = self.layer6(self.layer4(x))
        return [main, self.layer5(x)] if auxiliary else [main]

    def class_layers(self) -> list[nn.Conv2d]:
        return convolutions_in(self.layer5, self.layer6)

    def parameter_groups(self) -> list[tuple[list[nn.Parameter], float]]:
        """The authors' optimiser steps bottlenecks three times and shortcuts four; so do these."""
        groups: dict[float, list[nn.Parameter]] = {}
        for name, parameter in self.named_parameters():
            if not parameter.requires_grad:
                continue
            if "conv2d_list" in name:
                multiple = 10.0
            elif "downsample" in name:
                multiple = 4.0
            else:
                multiple = 3.0 if name.startswith("layer") else 1.0
            groups.setdefault(multiple, []).append(parameter)
        return [(parameters, multiple) for multiple, parameters in groups.items()]
