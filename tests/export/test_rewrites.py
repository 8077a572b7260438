import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from making import chain_graph
from onnx import helper, numpy_helper

from adventrt.export.graphs import convolutions, tidied
from adventrt.export.parity import run_graph
from adventrt.export.rewrites import widen_atrous_heads
from adventrt.runtime.frames import Size


def with_head(size, dilations, rng):
    """Four random channels under a sum of dilated convolutions."""
    model = chain_graph(size, [rng.normal(0, 0.01, (4, 3))], 1)
    graph = model.graph
    graph.node[-1].output[0], total = "features", None
    for i, d in enumerate(dilations):
        for name, shape in ((f"k{i}", (4, 4, 3, 3)), (f"b{i}", 4)):
            graph.initializer.append(
                numpy_helper.from_array(rng.standard_normal(shape, "f4"), name)
            )
        inputs = ["features", f"k{i}", f"b{i}"]
        graph.node.append(
            helper.make_node("Conv", inputs, [f"y{i}"], dilations=[d] * 2, pads=[d] * 4)
        )
        if total:
            graph.node.append(helper.make_node("Add", [total, f"y{i}"], [f"sum{i}"]))
        total = f"sum{i}" if total else f"y{i}"
    graph.node[-1].output[0] = "logits"
    return tidied(model)


def assert_same_answer(model, other, size, rng):
    rgb = rng.integers(0, 256, (*size.shape, 3), np.uint8)
    assert np.abs(run_graph(model, "any")(rgb) - run_graph(other, "any")(rgb)).max() < 1e-3


@settings(max_examples=30)
@given(st.integers(1, 40), st.integers(1, 40), st.lists(st.integers(1, 24), min_size=2, max_size=4))
def test_the_wide_head_gives_the_same_answer(width, height, dilations):
    size, rng = Size(width, height), np.random.default_rng(0)
    model = with_head(size, dilations, rng)
    wide = widen_atrous_heads(model)
    assert len(convolutions(wide)) == 2
    assert_same_answer(model, wide, size, rng)
