"""What both guides do with C x H x W maps over a picture."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ...runtime.frames import Size
from ..data.footage import Picture

STRIDE = 8
"""Of the guide's labels, in the network's input."""
_LEAST_BELIEF = 1e-4


def label_shape(size: Size) -> list[int]:
    return [math.ceil(side / STRIDE) for side in size.shape]


def stretched(maps: Tensor, shape: Sequence[int]) -> Tensor:
    return F.interpolate(maps[None], list(shape), mode="bilinear", antialias=True)[0]


def with_aspect(area: float, aspect: float, multiple: int = 1) -> Size:
    sides = math.sqrt(area * aspect), math.sqrt(area / aspect)
    return Size(*(multiple * max(round(side / multiple), 1) for side in sides))


def as_logits(beliefs: Tensor) -> Tensor:
    return (beliefs + _LEAST_BELIEF).log()


def in_scene(maps: Tensor, picture: Picture) -> Tensor:
    """A row for each place that the picture's camera does not mask."""
    rows = maps.permute(1, 2, 0)
    scene = picture.scene((rows.shape[0], rows.shape[1]))
    return rows.flatten(0, 1) if scene is None else rows[torch.tensor(scene, device=maps.device)]
