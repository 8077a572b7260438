import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from making import ROOT, tiny_bundle, write_video
from PIL import Image

from adventrt.runtime import AdventrtError, Predictor
from adventrt.train import compare, evaluate

COLOURS = ("red", "green", "blue")
BLIND_TO_BLUE = [np.diag([1, 1, 0]) / 16]


def stripes(seed):
    """Labels in upright bands, and the picture of them."""
    widths = 16 * (1 + np.random.default_rng(seed).multinomial(3, [1 / 3] * 3))
    labels = np.tile(np.arange(3, dtype=np.uint8).repeat(widths), (64, 1))
    return labels, np.uint8(20 + 200 * np.eye(3))[labels]


@pytest.fixture
def data():
    for folder in ("set/images", "set/labels"):
        Path(folder).mkdir(parents=True)
    Path("set/classes.txt").write_text("\n".join(COLOURS))
    for index in range(12):
        for folder, picture in zip(("labels", "images"), stripes(index), strict=True):
            Image.fromarray(picture).save(f"set/{folder}/{index:03d}.png")
    return "set"


def test_a_plainly_worse_model_fails_and_the_other_way_round_is_better(bundle, data):
    worse = tiny_bundle("worse", BLIND_TO_BLUE)
    report = compare(bundle, worse, data=data)
    assert (report["verdict"], report["failed"]) == ("worse", True)
    scores = [evaluate(model, data=data) for model in (bundle, worse)]
    assert report["miou_change"] == pytest.approx(scores[1]["miou"] - scores[0]["miou"])
    assert report["iou_change"]["blue"] == pytest.approx(-scores[0]["iou"]["blue"])
    assert report["interval"][0] < report["miou_change"] < report["interval"][1] < 0

    most_blue = max((stripes(index)[0] == 2).mean() for index in range(12))
    first = report["changed_frames"][0]
    assert first["gain"] == pytest.approx(-most_blue, abs=0.02)
    picture = np.asarray(Image.open(Path(report["out"], "pictures", first["picture"])), int)
    now_wrong, unchanged = picture[-20, -20], picture[-20, 660]
    assert now_wrong[0] > 140 and unchanged[0] < 100
    stored = json.loads(Path(report["out"], "compare.json").read_text())
    assert stored | {"out": report["out"]} == report | {"format": 1}

    back = compare(worse, bundle, data=data)
    assert (back["verdict"], back["failed"]) == ("better", False) and back["out"] != report["out"]


def test_a_model_against_itself_is_unclear_in_any_order_of_its_classes(bundle, data):
    same = tiny_bundle("same", [np.eye(3)[::-1] / 16], classes=("Blue", "green", "red"))
    report = compare(bundle, same, data=data, frames="set/images")
    assert (report["verdict"], report["failed"], report["interval"]) == ("unclear", False, [0, 0])
    assert report["changed_frames"] == report["footage"]["most"] == []
    assert (report["footage"]["frames"], report["footage"]["disagreement"]) == (12, 0)


def test_a_class_that_the_new_model_lost_counts_against_it(bundle, data):
    fewer = tiny_bundle("fewer", [np.eye(3)[:2] / 16], classes=COLOURS[:2])
    report = compare(bundle, fewer, data=data)
    assert report["new_iou"]["blue"] == 0 and report["failed"]


def test_the_moment_at_which_they_disagree_is_found_in_footage(bundle, data):
    frames = np.zeros((50, 64, 96, 3), np.uint8) + np.uint8([220, 20, 20])
    frames[30:35, :, :48] = 20, 60, 220
    video = write_video("drive.mp4", frames, rate=5)
    footage = compare(bundle, tiny_bundle("b", BLIND_TO_BLUE), data=data, frames=video)["footage"]
    (moment,) = footage["most"]
    assert 30 <= moment["index"] < 35 and moment["disagreement"] == pytest.approx(0.5, abs=0.03)
    assert footage["disagreement"] == pytest.approx(0.05, abs=0.02)
    assert footage["by_class"]["blue"] == 1


