"""Starting from a model that exists: its classes, its terms, and adapting it with no source."""

import json
import os
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from torch import nn

from adventrt.runtime import AdventrtError
from adventrt.train import evaluate, train, trained_module
from adventrt.train.checkpoints import load_checkpoint
from adventrt.train.runs import Run, read_baseline
from adventrt.train.trainer import Trainer

COLOURS = {"red": (200, 40, 40), "green": (40, 200, 40), "blue": (40, 40, 200)}
QUICK = {"batch": 4, "augment": "none", "device": "cpu"}


def tiles(folder, classes, labelled_as=None, colours=COLOURS):
    """Each colour is labelled by its name, or as `labelled_as` says; None leaves it unlabelled."""
    names = [(labelled_as or {}).get(name, name) for name in colours]
    ids = np.uint8([classes.index(name) if name else 255 for name in names])
    for part in ("images", "labels"):
        Path(folder, part).mkdir(parents=True)
    Path(folder, "classes.txt").write_text("\n".join(classes))
    rng = np.random.default_rng(0)
    for index in range(8):
        drawn = rng.integers(len(colours), size=(2, 2)).repeat(32, 0).repeat(32, 1)
        rgb = np.array(list(colours.values()))[drawn] + rng.integers(-20, 20, (64, 64, 3))
        Image.fromarray(np.uint8(rgb)).save(f"{folder}/images/{index}.png")
        Image.fromarray(ids[drawn]).save(f"{folder}/labels/{index}.png")
    return folder


@pytest.fixture(scope="module")
def truth(tmp_path_factory):
    return tiles(tmp_path_factory.mktemp("tiles"), list(COLOURS))


@pytest.fixture(scope="module")
def first(truth, tmp_path_factory):
    out = tmp_path_factory.mktemp("first")
    model = {"arch": "timm/test_efficientnet", "size": "64x64", "pretrained": False}
    train(source=truth, out=out, steps=60, lr=3e-3, **model, **QUICK)
    return out


@pytest.fixture(autouse=True)
def few_patches(monkeypatch):
    for name in "from_model._PATCHES", "from_source._SOURCE_PATCHES":
        monkeypatch.setattr(f"adventrt.train.guide.{name}", 64)


def stop_after_a_step(patch):
    original = Trainer.train_step

    def signalled(self, batches):
        os.kill(os.getpid(), signal.SIGTERM)
        return original(self, batches)

    patch.setattr(Trainer, "train_step", signalled)


def test_classes_are_matched_by_name(first, truth):
    source = tiles("new", ["Blue", "cone", "red", "green"], {"blue": "Blue"})
    train(init=first, source=source, out="run", steps=1, lr=0, freeze_norms=True, **QUICK)
    before, after = load_checkpoint(first), load_checkpoint("run")
    assert (after.arch, after.size) == (before.arch, before.size)
    assert after.classes == ("Blue", "cone", "red", "green")
    frame = np.array(Image.open(truth / "images/0.png"))
    np.testing.assert_allclose(after.logits(frame)[[2, 3, 0]], before.logits(frame), atol=1e-4)


def test_a_class_that_the_new_labels_paint_over_is_still_predicted(first, truth):
    source = tiles("new", ["green", "red"], {"blue": "red"})
    report = train(init=first, source=source, val=truth, steps=30, lr=6e-3, **QUICK)
    assert min(report["val"]["iou"][name] for name in COLOURS) > 0.75


def test_the_guide_does_not_talk_a_run_out_of_a_kept_class(first, truth, tiny_guide):
    data = {"source": tiles("new", ["green", "red"], {"blue": None}), "target": truth, "val": truth}
    report = train(init=first, steps=15, lr=2e-3, **data, **QUICK, **tiny_guide)
    assert report["val"]["iou"]["blue"] > 0.75


def test_a_class_under_a_new_name_takes_over_and_classes_can_be_dropped(first):
    source = tiles("new", ["green", "red", "navy"], {"blue": "navy"})
    report = train(init=first, source=source, val=source, steps=40, lr=2e-3, **QUICK)
    assert report["val"]["iou"]["navy"] > 0.75
    train(init=first, source=source, out="run", steps=1, keep_classes=False, **QUICK)
    assert Run.open(Path("run")).classes == ("green", "red", "navy")


def test_with_no_source_a_model_adapts_and_resumes_exactly(first, tiny_guide, monkeypatch):
    monkeypatch.delattr("adventrt.train.inputs.write_streets")
    dim = tiles(
        "dim", list(COLOURS), colours={k: np.add(v, 30) * 2 // 3 for k, v in COLOURS.items()}
    )
    settings = {"init": first, "target": "dim/images", "steps": 8} | QUICK | tiny_guide
    assert train(out="whole", **settings)["collapses"] == []
    assert evaluate("whole", data=dim)["miou"] > evaluate(first, data=dim)["miou"] - 0.02 > 0.5
    brightest, before = (read_baseline(run).whole[1, 0] for run in (Path("whole"), first))
    assert brightest < before
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        stop_after_a_step(patch)
        train(out="halves", **settings)
    train(resume="halves", device="cpu")
    whole, halves = (load_file(f"{name}/model.safetensors") for name in ("whole", "halves"))
    assert all(torch.equal(whole[key], halves[key]) for key in whole)


def test_the_starter_s_notice_follows_into_its_run(truth):
    report = train(init="starter", target=truth, size="64x64", steps=1, pretrained=False, **QUICK)
    made, starter = load_checkpoint(report["run"]), load_checkpoint("starter")
    assert "CC BY-NC" in made.notice and made.classes == starter.classes
    assert json.loads(Path(report["run"], "run.json").read_text())["config"]["init"] == "starter"


def test_a_model_that_is_only_onnx_teaches_with_no_source(bundle, truth):
    model = {"arch": "timm/test_efficientnet", "size": "64x64", "pretrained": False}
    report = train(teacher=bundle, target=truth, val=truth, steps=50, lr=3e-3, **model, **QUICK)
    assert report["val"]["miou"] > 0.6


def test_a_module_is_trained_as_a_copy_and_given_again_to_resume(truth, monkeypatch):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Conv2d(3, 8, 4, 4), nn.ReLU(), nn.Conv2d(8, 3, 1))
    weight = module[0].weight.clone()
    stated = {"classes": list(COLOURS)[::-1], "mean": 100, "std": 60, "size": "64x64"}
    with pytest.raises(AdventrtError, match="mean"):
        train(init=module, source=truth, **stated | {"mean": None})
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        stop_after_a_step(patch)
        train(init=module, source=truth, val=truth, out="run", steps=40, lr=0.05, **stated, **QUICK)
    with pytest.raises(AdventrtError, match="holds none of its code"):
        train(resume="run")
    assert train(resume="run", init=module)["val"]["miou"] > 0.9
    assert torch.equal(module[0].weight, weight)
    assert not torch.equal(trained_module("run", module)[0].weight, weight)


def test_requests_that_do_not_fit_the_model_are_refused(first, truth):
    for settings, message in (
        ({"source": truth, "arch": "resnet18"}, "leave out --arch"),
        ({"source": truth, "task": "detect"}, "leave out --task"),
        ({"target": truth, "method": "style+guide"}, "style needs labelled frames"),
        ({"target": truth, "method": "source"}, "add --source"),
    ):
        with pytest.raises(AdventrtError, match=message):
            train(init=first, **settings)
    assert not Path("runs").exists()
