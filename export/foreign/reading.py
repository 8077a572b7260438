"""Reading an ONNX file, and bringing its graph to one opset, FP32, and fixed shapes."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
import onnx.inliner
from onnx import (
    AttributeProto,
    ModelProto,
    NodeProto,
    TensorProto,
    helper,
    numpy_helper,
    version_converter,
)

from ...runtime.bundle import IR_VERSION, OPSET
from ...runtime.compute.onnxruntime_import import import_onnxruntime
from ...runtime.errors import AdventrtError, reason
from ..graphs import attributes, clone, constants, opset_of, tensor_shapes, tidied
from ..half import to_single
from .feeding import Feed, taking_planes

_MOST_BYTES = 2**31 - 2**24  # Protocol Buffers' limit, less room for our own nodes
_QUANTISED = {"DequantizeLinear", "DynamicQuantizeLinear", "QLinearConv", "ConvInteger"}
_MEANING_CHANGED_IN = {"GridSample": 20, "GroupNormalization": 21}
_FATAL_ONLY = 4


def read_model(path: Path) -> ModelProto:
    """With its external weights inside it, and no weight listed as an input."""
    try:
        model = onnx.load(path, format="protobuf")
    except Exception as error:  # the parser's and the checker's errors share no other base
        raise AdventrtError(
            f"it cannot be read as ONNX ({reason(error)}); copy it again, with any file of "
            "weights that was saved beside it"
        ) from error
    if not (model.graph.node and model.graph.output and model.opset_import):
        raise AdventrtError("it holds no graph; copy it again")
    if sum(tensor.ByteSize() for tensor in model.graph.initializer) > _MOST_BYTES:
        raise AdventrtError("its weights are over 2 GB, which is more than a bundle holds")
    if _QUANTISED.intersection(node.op_type for node in model.graph.node):
        raise AdventrtError(
            "it is quantised already; export the float model, and add --precision int8"
        )
    weights = constants(model)
    inputs = [value for value in model.graph.input if value.name not in weights]
    del model.graph.input[:]
    model.graph.input.extend(inputs)
    model.ir_version = IR_VERSION
    return onnx.inliner.inline_local_functions(model) if model.functions else model


def with_output(model: ModelProto, name: str) -> ModelProto:
    model = clone(model)
    (chosen,) = [value for value in model.graph.output if value.name == name]
    del model.graph.output[:]
    model.graph.output.append(chosen)
    return model


def in_our_opset(model: ModelProto) -> ModelProto:
    """A newer opset comes down as far as its operators exist: Gelu, for one, began in 20."""
    own = opset_of(model)
    if own > OPSET:
        needed = [min(own, _lowest_opset(op)) for op in {node.op_type for node in model.graph.node}]
        return version_converter.convert_version(model, max(OPSET, *needed))
    converted = version_converter.convert_version(model, OPSET)
    if own < 11:  # the converter leaves out the rule that Upsample and the first Resize had
        for node in converted.graph.node:
            if node.op_type == "Resize":
                kept = [x for x in node.attribute if x.name == "mode"]
                rule = helper.make_attribute("coordinate_transformation_mode", "asymmetric")
                del node.attribute[:]
                node.attribute.extend([*kept, rule, helper.make_attribute("nearest_mode", "floor")])
    return converted


def _lowest_opset(op_type: str) -> int:
    schemas = onnx.defs.get_all_schemas_with_history()
    began = min((x.since_version for x in schemas if x.name == op_type), default=OPSET)
    return _MEANING_CHANGED_IN.get(op_type, began)


def simplified(model: ModelProto, feed: Feed) -> ModelProto:
    """It takes 1x3xHxW floats. Constants are folded, and BatchNorm into its convolution."""
    if custom := {node.op_type for node in model.graph.node if node.domain not in ("", "ai.onnx")}:
        raise AdventrtError(
            f"it uses operators outside the ONNX standard ({', '.join(sorted(custom))}); "
            "export it again without them, as before any optimiser"
        )
    model = taking_planes(in_our_opset(model), feed)
    model.graph.output[0].ClearField("type")  # its shape may be stale, and is inferred again
    model = tidied(_folded(to_single(model)))
    nodes = model.graph.node
    if branches := {
        x.op_type for x in nodes for a in x.attribute if a.type == AttributeProto.GRAPH
    }:
        raise AdventrtError(
            f"it branches on the picture's values ({', '.join(sorted(branches))}); "
            "export the network alone, up to its logits"
        )
    for node in nodes:
        if node.op_type == "Resize" and "axes" in attributes(node):
            _spell_out_axes(node, model)
    # Its names must not meet a bundle's own.
    return onnx.compose.add_prefix(model, "model/")


def _spell_out_axes(resize: NodeProto, model: ModelProto) -> None:
    """Give a scale or a size for every axis. With `axes`, ONNX Runtime fails on an INT8 graph."""
    known, shape = constants(model), tensor_shapes(model)[resize.output[0]]
    given = resize.input[-1]
    if given not in known or (resize.input[1] in known and known[resize.input[1]].dims != [0]):
        return  # it crops too
    if known[given].data_type == TensorProto.FLOAT:
        values = np.ones(len(shape), np.float32)
        values[attributes(resize)["axes"]] = numpy_helper.to_array(known[given])
    else:
        values = np.array(shape)
    resize.input[-1] = f"{resize.output[0]}/every_axis"
    model.graph.initializer.append(numpy_helper.from_array(values, resize.input[-1]))
    kept = [x for x in resize.attribute if x.name not in ("axes", "keep_aspect_ratio_policy")]
    del resize.attribute[:]
    resize.attribute.extend(kept)


def _folded(model: ModelProto) -> ModelProto:
    """ONNX Runtime's basic optimisations, which give standard operators alone."""
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.log_severity_level = _FATAL_ONLY
    with TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(Path(folder, "model.onnx"))
        providers = ["CPUExecutionProvider"]
        onnxruntime.InferenceSession(model.SerializeToString(), options, providers=providers)
        return onnx.load(options.optimized_model_filepath)
