import onnx
import pytest

from adventrt.export import export
from adventrt.export.comparing import expected_of
from adventrt.export.gates import gate_for, misses
from adventrt.export.graphs import layer_precisions
from adventrt.export.parity import run_graph
from adventrt.export.samples import gather_samples
from adventrt.runtime import Predictor
from adventrt.runtime.bundle import ONNX, STARTER, STARTER_FP16, Bundle
from adventrt.runtime.frames import Size
from adventrt.train.data.streets import draw_street


def test_the_starter_in_fp16_is_the_same_model_with_a_threshold_of_its_own():
    single, half = Bundle.open(STARTER), Bundle.open(STARTER_FP16)
    assert (half.interface, half.notice, half.colours) == (
        single.interface,
        single.notice,
        single.colours,
    )
    assert half.baseline.content() == single.baseline.content() and half.is_starter
    assert half.calibration["temperature"] == single.calibration["temperature"]
    assert (half.precision, half.calibration["precision"]) == ("fp16", "fp16")
    assert half.receipt["frames"] == "real"

    graphs = [onnx.load_from_string(bundle.read(ONNX)) for bundle in (single, half)]
    assert layer_precisions(graphs[1]) == {"fp16": 75}
    samples = gather_samples(None, half.interface).check[:1]
    check = expected_of(run_graph(graphs[0], "any"), samples, half.interface).compare(
        run_graph(graphs[1], "any")
    )
    assert not misses(check, gate_for("segment", "int8"))  # generated scenes are hard on FP16


def test_the_starter_s_engine_goes_into_a_new_bundle_with_the_shipped_fp16_graph():
    pytest.importorskip("tensorrt_rtx")
    before = sorted(STARTER.rglob("*"))
    report = export("starter", trt=True)
    assert report["bundle"] == "bundles/starter-fp16" and sorted(STARTER.rglob("*")) == before
    assert Bundle.open(report["bundle"]).sha256 == Bundle.open(STARTER_FP16).sha256
    assert report["calibration"]["precision"] == "fp16"


def test_the_starter_gains_a_torch_program_with_its_own_answers():
    report = export("starter", torch=True, precision="fp16")
    assert "on real frames" in report["receipt"]["unchecked"]["frames of model.pt2"]
    rgb = draw_street(Size(640, 352), 0, fog=False)[0]
    with (
        Predictor(report["bundle"], device="cpu", backend="torch") as rebuilt,
        Predictor("starter", device="cpu") as shipped,
    ):
        assert (rebuilt.predict(rgb).labels == shipped.predict(rgb).labels).mean() > 0.995
