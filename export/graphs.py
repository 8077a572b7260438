"""Reading, tidying and joining ONNX graphs."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import onnx
import onnx_ir
from onnx import ModelProto, NodeProto, TensorProto, helper
from onnx_ir.passes import Sequential, common

from ..runtime.bundle import IR_VERSION, OPSET, OUTPUT


def clone(model: ModelProto) -> ModelProto:
    copy = ModelProto()
    copy.CopyFrom(model)
    return copy


def tidied(model: ModelProto) -> ModelProto:
    """Sorted, with unique names, nothing unused, and every tensor's type and shape known."""
    del model.graph.value_info[:]
    passes = Sequential(
        common.TopologicalSortPass(),
        common.RemoveUnusedNodesPass(),
        common.RemoveUnusedOpsetsPass(),
        common.NameFixPass(),
    )
    cleaned = onnx_ir.to_proto(passes(onnx_ir.from_proto(model)).model)
    return onnx.shape_inference.infer_shapes(cleaned, strict_mode=True)


def tensor_types(model: ModelProto) -> dict[str, int]:
    graph = model.graph
    values = (*graph.input, *graph.value_info, *graph.output)
    types = {value.name: value.type.tensor_type.elem_type for value in values}
    return types | {tensor.name: tensor.data_type for tensor in graph.initializer}


def tensor_shapes(model: ModelProto) -> dict[str, tuple[int, ...]]:
    graph = model.graph
    values = (*graph.input, *graph.value_info, *graph.output)
    shapes = {v.name: tuple(dim.dim_value for dim in v.type.tensor_type.shape.dim) for v in values}
    return shapes | {tensor.name: tuple(tensor.dims) for tensor in graph.initializer}


def producers(model: ModelProto) -> dict[str, NodeProto]:
    return {name: node for node in model.graph.node for name in node.output}


def attributes(node: NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def convolutions(model: ModelProto) -> list[NodeProto]:
    return [node for node in model.graph.node if node.op_type == "Conv"]


def after_last_convolutions(model: ModelProto) -> list[NodeProto]:
    """The nodes that no convolution depends on. Those that are convolutions give the logits."""
    feeding: set[str] = set()
    nodes = []
    for node in reversed(model.graph.node):
        if feeding.isdisjoint(node.output):
            nodes.append(node)
        if node.op_type == "Conv" or not feeding.isdisjoint(node.output):
            feeding.update(node.input)
    return nodes


def layer_precisions(model: ModelProto) -> dict[str, int]:
    """How many convolutions compute in each precision, going by the graph itself."""
    types, made_by = tensor_types(model), producers(model)

    def precision(node: NodeProto) -> str:
        sources = [made_by[name].op_type if name in made_by else "" for name in node.input[:2]]
        if sources == ["DequantizeLinear"] * 2:
            return "int8"
        return "fp16" if types[node.input[1]] == TensorProto.FLOAT16 else "fp32"

    return dict(Counter(map(precision, convolutions(model))).most_common())


def mean_of(models: Sequence[ModelProto]) -> ModelProto:
    """One graph that feeds its input to every model and averages their logits."""
    if len(models) == 1:
        return models[0]
    first = models[0].graph
    graph = helper.make_graph([], "ensemble", list(first.input), list(first.output))
    outputs = []
    for index, model in enumerate(models):
        member = onnx.compose.add_prefix_graph(model.graph, f"member{index}/", rename_inputs=False)
        graph.node.extend(member.node)
        graph.initializer.extend(member.initializer)
        outputs.append(member.output[0].name)
    graph.node.append(helper.make_node("Mean", outputs, [OUTPUT], "ensemble_mean"))
    opsets = [helper.make_opsetid("", OPSET)]
    return tidied(helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION))
