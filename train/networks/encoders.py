"""Opening any timm encoder, and finding out how to feed it and how to read its features."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from math import log2
from typing import Any

import torch
import torch.nn.functional as F
from timm.models._efficientnet_blocks import ConvBnAct
from torch import Tensor, nn

from ...cpp_ops.plans import Shape
from .layers import resized
from .pretrained import Pretrained, timm_model

STRIDES = (4, 8, 16, 32)
_PROBES = {1: (97, 129), 8: (104, 136), 32: (96, 160), 64: (192, 320)}
"""For each multiple that an encoder may need of its input, a shape that is no larger multiple."""


def _cells(shape: Sequence[int], stride: int) -> list[int]:
    return [-(-side // stride) for side in shape]


@dataclass(frozen=True)
class Feeding:
    """How to get features at `STRIDES` from an encoder, for an input of any size."""

    strides: tuple[int, ...]
    """Of the features that the encoder gives."""
    exact_up_to: int
    """Features up to this stride must have a cell for each part of a stride that the input has."""
    patch: int = 0
    """A plain transformer's patch size. Its input is resized to whole patches."""
    multiple: int = 1
    """The input is padded to a multiple of this."""
    tile: Shape | None = None
    """The one shape that the encoder takes, if so. The input is padded, and cut into such tiles."""
    channels_last: bool = False

    def pyramid(self, encoder: nn.Module, normalised: Tensor) -> list[Tensor]:
        shape = normalised.shape[2:]
        if self.patch:
            whole_patches = [max(round(side / self.patch), 1) * self.patch for side in shape]
            features = self._spread(encoder(resized(normalised, whole_patches)))
            return [resized(x, _cells(shape, s)) for x, s in zip(features, STRIDES, strict=True)]
        rows, columns = self.tile or (self.multiple, self.multiple)
        padding = (0, -shape[1] % columns, 0, -shape[0] % rows)
        padded = F.pad(normalised, padding) if any(padding) else normalised
        features = self._by_tiles(encoder, padded) if self.tile else self.features(encoder, padded)
        pyramid = []
        for x, stride in zip(self._spread(features), STRIDES, strict=True):
            whole, wanted = _cells(padded.shape[2:], stride), _cells(shape, stride)
            must_fit = stride <= self.exact_up_to or stride not in self.strides or self.tile
            if must_fit and list(x.shape[2:]) != whole:
                x = resized(x, whole)
            pyramid.append(x[:, :, : wanted[0], : wanted[1]] if wanted != whole else x)
        return pyramid

    def features(self, encoder: nn.Module, normalised: Tensor) -> list[Tensor]:
        return [x.permute(0, 3, 1, 2) if self.channels_last else x for x in encoder(normalised)]

    def _spread(self, features: list[Tensor]) -> list[Tensor]:
        """One for each of `STRIDES`; a stride that the encoder lacks borrows the nearest."""
        if len(features) == len(STRIDES):
            return features
        return [features[_nearest(self.strides, stride)] for stride in STRIDES]

    def _by_tiles(self, encoder: nn.Module, padded: Tensor) -> list[Tensor]:
        """Resizing to one tile would show a crop and a whole frame at different scales."""
        assert self.tile
        (height, width), count = self.tile, len(padded)
        down, across = padded.shape[2] // height, padded.shape[3] // width
        tiles = padded.reshape(count, 3, down, height, across, width).permute(0, 2, 4, 1, 3, 5)
        return [
            x.unflatten(0, (count, down, across))
            .permute(0, 3, 1, 4, 2, 5)
            .reshape(count, -1, down * x.shape[2], across * x.shape[3])
            for x in self.features(encoder, tiles.flatten(0, 2))
        ]


def _nearest(strides: Sequence[int], wanted: int) -> int:
    """The position of the last of those that are nearest."""
    return min(reversed(range(len(strides))), key=lambda i: abs(log2(strides[i] / wanted)))


def _options(name: str) -> dict[str, Any]:
    """Which features to ask for, and what frees the encoder from its training size."""
    with torch.device("meta"):
        probe = timm_model(name, False, features_only=True)
    model = getattr(probe, "model", probe)
    strides = [stage["reduction"] for stage in probe.feature_info.info]
    if set(STRIDES) <= set(usual := probe.feature_info.reduction()):
        indices = [probe.feature_info.out_indices[_nearest(usual, stride)] for stride in STRIDES]
    elif len(set(strides)) == 1:
        indices = list(range(len(strides)))[-len(STRIDES) :]
    else:
        indices = sorted({_nearest(strides, stride) for stride in STRIDES})
    options: dict[str, Any] = {"out_indices": indices}
    if hasattr(model, "dynamic_img_size"):
        options["dynamic_img_size"] = True
    elif hasattr(model, "patch_embed") and _takes_strict_size(name):
        options["strict_img_size"] = False
    return options


def _takes_strict_size(name: str) -> bool:
    with torch.device("meta"):
        return "strict_img_size" in inspect.signature(type(timm_model(name, False))).parameters


@torch.no_grad()
def _try(encoder: nn.Module, shape: Shape) -> list[Tensor] | None:
    try:
        return list(encoder(torch.zeros(1, 3, *shape)))
    except (RuntimeError, AssertionError, ValueError, IndexError):  # timm's ways to refuse a size
        return None


def _feeding(encoder: Any, exact_up_to: int) -> Feeding:
    """By trial, as timm does not say which sizes a network takes."""
    strides = tuple(encoder.feature_info.reduction())
    if getattr(getattr(encoder, "model", None), "dynamic_img_size", False):
        return Feeding(strides, exact_up_to, patch=strides[-1])
    channels = encoder.feature_info.channels()

    def fed(features: list[Tensor], **how: Any) -> Feeding:
        first = [x.shape[1] for x in features] == channels
        last = not first and [x.shape[3] for x in features] == channels
        return Feeding(strides, exact_up_to, channels_last=last, **how)

    inexact = None
    for multiple, shape in _PROBES.items():
        if features := _try(encoder, shape):
            feeding = fed(features, multiple=multiple)
            found = [list(x.shape[1:3] if feeding.channels_last else x.shape[2:]) for x in features]
            pairs = zip(found, strides, strict=True)
            if all(cells == _cells(shape, s) for cells, s in pairs if s <= exact_up_to):
                return feeding
            inexact = inexact or feeding
    if inexact:  # it pads none of its convolutions, as Inception does not
        return inexact
    tile = tuple(encoder.pretrained_cfg["input_size"][1:])
    with torch.no_grad():
        return fed(encoder(torch.zeros(1, 3, *tile)), tile=tile)


def open_encoder(name: str, pretrained: Pretrained, exact_up_to: int) -> tuple[Any, Feeding]:
    """The encoder, in evaluation mode, and how to feed it."""
    encoder = timm_model(name, pretrained, features_only=True, **_options(name)).eval()
    stage = encoder.blocks[-1] if hasattr(encoder, "blocks") else None
    if isinstance(stage, nn.Sequential) and isinstance(stage[-1], ConvBnAct):
        encoder.blocks[-1] = nn.Identity()  # MobileNets end by widening for their classifier
    return encoder, _feeding(encoder, exact_up_to)
