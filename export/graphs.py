"""Reading, tidying and joining ONNX graphs."""

from collections import Counter
from collections.abc import Sequence
from itertools import count
from typing import Any

import onnx
import onnx_ir
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper
from onnx_ir.passes import Sequential, common

from ..runtime.bundle import IR_VERSION, OUTPUT


def clone(model: ModelProto) -> ModelProto:
    copy = ModelProto()
    copy.CopyFrom(model)
    return copy


def tidied(model: ModelProto) -> ModelProto:
    """Sorted, with unique names, nothing unused, and every tensor's type and shape known."""
    del model.graph.value_info[:]
    passes = Sequential(
        common.TopologicalSortPass(),
        common.IdentityEliminationPass(),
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


def opset_of(model: ModelProto) -> int:
    return next(int(x.version) for x in model.opset_import if x.domain in ("", "ai.onnx"))


def producers(model: ModelProto) -> dict[str, NodeProto]:
    return {name: node for node in model.graph.node for name in node.output}


def attributes(node: NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def constants(model: ModelProto) -> dict[str, TensorProto]:
    return {tensor.name: tensor for tensor in model.graph.initializer}


class Builder:
    """Appends nodes to a graph, each with one output that is named after `prefix`."""

    def __init__(self, model: ModelProto, prefix: str) -> None:
        self._graph = model.graph
        taken = {name for node in model.graph.node for name in node.output} | set(constants(model))
        numbered = (f"{prefix}{number}" for number in count())
        self._names = (name for name in numbered if name not in taken)

    def add(self, op_type: str, *inputs: str | NDArray[Any], **settings: Any) -> str:
        """Arrays among the inputs become constants. Returns the name of the output."""
        name, names = next(self._names), []
        for index, value in enumerate(inputs):
            if isinstance(value, str):
                names.append(value)
            else:
                names.append(f"{name}_{index}")
                self._graph.initializer.append(numpy_helper.from_array(value, names[-1]))
        self._graph.node.append(helper.make_node(op_type, names, [name], name, **settings))
        return name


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

    def is_dequantised(name: str) -> bool:
        """A cast may lie between, where an FP32 layer meets FP16 ones."""
        node = made_by.get(name)
        if node and node.op_type == "Cast":
            return is_dequantised(node.input[0])
        return node is not None and node.op_type == "DequantizeLinear"

    def precision(node: NodeProto) -> str:
        if is_dequantised(node.input[0]) and is_dequantised(node.input[1]):
            return "int8"
        return "fp16" if types[node.input[1]] == TensorProto.FLOAT16 else "fp32"

    return dict(Counter(map(precision, convolutions(model))).most_common())


def mean_of(models: Sequence[ModelProto]) -> ModelProto:
    """One graph that feeds its input to every model and averages their logits."""
    first = models[0].graph
    graph = helper.make_graph([], "ensemble", list(first.input), list(first.output))
    outputs = []
    for index, model in enumerate(models):
        member = onnx.compose.add_prefix_graph(model.graph, f"member{index}/", rename_inputs=False)
        graph.node.extend(member.node)
        graph.initializer.extend(member.initializer)
        outputs.append(member.output[0].name)
    graph.node.append(helper.make_node("Mean", outputs, [OUTPUT], "ensemble_mean"))
    opsets = [helper.make_opsetid("", max(map(opset_of, models)))]
    return tidied(helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION))
