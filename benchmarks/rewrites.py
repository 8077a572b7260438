"""Each graph rewrite, before and after, in ONNX Runtime on this CPU."""

from functools import partial

import numpy as np
import torch
from measuring import median_seconds, print_table
from onnx import helper
from onnx.utils import Extractor

from adventrt.export.graphs import convolutions, tensor_shapes, tidied
from adventrt.export.rewrites import pool_globally, widen_atrous_heads
from adventrt.export.tracing import to_onnx
from adventrt.runtime.backends.ort import open_session
from adventrt.runtime.frames import Size
from adventrt.train.networks import DEEPLAB, build_network

if __name__ == "__main__":
    torch.manual_seed(0)
    light = tidied(to_onnx(build_network("mobilenetv3", 11), Size(640, 352)))
    deeplab = tidied(to_onnx(build_network(DEEPLAB, 19), Size(1024, 512)))
    head = tidied(Extractor(deeplab).extract_model(convolutions(deeplab)[-1].input[:1], ["logits"]))
    rows = []
    for title, model, rewrite in (
        ("Global pooling, on the whole real-time network", light, pool_globally),
        ("Wide head, on DeepLab-v2's head", head, widen_atrous_heads),
    ):
        end = model.graph.input[0]
        kind = helper.tensor_dtype_to_np_dtype(end.type.tensor_type.elem_type)
        feed = {end.name: np.ones(tensor_shapes(model)[end.name], kind)}
        rivals = {
            name: partial(open_session(graph.SerializeToString()).run, None, feed)
            for name, graph in (("before", model), ("after", rewrite(model)))
        }
        rows.append((title, *(f"{1e3 * s:.1f}" for s in median_seconds(rivals, 21).values())))
    print_table("Graph rewrites", ("Rewrite", "Before, ms", "After, ms"), rows)