def test_a_camera_s_profile_scores_what_infer_would_see(bundle, data):
    mask = np.full((64, 96), 255, np.uint8)
    mask[:, 30:] = 0  # blue never reaches so far left
    Image.fromarray(mask).save("mask.png")
    Path("camera.toml").write_text('mask = "mask.png"\ncrop = [6, 10, 90, 50]')
    worse = tiny_bundle("worse", BLIND_TO_BLUE)
    report = compare(bundle, worse, data=data, camera="camera.toml", frames="set/images")
    assert report["miou_change"] == report["footage"]["disagreement"] == 0

    with Predictor(bundle, camera="camera.toml") as predictor:
        pairs = [(truth, predictor.predict(rgb).labels) for truth, rgb in map(stripes, range(12))]
    truth, labels = np.stack(pairs, 1)
    accuracy = (truth == labels)[labels != 255].mean()
    assert evaluate(bundle, data=data, camera="camera.toml")["pixel_accuracy"] == accuracy


def test_detectors_are_compared_by_their_average_precision(detector, detector_run, box_streets):
    from safetensors.torch import load_file, save_file

    Path("blunt").mkdir()
    Path("blunt/run.json").write_bytes((detector_run / "run.json").read_bytes())
    weights = load_file(detector_run / "model.safetensors")
    weights["decoder.boxes.0.weight"].zero_(), weights["decoder.boxes.1.weight"].zero_()
    save_file(weights, "blunt/model.safetensors")
    report = compare(detector, "blunt", data=box_streets, frames=box_streets)
    assert report["old_map50"] == pytest.approx(evaluate(detector, data=box_streets)["map50"])
    assert report["failed"] and report["map50_change"] < -0.1 and report["ap50_change"]["car"] < 0
    assert report["changed_frames"][0]["gain"] < 0 < report["footage"]["disagreement"]
    with pytest.raises(AdventrtError, match="two of a kind"):
        compare(detector, "starter", data=box_streets)


def test_bad_input_is_refused_and_earlier_results_stay(bundle, data):
    for options, said in (({"frames": "no.mp4"}, "does not exist"), ({"only": "x*"}, r"x\*")):
        with pytest.raises(AdventrtError, match=said):
            compare(bundle, bundle, data=data, **options)
    assert not Path("outputs").exists()
    compare(bundle, tiny_bundle("worse", BLIND_TO_BLUE), data=data, out="out")
    with pytest.raises(AdventrtError, match="--overwrite"):
        compare(bundle, bundle, data=data, out="out")
    with pytest.raises(AdventrtError, match="does not exist"):
        compare(bundle, "missing", data=data, out="out", overwrite=True)
    assert len(list(Path("out/pictures").iterdir())) == 4
    compare(bundle, bundle, data=data, out="out", overwrite=True)
    assert not list(Path("out/pictures").iterdir())


def test_the_command_exits_with_1_for_a_worse_bundle_and_needs_no_pytorch(bundle, data):
    program = "import runpy, sys; sys.modules['torch'] = None; "
    program += f"runpy.run_path({str(ROOT / 'cli.py')!r}, run_name='__main__')"
    arguments = ["compare", bundle, tiny_bundle("worse", BLIND_TO_BLUE), "--data", data]
    done = subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True)
    assert done.returncode == 1 and b"worse" in done.stdout, done.stderr


def test_a_labelled_set_as_footage_gives_its_images_and_not_its_masks(bundle, data):
    Path("set/images").rename("set/JPEGImages")
    Path("set/labels").rename("set/SegmentationClass")
    worse = tiny_bundle("worse", BLIND_TO_BLUE)
    footage = compare(bundle, worse, data=data, frames=data)["footage"]
    assert footage["frames"] == 12 and footage["most"][0]["file"].endswith(".png")
