"""DeepLab's head in a form that gives the same answer faster. benchmarks/rewrites.py times it."""

from collections import Counter, defaultdict
from itertools import count, product

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, helper, numpy_helper

from .graphs import attributes, clone, producers, tensor_shapes, tidied

Offset = tuple[int, int]


def _summed_convolutions(model: ModelProto) -> dict[str, list[NodeProto]]:
    """By tensor: the same-size 3x3 convolutions of one input that it is the whole sum of."""
    made_by = producers(model)
    uses = Counter(name for node in model.graph.node for name in node.input)
    sums: dict[str, list[NodeProto]] = {}
    for node in model.graph.node:
        if node.op_type == "Conv":
            found = attributes(node)
            weight = next(t for t in model.graph.initializer if t.name == node.input[1])
            if (
                weight.dims[2:] == [3, 3]
                and found.get("group", 1) == 1
                and found.get("strides", [1, 1]) == [1, 1]
                and found.get("pads") == found.get("dilations", [1, 1]) * 2
            ):
                sums[node.output[0]] = [node]
        elif node.op_type == "Add" and all(x in sums and uses[x] == 1 for x in node.input):
            terms = sums[node.input[0]] + sums[node.input[1]]
            if len({term.input[0] for term in terms}) == 1:
                sums[node.output[0]] = terms
                del sums[node.input[0]], sums[node.input[1]]
    return {name: terms for name, terms in sums.items() if made_by[name].op_type == "Add"}


def widen_atrous_heads(model: ModelProto) -> ModelProto:
    """A sum of dilated 3x3 convolutions becomes one wide 1x1 convolution and shifted adds.

    Each tap is a 1x1 convolution of a shifted input, and shifting commutes with it. Stacked, the
    taps make one large matrix product in place of several that are only C columns wide.
    """
    model = clone(model)
    graph, shapes, numbers = model.graph, tensor_shapes(model), count()
    constants = {tensor.name: tensor for tensor in graph.initializer}

    def add(op_type: str, *inputs: str | NDArray[np.generic]) -> str:
        name, names = f"wide_head_{next(numbers)}", []
        for index, value in enumerate(inputs):
            if not isinstance(value, str):
                graph.initializer.append(numpy_helper.from_array(value, f"{name}_{index}"))
            names.append(value if isinstance(value, str) else f"{name}_{index}")
        graph.node.append(helper.make_node(op_type, names, [name], name))
        return name

    for total, terms in _summed_convolutions(model).items():
        _, classes, height, width = shapes[total]
        taps: dict[Offset, NDArray[np.float32]] = defaultdict(lambda: np.zeros((), np.float32))
        bias = np.zeros(classes, np.float32)
        for term in terms:
            weight, *biases = (numpy_helper.to_array(constants[name]) for name in term.input[1:])
            bias += sum(biases)
            step_y, step_x = attributes(term).get("dilations", [1, 1])
            for y, x in product(range(3), repeat=2):
                dy, dx = (y - 1) * step_y, (x - 1) * step_x
                if abs(dy) < height and abs(dx) < width:  # others see only padding
                    taps[dy, dx] = taps[dy, dx] + weight[:, :, y, x]
        wide = add(
            "Conv",
            terms[0].input[0],
            np.concatenate(list(taps.values()))[..., None, None],
            np.concatenate([bias * (offset == (0, 0)) for offset in taps]),
        )
        shifted = []
        for index, (dy, dx) in enumerate(taps):
            starts = np.array([0, index * classes, max(dy, 0), max(dx, 0)])
            ends = np.array([1, (index + 1) * classes, height + min(dy, 0), width + min(dx, 0)])
            pads = np.maximum([0, 0, -dy, -dx, 0, 0, dy, dx], 0)
            shifted.append(add("Pad", add("Slice", wide, starts, ends), pads))
        producers(model)[total].CopyFrom(helper.make_node("Sum", shifted, [total], f"{wide}_sum"))
    return tidied(model)
