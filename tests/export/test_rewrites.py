from dataclasses import replace

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from making import chain_graph, tiny_bundle
from onnx import helper, numpy_helper
from PIL import Image

from adventrt.export import export
from adventrt.export.graphs import convolutions, tidied
from adventrt.export.half import to_half
from adventrt.export.parity import run_graph
from adventrt.export.rewrites import narrow_atrous_heads, widen_atrous_heads
from adventrt.runtime.bundle import Bundle, sha256
from adventrt.runtime.frames import Size

TILE = np.ones((64, 48, 1), np.uint8)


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
    narrow = narrow_atrous_heads(wide)
    assert "Slice" not in {node.op_type for node in narrow.graph.node}
    assert_same_answer(model, narrow, size, rng)


@pytest.mark.parametrize(
    ("held", "options", "is_wide"),
    [
        ("fp32", {}, False),
        ("fp32", {"trt": True}, False),
        ("fp32", {"trt": True, "precision": "fp32"}, False),
        ("fp32", {"precision": "fp16"}, False),
        ("fp16", {"trt": True}, False),
        ("fp32", {"precision": "int8"}, True),
    ],
)
def test_only_a_cpu_s_int8_has_the_wide_head_even_from_an_older_bundle(held, options, is_wide):
    if "trt" in options:
        pytest.importorskip("tensorrt_rtx")
    model = widen_atrous_heads(with_head(Size(96, 64), [2, 4], np.random.default_rng(0)))
    content = (to_half(model, []) if held == "fp16" else model).SerializeToString()
    older = Bundle.open(tiny_bundle("older", [np.ones((4, 3))], stride=1, classes=tuple("abcd")))
    (older.path / "model.onnx").write_bytes(content)
    replace(older, sha256={"model.onnx": sha256(content)}, precision=held).save_manifest()
    Image.fromarray(np.kron(np.uint8([[[250, 0, 0], [0, 0, 250]]]), TILE)).save("halves.png")
    report = export("older", frames="halves.png", **options)
    graph = onnx.load(f"{report['bundle']}/model.onnx").graph
    assert ("Slice" in {node.op_type for node in graph.node}) == is_wide
