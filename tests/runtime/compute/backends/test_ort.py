from pathlib import Path

import numpy as np
import onnx
import pytest

from adventrt.runtime import AdventrtError
from adventrt.runtime.bundle import Bundle
from adventrt.runtime.compute import onnxruntime_import
from adventrt.runtime.compute.backends.ort import as_opset_18, open_session


def test_the_starter_gives_the_same_logits_as_opset_18():
    bundle = Bundle.open("starter")
    content = bundle.read("model.onnx")
    older = as_opset_18(content)
    assert [opset.version for opset in onnx.load_from_string(older).opset_import] == [18]
    rgb = np.random.default_rng(0).integers(0, 256, bundle.input_shape, np.uint8)
    logits = [open_session(graph).run(None, {"rgb": rgb})[0] for graph in (content, older)]
    np.testing.assert_allclose(*logits, atol=1e-4)


def test_a_graph_that_needs_opset_19_keeps_it():
    content = onnx.parser.parse_model(
        """<ir_version: 9, opset_import: ["" : 19]>
        scaled (int8[1] x, float16 scale) => (float16[1] y) { y = DequantizeLinear(x, scale) }"""
    ).SerializeToString()
    assert as_opset_18(content) == content


def test_a_gap_among_the_online_cores_gets_the_cure(monkeypatch):
    Path("online").write_text("0-3,8-11\n")
    monkeypatch.setattr(onnxruntime_import, "_ONLINE", Path("online"))
    with pytest.raises(AdventrtError, match=r"cores 0-3,8-11 .*nvpmodel"):
        onnxruntime_import._load_for_online_cores(Path("library.so"))
