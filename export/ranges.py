"""The range of every activation, frame by frame."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, TensorProto, helper

from ..runtime.bundle import INPUT
from ..runtime.compute.backends.ort import open_session
from ..runtime.console import progress
from .graphs import clone, tensor_types
from .samples import Sample

Ranges = dict[str, NDArray[np.float32]]
"""By tensor, frames x 2: the lowest and the highest value."""


def measure_ranges(model: ModelProto, frames: Sequence[Sample]) -> Ranges:
    probe, types = clone(model), tensor_types(model)
    del probe.graph.node[:], probe.graph.output[:]
    tensors = []
    for node in model.graph.node:
        probe.graph.node.append(node)
        for name in (name for name in node.output if types.get(name) == TensorProto.FLOAT):
            tensors.append(name)
            for op_type in ("ReduceMin", "ReduceMax"):  # at once, so that the tensor can be freed
                output = f"{name}/{op_type}"
                probe.graph.node.append(helper.make_node(op_type, [name], [output], keepdims=0))
                probe.graph.output.append(
                    helper.make_tensor_value_info(output, TensorProto.FLOAT, [])
                )
    session = open_session(probe.SerializeToString(), literal=True)
    rows = []
    with progress("Measuring activations", len(frames)) as advance:
        for frame in frames:
            rows.append(session.run(None, {INPUT: frame.rgb[None]}))
            advance()
    table = np.array(rows, np.float32).reshape(len(frames), -1, 2)
    return {name: table[:, index] for index, name in enumerate(tensors)}
