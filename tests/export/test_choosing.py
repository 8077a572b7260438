from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from making import tiny_bundle
from PIL import Image

from adventrt.export import choosing, export, precision, variants
from adventrt.export.graphs import layer_precisions
from adventrt.export.receipt import GateError, Judge
from adventrt.runtime import AdventrtError, Predictor
from adventrt.runtime.bundle import Bundle
from adventrt.runtime.compute.backends.openvino import has_bf16

pytest.importorskip("openvino")
EYE = np.eye(3)
BARS = np.kron(np.uint8(60 + 140 * EYE)[None], np.ones((64, 32, 1), np.uint8))


@pytest.fixture(autouse=True)
def bars_and_a_short_timing(in_an_empty_folder, monkeypatch):
    Image.fromarray(BARS).save("bars.png")
    monkeypatch.setattr(choosing, "_ROUND_SECONDS", 0)
    monkeypatch.setattr(choosing, "_ROUNDS", 1)


def with_times(monkeypatch, ms_of):
    def ms_a_frame(predictor, *_):
        return ms_of(predictor.precision, predictor.backend, predictor.bundle)

    monkeypatch.setattr(choosing, "_ms_a_frame", ms_a_frame)


def auto(model):
    report = export(model, precision="auto", frames="bars.png", device="cpu")
    trials = {(x["precision"], x["backend"]): x for x in report["receipt"]["trials"]}
    return report, trials


def test_every_variant_is_timed_and_infer_follows_the_fastest(bundle):
    report, trials = auto(bundle)
    chosen = report["precision"], report["backend"]
    assert len(trials) == 4 + has_bf16() and trials[chosen]["outcome"] == "chosen"
    assert trials[chosen]["ms"] == min(trial["ms"] for trial in trials.values()) > 0
    with Predictor(report["bundle"], device="cpu") as predictor:
        assert (predictor.precision, predictor.backend) == chosen
        assert predictor.predict(BARS).labels[32, 16::32].tolist() == [0, 1, 2]


def test_a_faster_variant_that_misses_its_gate_is_passed_over(bundle, monkeypatch):
    def check(judge, name, network, in_precision, real=Judge.check):
        if in_precision == "int8" and "openvino" in name:
            raise GateError("it is off")
        return real(judge, name, network, in_precision)

    monkeypatch.setattr(Judge, "check", check)
    times = {("int8", "openvino"): 1, ("fp32", "openvino"): 2}
    with_times(monkeypatch, lambda *variant: times.get(variant[:2], 3))
    report, trials = auto(bundle)
    assert (report["precision"], report["backend"]) == ("fp32", "openvino")
    assert trials["int8", "openvino"]["outcome"] == "it is off"
    assert set(report["receipt"]["checks"]) == {"model.onnx", "model.onnx on openvino"}


def test_int8_is_timed_again_once_layers_have_been_left_out(monkeypatch):
    import onnx

    def ms_of(in_precision, backend, bundle):
        layers = layer_precisions(onnx.load(bundle.path / "model.onnx"))
        if in_precision == "int8":
            return 5 if "fp32" in layers else 1
        return 2 if (in_precision, backend) == ("fp32", "onnxruntime") else 3

    with_times(monkeypatch, ms_of)
    spread, gather = np.vstack([EYE, [1000] * 3]), np.hstack([EYE, np.zeros((3, 1))])
    report, trials = auto(tiny_bundle("uneven", [EYE, spread, gather / 64, EYE]))
    assert (report["precision"], report["backend"]) == ("fp32", "onnxruntime")
    assert trials["int8", "openvino"]["ms"] == 5


def test_int8_that_cannot_lead_is_not_searched(bundle, monkeypatch):
    with_times(monkeypatch, lambda in_precision, *_: 2 if in_precision == "int8" else 1)
    monkeypatch.delattr(precision.Lowering, "_in_int8")
    assert auto(bundle)[1]["int8", "onnxruntime"]["outcome"] == "slower"


def test_bf16_is_the_fp32_graph_with_a_gate_and_a_threshold_of_its_own(streets):
    if not has_bf16():
        pytest.skip("this processor has no bf16")
    names = tuple((streets / "clear/classes.txt").read_text().splitlines()[:3])
    model = tiny_bundle("plain", [EYE / 7, EYE / 3], classes=names)
    report = export(model, precision="bf16", frames="bars.png")
    bundle, checks = Bundle.open(report["bundle"]), report["receipt"]["checks"]
    assert (bundle.precision, bundle.backend, bundle.target) == ("bf16", "openvino", "any")
    assert bundle.sha256 == Bundle.open(model).sha256
    errors = [
        checks[name]["entropy_error_max"] for name in ("model.onnx", "model.onnx on openvino")
    ]
    assert errors[0] == 0 < errors[1]

    fitted = export(bundle.path, labelled=streets / "clear", error_rate=0.99)["bundle"]
    with Predictor(fitted, unknown=True, device="cpu") as predictor:
        assert predictor.precision == "bf16"
    single = Bundle.open(export(fitted, precision="fp32", frames="bars.png")["bundle"])
    assert (single.precision, single.backend) == ("fp32", "")


def test_what_cannot_be_timed_or_checked_here_is_refused(bundle, monkeypatch):
    monkeypatch.setattr(variants, "has_bf16", lambda: False)
    for options, message in (
        ({"precision": "auto"}, "add --frames"),
        ({"precision": "auto", "frames": "bars.png", "trt": True, "device": "cpu"}, "cannot time"),
        ({"precision": "bf16"}, "has no bf16"),
        ({"precision": "bf16", "trt": True}, "for a CPU"),
    ):
        with pytest.raises(AdventrtError, match=message):
            export(bundle, **options)
    assert not Path("bundles").exists()
    assert ("bf16", "openvino") not in auto(bundle)[1]


def test_a_manifest_cannot_choose_the_back_end_whose_file_holds_code():
    bundle = tiny_bundle("bundle")
    replace(Bundle.open(bundle), backend="torch").save_manifest()
    assert Bundle.open(bundle).backend == ""


def test_fitting_a_temperature_keeps_the_chosen_back_end():
    bundle = tiny_bundle("bundle")
    replace(Bundle.open(bundle), backend="openvino").save_manifest()
    for folder, picture in (("images", BARS), ("labels", BARS.argmax(2).astype("u1"))):
        Path("set", folder).mkdir(parents=True)
        Image.fromarray(picture).save(f"set/{folder}/0.png")
    Path("set/classes.txt").write_text("red\ngreen\nblue\n")
    assert export(bundle, labelled="set")["backend"] == "openvino"
