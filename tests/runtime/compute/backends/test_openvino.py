import logging
import os
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from making import panning, tiny_bundle

from adventrt.runtime import AdventrtError, Predictor
from adventrt.runtime.bundle import Bundle
from adventrt.runtime.compute.backends import openvino

pytestmark = pytest.mark.skipif(not find_spec("openvino"), reason="OpenVINO is not installed")
FRAME = panning(1)[0]


def chosen(**changes):
    """A bundle as `export --precision auto` leaves it."""
    weights = np.random.default_rng(0).normal(0, 0.1, (2, 3, 3))
    replace(Bundle.open(tiny_bundle("bundle", list(weights))), **changes).save_manifest()
    return "bundle"


def test_it_gives_onnx_runtime_s_results_in_fp32_whatever_the_processor_has(clip):
    with (
        Predictor(chosen(backend="openvino"), device="cpu", threads=2) as ours,
        Predictor("bundle", device="cpu", backend="onnxruntime") as other,
    ):
        assert (ours.backend, ours.precision) == ("openvino", "fp32")
        np.testing.assert_allclose(ours.logits(FRAME), other.logits(FRAME), atol=1e-5)
        for result, expected in zip(list(ours.stream(clip)), other.stream(clip), strict=True):
            np.testing.assert_allclose(result.entropy, expected.entropy, atol=1e-4)


def test_a_bf16_bundle_computes_in_bf16():
    if not openvino.has_bf16():
        pytest.skip("this processor has no bf16")
    exact = Predictor(chosen(), device="cpu").logits(FRAME)
    with Predictor(chosen(precision="bf16", backend="openvino"), device="cpu") as predictor:
        assert "openvino, bf16" in str(predictor)
        assert 1e-4 < np.abs(predictor.logits(FRAME) - exact).max() < 0.1


@pytest.mark.parametrize("lacking", ["openvino", "bf16"])
def test_a_moved_bundle_still_runs_and_says_what_it_took(lacking, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "adventrt")
    exact = Predictor(chosen(), device="cpu").logits(FRAME)
    if lacking == "bf16":
        monkeypatch.setattr(openvino, "has_bf16", lambda: False)
    else:
        monkeypatch.setitem(sys.modules, "openvino", None)
        monkeypatch.setattr(openvino, "import_openvino", openvino.import_openvino.__wrapped__)
        with pytest.raises(AdventrtError, match=r"\[openvino\] extra"):
            Predictor("bundle", backend="openvino")
    with Predictor(chosen(precision="bf16", backend="openvino"), device="cpu") as predictor:
        assert predictor.backend == ("openvino" if lacking == "bf16" else "onnxruntime")
        assert predictor.precision == "fp32" and "runs in fp32 here" in caplog.text
        np.testing.assert_allclose(predictor.logits(FRAME), exact, atol=1e-5)


def test_its_telemetry_is_never_loaded_even_if_installed(bundle):
    """The package here only leaves a mark, and a plain import shows that it would be reached."""
    Path("site/openvino_telemetry").mkdir(parents=True)
    Path("site/openvino_telemetry/__init__.py").write_text("open('mark', 'w')\nraise ImportError")
    ours = (
        "import sys, numpy; from adventrt.runtime import Predictor; "
        "Predictor(sys.argv[1], backend='openvino').predict(numpy.zeros((9, 9, 3), 'u1'))"
    )
    for code, is_reached in ((ours, False), ("import openvino", True)):
        environment = os.environ | {"PYTHONPATH": "site"}
        subprocess.run([sys.executable, "-c", code, bundle], env=environment, check=True)
        assert Path("mark").exists() == is_reached
