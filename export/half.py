"""FP16 in the graph's own types, and a way to run it on a CPU with FP16's rounding."""

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

from ..runtime.compute.onnxruntime_import import import_onnxruntime
from .graphs import attributes, clone, producers, tensor_types, tidied
from .ranges import Ranges

_SAFE_MAGNITUDE = 65504 / 4  # FP16's largest value, with room for frames unlike the samples


def overflowing_nodes(model: ModelProto, ranges: Ranges) -> list[str]:
    """Those that read or write values too large for FP16."""
    large = {name for name, seen in ranges.items() if np.abs(seen).max() > _SAFE_MAGNITUDE}
    return [
        node.name for node in model.graph.node if large.intersection([*node.input, *node.output])
    ]


def to_half(model: ModelProto, keep: list[str]) -> ModelProto:
    """The nodes in `keep`, and the logits, stay FP32."""
    import_onnxruntime()
    from onnxruntime.transformers.float16 import convert_float_to_float16

    model = convert_float_to_float16(clone(model), keep_io_types=True, node_block_list=keep)
    return _without_idle_casts(model)


def has_half(model: ModelProto) -> bool:
    return TensorProto.FLOAT16 in tensor_types(model).values()


def to_single(model: ModelProto) -> ModelProto:
    """With every FP16 or FP64 value, cast, input and output made FP32."""
    model, others = clone(model), (TensorProto.FLOAT16, TensorProto.DOUBLE)
    graph = model.graph
    settings = [setting for node in graph.node for setting in node.attribute]
    for tensor in (*graph.initializer, *(setting.t for setting in settings)):
        if tensor.data_type in others:
            values = numpy_helper.to_array(tensor).astype(np.float32)
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    for setting in settings:
        if setting.name == "to" and setting.i in others:
            setting.i = TensorProto.FLOAT
    for value in (*graph.input, *graph.output):
        if value.type.tensor_type.elem_type in others:
            value.type.tensor_type.elem_type = TensorProto.FLOAT
    return _without_idle_casts(model)


def _without_idle_casts(model: ModelProto) -> ModelProto:
    """Without casts to a type that a value has already, or from which it has just been cast.

    The converter leaves such a pair between any two FP32 nodes. It would overflow, and it would
    part a Q/DQ node from its convolution, which TensorRT then runs unquantised.
    """
    model = tidied(model)
    types, made_by = tensor_types(model), producers(model)
    floats = (TensorProto.FLOAT, TensorProto.FLOAT16)
    outputs = {value.name for value in model.graph.output}
    same_as: dict[str, str] = {}
    for node in model.graph.node:
        node.input[:] = [same_as.get(name, name) for name in node.input]
        if node.op_type != "Cast":
            continue
        origin, wanted = node.input[0], attributes(node)["to"]
        earlier = made_by.get(origin)
        follows_a_cast = earlier and earlier.op_type == "Cast" and types.get(origin) in floats
        if earlier and follows_a_cast and types.get(earlier.input[0]) == wanted:
            origin = earlier.input[0]
        if types.get(origin) != wanted:
            continue
        if node.output[0] in outputs:
            node.CopyFrom(helper.make_node("Identity", [origin], node.output, node.name))
        else:
            same_as[node.output[0]] = origin
    return tidied(model)


def with_explicit_rounding(model: ModelProto) -> ModelProto:
    """The same graph, computing each node in FP32 and storing its result in FP16, as a GPU does.

    Left to itself, ONNX Runtime on a CPU keeps FP32 between nodes and hides every overflow. Run
    the result in a literal session.
    """
    rounded, types = clone(model), tensor_types(model)
    nodes = rounded.graph.node
    del nodes[:], rounded.graph.value_info[:]
    for number, original in enumerate(model.graph.node):
        node = type(original)()
        node.CopyFrom(original)
        after = []
        for names in () if node.op_type in ("Cast", "Constant") else (node.input, node.output):
            for index, name in enumerate(names):
                if types.get(name) != TensorProto.FLOAT16:
                    continue
                names[index] = wide = f"{name}/fp32/{number}/{index}"
                if name in original.input:
                    nodes.append(helper.make_node("Cast", [name], [wide], to=TensorProto.FLOAT))
                else:
                    after.append(helper.make_node("Cast", [wide], [name], to=TensorProto.FLOAT16))
        nodes.extend([node, *after])
    return rounded
