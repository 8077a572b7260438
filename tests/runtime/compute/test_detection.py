import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from making import cli
from PIL import Image

from adventrt.runtime import AdventrtError, Predictor, infer
from adventrt.runtime.bundle import Interface
from adventrt.runtime.compute.boxes import find_boxes
from adventrt.runtime.frames import Size

torch, box_ops = pytest.importorskip("torch"), pytest.importorskip("torchvision.ops")
INTERFACE = Interface(
    classes=("a", "b"),
    input_size=Size(100, 50),
    resize_filter="bilinear",
    align_corners=False,
    task="detect",
)


@given(st.integers(0, 10**6), st.integers(1, 190), st.sampled_from([0.05, 0.3, 0.9]))
def test_boxes_are_torchvision_s_in_the_frame_s_own_pixels(seed, count, min_score):
    rng = np.random.default_rng(seed)
    low = rng.uniform(0, (70, 30), (count, 2))
    corners, logits = (
        np.hstack([low, low + rng.uniform(1, 20, (count, 2))]),
        rng.normal(0, 3, (count, 3)),
    )
    found = find_boxes(
        np.hstack([corners, logits]).T[:, None].astype("f4"), INTERFACE, (150, 200), min_score
    )
    softmax = torch.tensor(logits).softmax(1)
    anchors, labels = (softmax[:, 1:] > min_score).nonzero().T
    scores = softmax[anchors, labels + 1]
    kept = box_ops.batched_nms(torch.tensor(corners)[anchors], scores, labels, 0.45)[:200]
    entropy = torch.special.entr(softmax).sum(1) / np.log(3)
    expected = [
        [labels[i], scores[i], entropy[anchors[i]], *corners[anchors[i]] * (2, 3, 2, 3)]
        for i in kept
    ]
    got = [[box.label, box.score, box.entropy, *box.xyxy] for box in found]
    np.testing.assert_allclose(
        *(sorted(np.float64(x).tolist(), key=lambda r: (r[0], r[3])) for x in (got, expected)),
        atol=1e-3,
    )


def test_a_broken_output_is_not_an_empty_road():
    output = np.float32([1, 1, 9, 9, 5, 0, 0])[:, None, None]
    assert find_boxes(output, INTERFACE, (50, 100)) == []
    output[5] = np.nan
    assert find_boxes(output, INTERFACE, (50, 100)) is None


def test_a_detector_runs_beside_the_segmenter_or_alone(bundle, detector, busy_street):
    rgb = busy_street
    Image.fromarray(rgb).save("street.png")
    with Predictor(bundle, detector=detector) as both, Predictor(detector) as alone:
        together, only = both.predict(rgb), alone.predict(rgb)
    assert together.boxes == only.boxes and only.boxes and together.labels.shape == (288, 384)
    with pytest.raises(AdventrtError, match="detector alone"):
        only.labels  # noqa: B018

    assert (
        cli(
            "infer", "street.png", "--model", bundle, "--detector", detector, "--out", "both"
        ).returncode
        == 0
    )
    infer("street.png", model=detector, out="alone")
    for folder, width in (("both", 768), ("alone", 384)):
        listed = json.loads(Path(folder, "frames.jsonl").read_text())["boxes"]
        assert [x["class"] for x in listed] == [box.name for box in only.boxes]
        assert listed[0]["xyxy"] == pytest.approx(only.boxes[0].xyxy, abs=0.01)
        picture, (left, _, right, bottom) = (
            np.array(Image.open(f"{folder}/overlay.png")),
            listed[0]["xyxy"],
        )
        edge = picture[int(bottom) - 3 : int(bottom) + 3, int(left + right) // 2].astype(int)
        assert picture.shape[1] == width
        assert np.abs(edge - both.detector.colours[listed[0]["label"]]).max(1).min() < 40


def test_models_in_the_wrong_place_are_refused_and_the_default_is_a_segmenter(
    bundle, detector, clip
):
    for options, message in (
        ({"model": bundle, "detector": bundle}, "is a segmenter"),
        ({"model": detector, "detector": detector}, "a detector too"),
        ({"model": detector, "save": "labels"}, "no maps"),
        ({"model": detector, "min_score": 1.5}, "between 0 and 1"),
    ):
        with pytest.raises(AdventrtError, match=message):
            infer(clip, **options)
    Path("bundles").mkdir()
    Path("bundles/boxes").symlink_to(detector)
    assert "starter" in infer(clip, max_frames=1)["model"]
