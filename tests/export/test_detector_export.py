from pathlib import Path

import numpy as np
import pytest
from making import untrained_run

from adventrt.export import export, int8
from adventrt.export.comparing import expected_of
from adventrt.export.gates import gate_for, misses
from adventrt.export.samples import Sample
from adventrt.runtime import Predictor
from adventrt.runtime.camera import Camera
from adventrt.runtime.compute.boxes import find_boxes
from adventrt.runtime.frames import Size
from adventrt.train import evaluate
from adventrt.train.checkpoints import load_checkpoint
from adventrt.train.data.streets import draw_street


def test_zero_one_and_many_detections_match_pytorch_s(detector_run, detector, busy_street):
    model, rgb = load_checkpoint(detector_run), busy_street
    output = model.logits(rgb)
    first, second = (box.score for box in find_boxes(output, model.interface, (1, 1), 0.01)[:2])
    counts = []
    for min_score in ((1 + first) / 2, (first + second) / 2, 0.05):
        expected = find_boxes(output, model.interface, rgb.shape[:2], min_score)
        with Predictor(detector, min_score=min_score) as predictor:
            found = predictor.predict(rgb).boxes
        for box, other in zip(expected, found, strict=True):
            assert box.name == other.name and box.xyxy == pytest.approx(other.xyxy, abs=0.01)
            assert (box.score, box.entropy) == pytest.approx((other.score, other.entropy), abs=1e-4)
        counts.append(len(found))
    assert counts[:2] == [0, 1] and counts[2] > 3


@pytest.mark.parametrize(
    ("precision", "trt"), [("fp32", True), ("fp16", True), ("int8", True), ("int8", False)]
)
def test_every_precision_keeps_the_detections(precision, trt, detector, box_streets, monkeypatch):
    if trt:
        pytest.importorskip("tensorrt_rtx")
    monkeypatch.setattr(int8, "_PROBE_BUDGET_MACS", 0)  # the shortest search
    report = export(detector, precision=precision, trt=trt, frames=box_streets, out="out")
    receipt = report["receipt"]
    assert precision in receipt["layers"] and bool(report["engine"]) == trt
    assert precision == "fp32" or sum(receipt["checks"]["model.onnx"]["class_boxes"].values()) > 10
    before, after = (
        evaluate(x, data=box_streets, device="cpu")["map50"] for x in (detector, "out")
    )
    assert after > before - 0.03


def test_the_gate_catches_moved_boxes_and_a_lost_class_unless_they_are_masked(detector):
    frames = [draw_street(Size(128, 96), seed, fog=False)[0] for seed in range(12)]
    sky_only = Camera(Path("sky.toml"), np.indices((96, 128))[0] < 8)

    def missed(row_shifts, camera=None):
        samples = [Sample(rgb, camera, (96, 128)) for rgb in frames]
        expected = expected_of(predictor.logits, samples, predictor.interface)
        shift = np.float32(row_shifts)[:, None, None]
        check = expected.compare(lambda rgb: predictor.logits(rgb) + shift)
        return " ".join(misses(check, gate_for("detect", "int8")))

    with Predictor(detector) as predictor:
        assert missed([0] * 7) == ""
        assert "lost IoU" in missed([2, 0, 2, 0, 0, 0, 0])
        assert "changed boxes of car" in missed([0, 0, 0, 0, 0, 0, -9])
        assert "changed boxes" not in missed([0, 0, 0, 0, 0, 0, -9], sky_only)


def test_ssd300_builds_with_tensorrt():
    pytest.importorskip("tensorrt_rtx")
    run = untrained_run("ssd", task="detect", arch="ssd300-vgg16", size=Size(300, 300), crop=None)
    report = export(run, trt=True)
    assert Path(report["engine"]).stat().st_size > 40e6 and "fp16" in report["receipt"]["layers"]
