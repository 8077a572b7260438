"""DeepLab-v2's head before and after its rewrite, in ONNX Runtime on this CPU."""

from functools import partial

import numpy as np
import torch
from measuring import THREADS, median_seconds, print_table
from onnx import ModelProto, helper
from onnx.utils import Extractor

from adventrt.export.graphs import convolutions, tensor_shapes, tidied
from adventrt.export.int8 import quantise
from adventrt.export.rewrites import widen_atrous_heads
from adventrt.export.tracing import to_onnx
from adventrt.runtime.compute.backends.ort import open_session
from adventrt.runtime.frames import Size
from adventrt.train.networks import DEEPLAB, build_network


def in_int8(model: ModelProto) -> ModelProto:
    ranges = {name: np.float32([[0, 4]]) for name in tensor_shapes(model)}
    return quantise(model, ranges, [node.name for node in convolutions(model)], "cpu")


if __name__ == "__main__":
    torch.manual_seed(0)
    deeplab = tidied(to_onnx(build_network(DEEPLAB, 19), Size(1024, 512)))
    head = tidied(Extractor(deeplab).extract_model(convolutions(deeplab)[-1].input[:1], ["logits"]))
    wide, rows = widen_atrous_heads(head), []
    for title, *graphs in (
        ("Wide head, on DeepLab-v2's head in FP32", head, wide),
        ("Wide head, on DeepLab-v2's head in INT8", in_int8(head), in_int8(wide)),
    ):
        end = graphs[0].graph.input[0]
        kind = helper.tensor_dtype_to_np_dtype(end.type.tensor_type.elem_type)
        feed = {end.name: np.ones(tensor_shapes(graphs[0])[end.name], kind)}
        sessions = (
            open_session(x.SerializeToString(), THREADS, integer_kernels=True) for x in graphs
        )
        rivals = {str(n): partial(session.run, None, feed) for n, session in enumerate(sessions)}
        rows.append((title, *(f"{1e3 * s:.1f}" for s in median_seconds(rivals, 11).values())))
    print_table("Graph rewrites", ("Rewrite", "Before, ms", "After, ms"), rows)
