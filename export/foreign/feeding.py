"""A model's input: how it wants a frame, and the nodes that make a bundle's `rgb` so."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, TensorProto, ValueInfoProto, helper, numpy_helper

from ...runtime.bundle import INPUT
from ...runtime.errors import AdventrtError
from ...runtime.frames import Rgb, Size
from ...train.normalisation import Levels, in_levels
from ..graphs import Builder, attributes, clone, constants
from .description import Description

_TYPES = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE, TensorProto.UINT8)
_AS_THEY_ARE = (0.0, 0.0, 0.0), (1.0, 1.0, 1.0)


@dataclass(frozen=True, kw_only=True)
class Feed:
    name: str
    element_type: int
    batch: int | None
    """The frames that it must be given at once. None if it has no such axis."""
    channels_last: bool
    size: Size
    mean: Levels
    std: Levels
    """In RGB order and in levels, whatever order the model takes."""
    bgr: bool

    def array(self, rgb: Rgb) -> NDArray[Any]:
        """A resized frame as the user's own script would feed it."""
        values = (rgb - np.array(self.mean, np.float32)) / np.array(self.std, np.float32)
        if self.bgr:
            values = values[..., ::-1]
        if not self.channels_last:
            values = values.transpose(2, 0, 1)
        if self.batch:
            values = np.repeat(values[None], self.batch, 0)
        return np.ascontiguousarray(values, helper.tensor_dtype_to_np_dtype(self.element_type))


def possible_feeds(model: ModelProto, described: Description, size: Size | None) -> list[Feed]:
    """One, unless the file leaves it open which axis has the colours."""
    image = _image_input(model)
    element_type, dims = image.type.tensor_type.elem_type, image.type.tensor_type.shape.dim
    sides = [max(dim.dim_value, 0) for dim in dims] or [0] * 4  # 0 is for any length
    layouts = [
        last for last in (False, True) if len(sides) in (3, 4) and _colours(sides, last) == 3
    ]
    if not layouts and len(sides) in (3, 4):
        layouts = [last for last in (False, True) if _colours(sides, last) == 0]
    if not layouts or element_type not in _TYPES:
        raise AdventrtError(
            f"its input is {helper.printable_value_info(image)}; a segmenter takes a picture of "
            "three colours, NCHW or NHWC, as floats or uint8"
        )
    mean, std = _normalisation(described, element_type)
    return [
        Feed(
            name=image.name,
            element_type=element_type,
            batch=max(sides[0], 1) if len(sides) == 4 else None,
            channels_last=last,
            size=_input_size(sides[-3:-1] if last else sides[-2:], size),
            mean=mean,
            std=std,
            bgr=described.bgr,
        )
        for last in layouts
    ]


def _colours(sides: list[int], channels_last: bool) -> int:
    return sides[-1] if channels_last else sides[-3]


def _image_input(model: ModelProto) -> ValueInfoProto:
    inputs: list[ValueInfoProto] = list(model.graph.input)
    if len(inputs) != 1:
        names = ", ".join(value.name for value in inputs) or "none"
        raise AdventrtError(
            f"it has {len(inputs)} inputs ({names}); export it with the picture as its only one"
        )
    return inputs[0]


def _normalisation(described: Description, element_type: int) -> tuple[Levels, Levels]:
    if element_type != TensorProto.UINT8:
        if described.mean is None or described.std is None:
            raise AdventrtError(
                "its preprocessing is never guessed; give --mean and --std in levels from 0 to "
                "255, as --mean 0 --std 255 for RGB/255, and --bgr if it takes blue first"
            )
        return in_levels(described.mean, described.std)
    mean = 0 if described.mean is None else described.mean
    if in_levels(mean, 1 if described.std is None else described.std) != _AS_THEY_ARE:
        raise AdventrtError("it takes uint8, which are levels as they are; give --mean 0 --std 1")
    return _AS_THEY_ARE


def _input_size(fixed: list[int], wanted: Size | None) -> Size:
    height, width = fixed
    if wanted is None and not (height and width):
        raise AdventrtError("it takes any size, and a bundle has one; give --size WxH")
    if wanted and (width or wanted.width, height or wanted.height) != wanted:
        raise AdventrtError(
            f"it is fixed at {width or 'W'}x{height or 'H'}; leave out --size, or give that one"
        )
    return wanted or Size.parse((width, height))


def taking_planes(model: ModelProto, feed: Feed) -> ModelProto:
    """With a fixed input of 1x3xHxW floats, which are still in the model's own order and scale."""
    model = clone(model)
    build = Builder(model, "input/layout")
    name = planes = f"{feed.name}/planes"
    if feed.channels_last:
        name = build.add("Transpose", name, perm=[0, 2, 3, 1])
    if feed.batch is None:
        name = build.add("Gather", name, np.array(0))
    _replace_input(model, planes, TensorProto.FLOAT, [1, 3, *feed.size.shape], name)
    return model


def taking_rgb(model: ModelProto, feed: Feed) -> ModelProto:
    """From `taking_planes` to a bundle's input. TensorRT takes uint8 only into a cast."""
    model = clone(model)
    build = Builder(model, "input/")
    name = build.add("Transpose", build.add("Cast", INPUT, to=TensorProto.FLOAT), perm=[0, 3, 1, 2])
    mean, std = (np.array(x, np.float32).reshape(1, 3, 1, 1) for x in (feed.mean, feed.std))
    if mean.any():  # it cannot be folded, as a convolution pads with zeros after it
        name = build.add("Sub", name, mean)
    if weights := _first_weights(model):
        for weight in weights:
            values = numpy_helper.to_array(weight)
            in_rgb_order = values[:, ::-1] if feed.bgr else values
            weight.CopyFrom(numpy_helper.from_array(in_rgb_order / std, weight.name))
    else:
        if (std != 1).any():
            name = build.add("Mul", name, 1 / std)
        if feed.bgr:
            name = build.add("Gather", name, np.array([2, 1, 0]), axis=1)
    _replace_input(model, INPUT, TensorProto.UINT8, [1, *feed.size.shape, 3], name)
    return model


def _first_weights(model: ModelProto) -> list[TensorProto]:
    """Those into which the input's scale and order can be folded; none unless all its uses can."""
    nodes, known = model.graph.node, constants(model)
    weights = []
    for node in nodes:
        if model.graph.input[0].name not in node.input:
            continue
        if node.op_type != "Conv" or attributes(node).get("group", 1) != 1:
            return []
        if node.input[1] not in known or sum(node.input[1] in x.input for x in nodes) > 1:
            return []
        weights.append(known[node.input[1]])
    return weights


def _replace_input(model: ModelProto, name: str, kind: int, shape: list[int], made: str) -> None:
    """`made` is the tensor that now stands for the earlier input."""
    earlier = model.graph.input[0]
    model.graph.node.append(helper.make_node("Identity", [made], [earlier.name]))
    earlier.CopyFrom(helper.make_tensor_value_info(name, kind, shape))
