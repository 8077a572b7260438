"""CVAT imports and exports with Datumaro, which stands in for it here."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from making import ROOT, colour_bars, tiny_bundle
from PIL import Image

from adventrt.runtime import AdventrtError, Predictor, infer, mine
from adventrt.train.data import open_masks

DATUMARO = ROOT / ".venv/datumaro/bin/python"
CLASSES = {
    "plain": ("Straße", "traffic light", "<sky>"),
    "with-background": ("lane", "background", "road"),
}


def mined(folder, classes):
    """The labels of the one frame, whose lowest quarter is cropped."""
    folder.mkdir()
    model, camera = tiny_bundle(folder / "model", classes=classes), folder / "camera.toml"
    camera.write_text("crop = [0, 0, 320, 48]")
    Image.fromarray(colour_bars()).save(frame := folder / "a drive v1.2.png")
    infer(frame, model=model, camera=camera, out=folder / "out", save="none")
    archive = mine(folder / "out", format="cvat", out=folder / "set")["archive"]
    shutil.unpack_archive(archive, folder / "in")
    with Predictor(model, camera=camera) as predictor:
        return predictor.predict(colour_bars()).labels


def by_name(labels, classes):
    return np.array([*classes, *[""] * (256 - len(classes))])[labels]


@pytest.fixture(scope="module")
def trips(tmp_path_factory):
    if not DATUMARO.exists():
        pytest.skip("`make test` installs Datumaro")
    root = tmp_path_factory.mktemp("cvat")
    drafts = {name: mined(root / name, classes) for name, classes in CLASSES.items()}
    subprocess.run(
        [DATUMARO, ROOT / "tests/support/cvat_round_trip.py", *CLASSES], cwd=root, check=True
    )
    return {name: (root / name, by_name(drafts[name], CLASSES[name])) for name in CLASSES}


@pytest.mark.parametrize(
    ("name", "no_class"), [("plain", "unlabelled"), ("with-background", "ignore")]
)
def test_datumaro_reads_the_frame_and_our_labels(name, no_class, trips):
    folder, expected = trips[name]
    read = dict(np.load(folder / "read.npz"))
    np.testing.assert_array_equal(read.pop("picture"), colour_bars())
    assert set(read) == {*CLASSES[name], no_class} and (expected[48:] == "").all()
    for label, mask in read.items():
        np.testing.assert_array_equal(mask, expected == label.replace(no_class, ""))
    assert json.loads((folder / "set/mined.json").read_text())["labels"].startswith("Drafts")


@pytest.mark.parametrize("form", ["set/cvat.zip", "masks", "masks.zip", "xml"])
@pytest.mark.parametrize("name", CLASSES)
def test_what_comes_back_trains_with_no_class_for_masked_or_erased_pixels(name, form, trips):
    folder, expected = trips[name]
    if form == "masks.zip":
        shutil.make_archive(folder / "masks", "zip", folder / "masks")
    if form != "set/cvat.zip":
        expected = expected.copy()
        expected[:8] = "background" if "background" in CLASSES[name] else ""
    data = open_masks(folder / form, "train")
    rgb, labels = data.read(0)
    assert sorted(data.classes) == sorted(CLASSES[name])
    np.testing.assert_array_equal(by_name(labels, data.classes), expected)
    np.testing.assert_array_equal(rgb, colour_bars())


@pytest.mark.parametrize("name", ["sign: stop", "#1", "Unlabelled"])
def test_a_class_that_would_not_come_back_is_named(name):
    with pytest.raises(AdventrtError, match="leave out --format cvat"):
        mined(Path("trial"), ("road", "sky", name))
    assert not Path("trial/set").exists()
