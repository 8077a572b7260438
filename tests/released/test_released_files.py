"""What adventrt 0.1.0 stored still opens, whole. write_files.py says how the files were made."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from adventrt.export import export
from adventrt.runtime import Predictor, infer, mine
from adventrt.runtime.media.images import read_rgb
from adventrt.train import evaluate

FILES = Path(__file__).with_name("files")
MODIFIED_NS = 1_700_000_000 * 10**9
ANSWERS = dict(np.load(FILES / "answers.npz"))
FRAME = read_rgb(FILES / "fog" / "images" / "0000.jpg")


@pytest.fixture
def root(tmp_path):
    """A copy of the files, as if they had been written here."""
    root = shutil.copytree(FILES, tmp_path / "released")
    for file in root.rglob("*.json"):
        file.write_text(file.read_text().replace("{root}", json.dumps(str(root))[1:-1]))
    for file in root.rglob("*"):
        os.utime(file, ns=(MODIFIED_NS, MODIFIED_NS))
    return root


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_a_bundle_gives_the_same_answers(root):
    with Predictor(root / "bundle", device="cpu") as predictor:
        np.testing.assert_allclose(predictor.logits(FRAME), ANSWERS["bundle_logits"], atol=1e-3)
        result = predictor.predict(FRAME)
        assert predictor.bundle.baseline and predictor.bundle.calibration["error_rate"] == 0.1
    assert (result.labels == ANSWERS["labels"]).mean() > 0.999
    np.testing.assert_allclose(result.entropy, ANSWERS["entropy"], atol=1e-3)


@pytest.mark.parametrize("name", ["run", "bundle"])
def test_a_model_gets_the_same_scores(root, name):
    expected = json.loads((root / "answers.json").read_text())[name]
    found = evaluate(root / name, data=root / "fog", device="cpu")
    for key, value in expected.items():
        assert found[key] == pytest.approx(value, abs=2e-3), key


def test_a_run_and_its_bundle_load_as_networks_with_the_same_logits(root):
    from adventrt.train.checkpoints import load_checkpoint

    for name in ("run", "bundle"):
        model = load_checkpoint(root / name, arch="timm/test_efficientnet")
        np.testing.assert_allclose(model.logits(FRAME), ANSWERS[f"{name}_logits"], atol=1e-3)


@pytest.mark.parametrize("name", ["run", "bundle"])
def test_a_model_exports_with_the_same_logits_and_its_baseline(root, name):
    export(root / name, out="again")
    with Predictor("again", device="cpu") as predictor:
        np.testing.assert_allclose(predictor.logits(FRAME), ANSWERS[f"{name}_logits"], atol=1e-3)
        assert predictor.bundle.baseline


def test_an_unfinished_run_resumes_to_the_weights_that_the_release_reached(root, monkeypatch):
    """It has the default method, and the guide's labels, but not the guide's weights."""
    import torch

    from adventrt.train import train

    monkeypatch.setattr("adventrt.train.precision.cpu_has_bf16", lambda: False)  # as it ran
    stopped = torch.load(root / "unfinished" / "state.pt", weights_only=True)["parts"][0]
    assert train(resume=root / "unfinished", device="cpu")["steps"] == 80
    found, expected = (load_file(root / run / "model.safetensors") for run in ("unfinished", "run"))
    assert found.keys() == expected.keys()
    weights = [key for key, value in expected.items() if value.ndim == 4]
    moved = sum(np.abs(expected[k] - stopped[f"network.{k}"].numpy()).sum() for k in weights)
    assert sum(np.abs(expected[k] - found[k]).sum() for k in weights) < 0.01 * moved
    lines = (root / "unfinished" / "metrics.jsonl").read_text().splitlines()
    assert [json.loads(line)["step"] for line in lines] == [50, 76, 80]


def test_a_finished_batch_is_skipped(root):
    before = contents(root / "results")
    sources = root / "clip.mp4", root / "fog" / "images"
    report = infer(*sources, model=root / "bundle", save="labels", out=root / "results")
    assert [(x["skipped"], x["frames"]) for x in report["sources"]] == [(True, 6), (True, 4)]
    assert before.items() <= contents(root / "results").items()


@pytest.mark.parametrize("results", ["clip", "images"])
def test_results_can_be_mined(root, results):
    frames = mine(root / "results" / results, top=1, out="mined", device="cpu")["frames"]
    (frame,) = frames
    drafted = read_rgb(Path("mined", "labels", frame["name"]))
    saved = read_rgb(root / "results" / results / "labels" / f"{frame['index']:06d}.png")
    assert (drafted == saved).mean() > 0.98


def test_a_mined_set_opens_as_labelled_frames(root):
    scores = evaluate(root / "bundle", data=root / "mined", device="cpu")
    assert scores["frames"] == 3 and scores["pixel_accuracy"] > 0.999
