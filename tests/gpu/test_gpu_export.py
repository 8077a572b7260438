import numpy as np
import pytest
from making import tiny_bundle
from PIL import Image

from adventrt.export import choosing, export
from adventrt.runtime import Predictor

BARS = np.kron(np.uint8(60 + 140 * np.eye(3))[None], np.ones((64, 32, 1), np.uint8))


@pytest.mark.parametrize("backend", ["tensorrt"], indirect=True)
def test_auto_chooses_among_tensorrt_s_precisions_and_keeps_that_engine(backend, monkeypatch):
    monkeypatch.setattr(choosing, "_ROUND_SECONDS", 0)
    Image.fromarray(BARS).save("bars.png")
    model = tiny_bundle("plain", [np.eye(3), np.eye(3) / 16])
    report = export(model, precision="auto", frames="bars.png", out="chosen")
    trials = report["receipt"]["trials"]
    assert [(x["precision"], x["backend"]) for x in trials] == [
        (precision, backend) for precision in ("fp32", "fp16", "int8")
    ]
    assert all(trial["ms"] for trial in trials) and len(report["receipt"]["checks"]) == 2
    with Predictor("chosen") as predictor:
        assert (predictor.backend, predictor.precision) == (backend, report["precision"])
        assert predictor.predict(BARS).labels[32, 16::32].tolist() == [0, 1, 2]
        assert [str(x) for x in predictor.bundle.path.glob("engines/*")] == [report["engine"]]
