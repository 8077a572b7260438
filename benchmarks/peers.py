"""Upsampling, argmax and entropy as a skilled user would write them for other runtimes."""

import math
import queue
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
import onnx
import onnxruntime
from measuring import THREADS
from onnx import TensorProto, helper, numpy_helper

from adventrt.export.graphs import clone, tensor_shapes
from adventrt.runtime.bundle import IR_VERSION, OPSET
from adventrt.runtime.compute.backends.openvino import import_openvino

if TYPE_CHECKING:
    import torch

Run = Callable[[np.ndarray], Sequence[np.ndarray]]
FORMS = ("softmax", "sums")
"""The textbook graph; and one of plain reductions, which spares a slow ArgMax and a pass."""


def torch_maps(
    logits: "torch.Tensor", shape: tuple[int, int], corners: bool, form: str = "softmax"
) -> tuple["torch.Tensor", "torch.Tensor"]:
    import torch

    z = torch.nn.functional.interpolate(logits, shape, mode="bilinear", align_corners=corners)
    best, labels = z.max(1)
    if form == "softmax":
        log_p = z.log_softmax(1)
        entropy = -(log_p.exp() * log_p).sum(1)
    else:
        gaps = z - best[:, None]
        powers = gaps.exp()
        total = powers.sum(1)
        entropy = total.log() - (powers * gaps).sum(1) / total
    return labels.to(torch.uint8), entropy / math.log(z.shape[1])


def logits_only(shape: tuple[int, ...]) -> onnx.ModelProto:
    """A graph that is nothing but its logits."""
    logits = helper.make_tensor_value_info("logits", TensorProto.FLOAT, shape)
    return helper.make_model(
        helper.make_graph([], "maps", [logits], [logits]),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
    )


def with_maps(model: onnx.ModelProto, shape: tuple[int, int], corners: bool, form: str) -> bytes:
    """The model, ending in labels and entropy of `shape` in place of its logits."""
    classes = tensor_shapes(model)["logits"][1]
    model = clone(model)
    graph = model.graph

    def op(kind: str, *inputs: object, **attributes: object) -> str:
        name = f"maps{len(graph.node)}"
        names = [x if isinstance(x, str) else f"{name}_{i}" for i, x in enumerate(inputs)]
        for value, constant in zip(inputs, names, strict=True):
            if not isinstance(value, str):
                graph.initializer.append(numpy_helper.from_array(np.asarray(value), constant))
        graph.node.append(helper.make_node(kind, names, [name], **attributes))
        return name

    rule = "align_corners" if corners else "half_pixel"
    size = [1, classes, *shape]
    z = op("Resize", "logits", "", "", size, mode="linear", coordinate_transformation_mode=rule)
    if form == "softmax":
        labels = op("ArgMax", z, axis=1)
        log_p = op("LogSoftmax", z, axis=1)
        entropy = op("Neg", op("ReduceSum", op("Mul", op("Exp", log_p), log_p), [1]))
    else:
        gaps = op("Sub", z, op("ReduceMax", z, [1]))
        ids = np.arange(classes, dtype=np.float32).reshape(1, -1, 1, 1)
        labels = op("ReduceMax", op("Add", op("Mul", gaps, np.float32(1e12)), ids), [1])
        powers = op("Exp", gaps)
        total = op("ReduceSum", powers, [1])
        weighted = op("ReduceSum", op("Mul", powers, gaps), [1])
        entropy = op("Sub", op("Log", total), op("Div", weighted, total))
    del graph.output[:]
    for name, kind in (
        (op("Cast", labels, to=TensorProto.UINT8), TensorProto.UINT8),
        (op("Mul", entropy, np.float32(1 / math.log(classes))), TensorProto.FLOAT),
    ):
        graph.output.append(helper.make_tensor_value_info(name, kind, [1, 1, *shape]))
    return model.SerializeToString()


def onnxruntime_runner(model: bytes, streams: int = 1) -> Run:
    """With several streams, that many callers share the threads."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = max(THREADS // streams, 1)
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    name = session.get_inputs()[0].name
    return lambda array: session.run(None, {name: array})


def openvino_runner(model: bytes, streams: int = 1, precision: str | None = "f32") -> Run:
    """With no `precision`, OpenVINO takes its default: bf16 where the processor has it."""
    core = import_openvino().Core()
    settings = {"INFERENCE_NUM_THREADS": THREADS, "NUM_STREAMS": streams}
    if precision:
        settings["INFERENCE_PRECISION_HINT"] = precision
    compiled = core.compile_model(core.read_model(model), "CPU", settings)
    requests: queue.SimpleQueue = queue.SimpleQueue()
    for _ in range(streams):
        requests.put(compiled.create_infer_request())

    def run(array: np.ndarray) -> Sequence[np.ndarray]:
        request = requests.get()
        outputs = request.infer([array], share_inputs=True).to_tuple()
        requests.put(request)
        return outputs

    first = compiled.input(0)
    run(np.zeros(first.shape, first.element_type.to_dtype()))  # on one thread, or it can deadlock
    return run


RUNTIMES = {"ONNX Runtime": onnxruntime_runner, "OpenVINO": openvino_runner}
