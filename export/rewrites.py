"""DeepLab's head in a form that a CPU runs faster in INT8, and back. See benchmarks/rewrites.py."""

from collections import Counter
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, helper, numpy_helper

from .graphs import (
    Builder,
    after_last_convolutions,
    attributes,
    clone,
    constants,
    producers,
    tensor_shapes,
    tidied,
)

Offset = tuple[int, int]
Taps = dict[Offset, NDArray[Any]]
"""The weights, outputs x inputs, of the 1x1 convolution at each offset (down, across)."""

_WIDE = "wide_head_"


def widen_atrous_heads(model: ModelProto) -> ModelProto:
    """A sum of dilated 3x3 convolutions becomes one wide 1x1 convolution and shifted adds.

    Each tap is a 1x1 convolution of a shifted input, and shifting commutes with it. Stacked, the
    taps make one large matrix product in place of several that are only C columns wide.
    """
    model = clone(model)
    shapes, build = tensor_shapes(model), Builder(model, _WIDE)
    for total, terms in _summed_convolutions(model).items():
        _, classes, height, width = shapes[total]
        taps, bias = _taps_of(terms, model)
        # The others see only padding.
        taps = {(dy, dx): x for (dy, dx), x in taps.items() if abs(dy) < height and abs(dx) < width}
        biases = [bias if offset == (0, 0) else np.zeros_like(bias) for offset in taps]
        weights = np.concatenate(list(taps.values()))[..., None, None]
        wide = build.add("Conv", terms[0].input[0], weights, np.concatenate(biases))
        shifted = []
        for index, (dy, dx) in enumerate(taps):
            starts = np.array([0, index * classes, max(dy, 0), max(dx, 0)])
            ends = np.array([1, (index + 1) * classes, height + min(dy, 0), width + min(dx, 0)])
            pads = np.maximum([0, 0, -dy, -dx, 0, 0, dy, dx], 0)
            shifted.append(build.add("Pad", build.add("Slice", wide, starts, ends), pads))
        producers(model)[total].CopyFrom(helper.make_node("Sum", shifted, [total], f"{wide}_sum"))
    return tidied(model)


def narrow_atrous_heads(model: ModelProto) -> ModelProto:
    """Undo `widen_atrous_heads`, which version 0.1.0 applied to FP32 and FP16 bundles too.

    Returns `model` itself if it has no wide head.
    """
    if not _wide_heads(model):
        return model
    model = clone(model)
    build = Builder(model, "atrous_head_")
    for total, wide, offsets in _wide_heads(model):
        weight, bias = (numpy_helper.to_array(constants(model)[name]) for name in wide.input[1:])
        taps = dict(zip(offsets, np.split(weight[..., 0, 0], len(offsets)), strict=True))
        terms: list[str] = []
        for dilations, kernel in _kernels_of(taps).items():
            biases = [] if terms else [np.split(bias, len(offsets))[offsets.index((0, 0))]]
            settings = {"dilations": dilations, "pads": dilations * 2}
            terms.append(build.add("Conv", wide.input[0], kernel, *biases, **settings))
        summed = terms[0]
        for term in terms[1:]:
            summed = build.add("Add", summed, term)
        total.CopyFrom(helper.make_node("Identity", [summed], total.output))
    return tidied(model)


def _summed_convolutions(model: ModelProto) -> dict[str, list[NodeProto]]:
    """By tensor: the last same-size 3x3 convolutions of one input that it is the whole sum of."""
    made_by, known = producers(model), constants(model)
    uses = Counter(name for node in model.graph.node for name in node.input)
    sums: dict[str, list[NodeProto]] = {}
    for node in reversed(after_last_convolutions(model)):
        if node.op_type == "Conv" and all(name in known for name in node.input[1:]):
            found = attributes(node)
            if (
                known[node.input[1]].dims[2:] == [3, 3]
                and found.get("group", 1) == 1
                and found.get("strides", [1, 1]) == [1, 1]
                and found.get("pads") == found.get("dilations", [1, 1]) * 2
            ):
                sums[node.output[0]] = [node]
        elif node.op_type == "Add" and all(x in sums and uses[x] == 1 for x in node.input):
            terms = sums[node.input[0]] + sums[node.input[1]]
            layouts = {(term.input[0], *known[term.input[1]].dims) for term in terms}
            if len(layouts) == 1:
                sums[node.output[0]] = terms
                del sums[node.input[0]], sums[node.input[1]]
    return {name: terms for name, terms in sums.items() if made_by[name].op_type == "Add"}


def _taps_of(terms: list[NodeProto], model: ModelProto) -> tuple[Taps, NDArray[Any]]:
    """The taps of a sum of convolutions, and its bias."""
    known = constants(model)
    taps: Taps = {}
    bias = np.zeros(known[terms[0].input[1]].dims[0], np.float32)
    for term in terms:
        weight, *biases = (numpy_helper.to_array(known[name]) for name in term.input[1:])
        bias += sum(biases)
        step_y, step_x = attributes(term).get("dilations", [1, 1])
        for y, x in product(range(3), repeat=2):
            offset = (y - 1) * step_y, (x - 1) * step_x
            taps[offset] = taps.get(offset, 0) + weight[:, :, y, x]
    return taps, bias


def _wide_heads(model: ModelProto) -> list[tuple[NodeProto, NodeProto, list[Offset]]]:
    """Each one's sum, its convolution, and the offsets of that convolution's taps."""
    made_by, known = producers(model), constants(model)
    heads = []
    for total in model.graph.node:
        if total.op_type != "Sum" or _WIDE not in total.name:
            continue
        # A cast in between means that a part had to stay in FP32, so that head is left alone.
        pads = [made_by[name] for name in total.input]
        slices = [made_by[pad.input[0]] for pad in pads]
        wide = made_by[slices[0].input[0]]
        kinds = [{node.op_type for node in nodes} for nodes in (pads, slices, [wide])]
        if kinds == [{"Pad"}, {"Slice"}, {"Conv"}] and all(x in known for x in wide.input[1:]):
            amounts = [numpy_helper.to_array(known[pad.input[1]]).tolist() for pad in pads]
            heads.append((total, wide, [(x[6] - x[2], x[7] - x[3]) for x in amounts]))
    return heads


def _kernels_of(taps: Taps) -> dict[Offset, NDArray[Any]]:
    """3x3 kernels by dilation, which hold the same taps."""
    centre = taps[0, 0]
    kernels: dict[Offset, NDArray[Any]] = {}
    for (dy, dx), weight in taps.items():
        if dy or dx:
            dilations = abs(dy or dx), abs(dx or dy)
            kernel = kernels.setdefault(dilations, np.zeros((*centre.shape, 3, 3), centre.dtype))
            kernel[:, :, 1 + np.sign(dy), 1 + np.sign(dx)] = weight
    if not kernels:
        kernels[1, 1] = np.zeros((*centre.shape, 3, 3), centre.dtype)
    next(iter(kernels.values()))[:, :, 1, 1] = centre
    return kernels
