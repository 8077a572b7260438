"""FP16 in the graph's own types, and a way to run it on a CPU with FP16's rounding."""

import numpy as np
from onnx import ModelProto, TensorProto, helper
from onnxruntime.transformers.float16 import convert_float_to_float16

from .graphs import attributes, clone, tensor_types, tidied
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
    model = convert_float_to_float16(clone(model), keep_io_types=True, node_block_list=keep)
    _drop_round_trips(model)
    return tidied(model)


def _drop_round_trips(model: ModelProto) -> None:
    """The converter casts down and up again between two FP32 nodes, which would overflow."""
    casts = {node.output[0]: node for node in model.graph.node if node.op_type == "Cast"}
    types = tensor_types(model)
    for up in casts.values():
        down = casts.get(up.input[0])
        if down and attributes(up)["to"] == types.get(down.input[0]) == TensorProto.FLOAT:
            up.input[0] = down.input[0]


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
