"""A tensor that scores classes by pixel: its layout, its meaning, and the logits behind it."""

from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...cpp_ops.plans import Shape
from ...runtime.frames import Logits
from ..graphs import Builder

_LEAST_PROBABILITY = np.array(1e-7, np.float32)  # FP16 holds it, and it adds no entropy to speak of
_MOST_SQUASHED = 3  # one stride over the other, beyond which two axes are no map of the picture


class Kind(Enum):
    LOGITS = "logits"
    SOFTMAX = "probabilities"
    SIGMOID = "sigmoid probabilities"
    LABELS = "labels"


@dataclass(frozen=True)
class Layout:
    channels: int
    shape: Shape
    channels_last: bool = False


def layouts_of(sides: tuple[int, ...], picture: Shape) -> list[Layout]:
    """The ways in which a tensor of this shape can be a map of a picture."""
    long = [side for side in sides if side != 1]
    if 0 in long or len(long) not in (2, 3):
        return []
    if len(long) == 2:
        options = [Layout(1, (long[0], long[1]))]
    else:
        options = [Layout(long[0], (long[1], long[2])), Layout(long[2], (long[0], long[1]), True)]

    def squash(layout: Layout) -> float:
        ratio = layout.shape[0] * picture[1] / (layout.shape[1] * picture[0])
        return max(ratio, 1 / ratio)

    return sorted((x for x in options if squash(x) <= _MOST_SQUASHED), key=squash)


def as_logits(values: NDArray[Any], layout: Layout, kind: Kind) -> Logits:
    """CxHxW, from a model's own output. One channel becomes two: the background's logit is 0."""
    if layout.channels_last:
        values = values.reshape(*layout.shape, layout.channels).transpose(2, 0, 1)
    values = values.reshape(layout.channels, *layout.shape).astype(np.float32)
    if kind == Kind.SOFTMAX:
        values = np.log(values.clip(_LEAST_PROBABILITY))
    elif kind == Kind.SIGMOID:
        values = np.log(values.clip(_LEAST_PROBABILITY) / (1 - values).clip(_LEAST_PROBABILITY))
    if layout.channels == 1:
        values = np.concatenate([np.zeros_like(values), values])
    return np.ascontiguousarray(values)


def add_logits(
    build: Builder, name: str, sides: tuple[int, ...], layout: Layout, kind: Kind
) -> str:
    """`as_logits` as nodes, on the tensor `name` of shape `sides`. They give 1xCxHxW."""
    channels, shape = layout.channels, layout.shape
    batched = (1, *shape, channels) if layout.channels_last else (1, channels, *shape)
    if sides != batched:
        name = build.add("Reshape", name, np.array(batched))
    if layout.channels_last:
        name = build.add("Transpose", name, perm=[0, 3, 1, 2])

    def logarithm(probabilities: str) -> str:
        return build.add("Log", build.add("Clip", probabilities, _LEAST_PROBABILITY))

    if kind == Kind.SOFTMAX:
        name = logarithm(name)
    elif kind == Kind.SIGMOID:
        against = build.add("Sub", np.array(1, np.float32), name)
        name = build.add("Sub", logarithm(name), logarithm(against))
    if channels == 1:
        name = build.add("Pad", name, np.array([0, 1, 0, 0, 0, 0, 0, 0]))
    return name
