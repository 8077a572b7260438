"""Knowing the nodes that upsample as the fused pass does, and by which corner rule."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, numpy_helper

from ..graphs import attributes, constants, tensor_shapes

_ALIGNS_CORNERS = {
    b"align_corners": True,
    b"half_pixel": False,
    b"half_pixel_symmetric": False,
    b"pytorch_half_pixel": False,
}


@dataclass(frozen=True, eq=False)
class Bilinear:
    align_corners: bool
    fading: NDArray[Any] | None = None
    """HxW: by how much a transposed convolution scales its logits, less than 1 at the border."""


def as_bilinear(node: NodeProto, model: ModelProto) -> Bilinear | None:
    if node.op_type == "ConvTranspose":
        return _transposed_convolution(node, model)
    found = attributes(node)
    rule = found.get("coordinate_transformation_mode", b"half_pixel")
    if node.op_type == "Resize" and found.get("mode") == b"linear" and rule in _ALIGNS_CORNERS:
        return Bilinear(_ALIGNS_CORNERS[rule])
    return None


def _transposed_convolution(node: NodeProto, model: ModelProto) -> Bilinear | None:
    """As FCN has it: each class alone, through a fixed tent that is two strides wide."""
    known, shapes, found = constants(model), tensor_shapes(model), attributes(node)
    if not all(name in known for name in node.input[1:]) or len(shapes[node.input[0]]) != 4:
        return None
    weight, *biases = (numpy_helper.to_array(known[name]) for name in node.input[1:])
    strides, pads = found.get("strides", [1, 1]), found.get("pads", [0] * 4)
    tents = [_tent(width, stride) for width, stride in zip(weight.shape[2:], strides, strict=True)]
    classes = len(weight)
    pairs = np.eye(classes) if found.get("group", 1) == 1 else np.ones((classes, 1))
    expected = pairs[..., None, None] * np.outer(*tents)
    if weight.shape != expected.shape or np.any(biases) or np.abs(weight - expected).max() > 1e-3:
        return None

    inputs, outputs = shapes[node.input[0]][2:], shapes[node.output[0]][2:]
    sums, rules = [], set()
    for axis, (tent, stride) in enumerate(zip(tents, strides, strict=True)):
        first_centre = (len(tent) - 1) / 2 - pads[axis]
        if first_centre == 0 and outputs[axis] == (inputs[axis] - 1) * stride + 1:
            rules.add(True)
        elif first_centre == (stride - 1) / 2 and outputs[axis] == inputs[axis] * stride:
            rules.add(False)
        else:
            return None
        spikes = np.arange(inputs[axis] * stride) % stride == 0
        sums.append(np.convolve(spikes, tent)[pads[axis] :][: outputs[axis]])
    fading = np.outer(*sums).astype(np.float32)
    if len(rules) > 1 or fading.min() <= 0:
        return None
    return Bilinear(rules.pop(), None if np.allclose(fading, 1) else fading)


def _tent(width: int, stride: int) -> NDArray[Any]:
    return np.maximum(1 - np.abs(np.arange(width) - (width - 1) / 2) / stride, 0)
