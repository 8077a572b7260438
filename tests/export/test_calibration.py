import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from reading import lines

from adventrt.cpp_ops import entropy_map
from adventrt.export import export
from adventrt.runtime import AdventrtError, Predictor, infer
from adventrt.runtime.bundle import Bundle
from adventrt.train import evaluate
from adventrt.train.data import open_masks
from adventrt.train.uncertainty import PixelSample


@settings(max_examples=8)
@given(st.floats(0.3, 4), st.integers(2, 9))
def test_the_temperature_that_made_the_labels_is_found(temperature, classes):
    rng = np.random.default_rng(classes)
    logits = rng.normal(0, 2, (classes, 200, 200)).astype("f4")
    truth = (logits + rng.gumbel(size=logits.shape)).argmax(0).astype("u1")
    sample = PixelSample(1, align_corners=False)
    sample.add(truth, logits * np.float32(temperature))
    assert sample.temperature() == pytest.approx(temperature, rel=0.05)
    assert sample.report(temperature)["calibration_error"] < 0.015
    assert sample.report(temperature / 3)["calibration_error"] > 0.08


@pytest.mark.parametrize("corners", [False, True])
def test_sampled_pixels_are_those_of_the_upsampled_map(corners):
    logits = np.random.default_rng(0).normal(0, 3, (5, 7, 9)).astype("f4")
    sample = PixelSample(1, corners)
    sample.add(entropy_map(logits, (50, 70), corners)[0], logits)
    assert sample.report()["accuracy_at_coverage"]["1.0"] > 0.999


def test_a_calibrated_bundle_keeps_its_labels_and_its_promised_error_rate(run, streets):
    clear = streets / "clear"
    report = export(run, labelled=clear, error_rate=0.04, torch=True, out="fitted")
    fitted = report["calibration"]
    before, after = (evaluate(model, data=clear) for model in (run, "fitted"))
    assert after["miou"] == pytest.approx(before["miou"], abs=1e-3)
    assert after["calibration_error"] < before["calibration_error"]
    assert fitted["before"]["calibration_error"] == pytest.approx(
        before["calibration_error"], abs=2e-3
    )

    infer(clear, model="fitted", unknown=True, save="video,labels", out="out")
    data = open_masks(clear)
    truth = np.array([data.read(index)[1] for index in range(len(data))])
    labels = np.array([Image.open(f"out/labels/{index:06d}.png") for index in range(len(data))])
    known = labels != 255
    assert (labels != truth)[known].mean() == pytest.approx(0.04, abs=0.005)
    assert known.mean() == pytest.approx(fitted["coverage"], abs=0.01)
    assert lines("out")[0]["unknown_share"] == pytest.approx(1 - known[0].mean(), abs=1e-5)
    assert "invalid_share" not in lines("out")[0]

    half = Bundle.open(export("fitted", precision="fp16")["bundle"])
    assert half.calibration == fitted and half.baseline is not None
    assert "fitted in fp32" in half.receipt["unchecked"]["calibration"]
    assert "--labelled" in half.receipt["unchecked"]["calibration"]

    export(half.path, labelled=clear, out=half.path, overwrite=True)
    refitted = Bundle.open(half.path)
    assert refitted.sha256 == half.sha256 and "calibration" not in refitted.receipt["unchecked"]
    assert refitted.baseline.content() == half.baseline.content()
    assert refitted.calibration["precision"] == "fp16"
    assert refitted.calibration["temperature"] == fitted["temperature"]
    assert refitted.calibration["error_rate"] == 0.04
    assert refitted.calibration["threshold"] != fitted["threshold"]


def test_a_run_hands_its_baseline_to_its_bundle_and_needs_labels_for_unknown(run, bundle, streets):
    assert Bundle.open(export(run, out="plain")["bundle"]).baseline is not None
    with pytest.raises(AdventrtError, match="--labelled"):
        Predictor("plain", unknown=True)
    with pytest.raises(AdventrtError, match="needs --labelled"):
        export(bundle, error_rate=0.1)
