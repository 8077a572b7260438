"""Cameras' profiles and bags, from the request to the losses."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from making import write_video
from PIL import Image
from recorded import raw, write_bag

from adventrt.runtime import AdventrtError
from adventrt.runtime.camera import Camera
from adventrt.runtime.frames import Size
from adventrt.train import train
from adventrt.train.config import TrainConfig, ViewSettings
from adventrt.train.data.batches import Batch, Batches, count_guesses
from adventrt.train.data.footage import Footage
from adventrt.train.inputs import open_inputs, with_absolute_paths
from adventrt.train.methods import Objective
from adventrt.train.networks import build_network
from adventrt.train.runs import read_baseline
from adventrt.train.teachers import Teacher

ARCH = "timm/test_efficientnet"
TINY = {"arch": ARCH, "size": "64x32", "steps": 1, "batch": 2, "pretrained": False, "device": "cpu"}


@pytest.fixture
def frame():
    """Grey where front.toml shows a scene, black where it masks, and white where it crops."""
    rgb = np.full((64, 128, 3), 120, np.uint8)
    rgb[:, :32], rgb[48:] = 0, 255
    Image.fromarray(np.uint8(rgb[:1, :, 0].repeat(64, 0) > 0) * 255).save("front.png")
    Path("front.toml").write_text('mask = "front.png"\ncrop = [0, 0, 128, 48]')
    Path("rear.toml").write_text("crop = [0, 0, 100, 64]")
    Image.fromarray(rgb).save("frame.png")
    return rgb


@pytest.mark.parametrize(
    ("camera", "targets", "expected"),
    [
        (["front.toml"], True, [None, "front", "front", "front"]),
        (["front.toml"], False, ["front", "front"]),
        (["clear=rear.toml", "front.toml"], True, ["rear", "front", "front", "front"]),
        (["card/b.mp4=rear.toml"], True, [None, None, "rear", None]),
        (["card=front.toml", "a=rear.toml"], True, [None, "rear", "front", None]),
    ],
)
def test_which_profile_serves_which_frames(frame, streets, monkeypatch, camera, targets, expected):
    Path("card").mkdir()
    for name in "ab":
        write_video(f"card/{name}.mp4", [frame])
    named = {"source": streets / "clear", "val": streets / "fog", "camera": camera}
    data = TrainConfig.from_settings(named | {"target": "card" if targets else ()}).data
    data = with_absolute_paths(data)
    monkeypatch.chdir("card")
    inputs = open_inputs(data, "segment")
    found = [inputs.source.frames[0].camera, *dict(inputs.target).values()]
    assert [x and x.path.stem for x in (*found, inputs.val.frames[0].camera)] == expected
    with pytest.raises(AdventrtError, match="names none of the sources"):
        open_inputs(replace(data, camera=("side=../rear.toml",)), "segment")


@pytest.mark.parametrize("name", ["frame.png", "clip.mp4"])
def test_a_view_is_cropped_before_the_resize_and_knows_its_mask(frame, name):
    write_video("clip.mp4", [frame])
    sizing = {"size": Size(64, 32), "resize_filter": "bilinear"}
    pictures = Footage(folder=Path("made"), fps=5, **sizing).pictures(
        name, Camera.open("front.toml")
    )
    views = ViewSettings(batch=16, crop=Size(48, 32))
    (batch,) = Batches(settings=views, label_counts=None, target=pictures, **sizing)[0]
    grey = batch.target_clean[..., 0].float()
    assert grey.max() < 150 and (grey[~batch.target_padding] > 50).float().mean() > 0.99
    assert batch.target_masked.any() and grey[batch.target_masked].mean() < 15
    assert count_guesses([np.zeros((2, 4, 8))], pictures).tolist() == [[24, 0]]


def test_the_baseline_is_of_the_scene_alone(frame, streets):
    train(source=streets / "fog", target="frame.png", camera="front.toml", out="run", **TINY)
    assert read_baseline(Path("run")).whole[:, 0] == pytest.approx(120, abs=3)


def masked_step(method):
    torch.manual_seed(0)
    settings = {"method": method, "self_training_start": 0, "loss_stride": 1}
    teacher = None
    if method == "distill":
        teacher = Teacher(build_network(ARCH, 3), "", ("a", "b", "c"), Size(64, 64))
    settings |= {"confidence": 0.1, "teacher": "run" if teacher else "", "prior_share": 1}
    network = build_network(ARCH, 3)
    objective = Objective(
        TrainConfig.from_settings(settings), network, np.array([9, 1, 1]), teacher
    )
    source, target = torch.randint(256, (2, 8, 32, 64, 3), dtype=torch.uint8)
    masked = torch.zeros(8, 32, 64, dtype=torch.bool)
    masked[:, :, :16] = masked[0] = True
    batch = Batch(source, source[..., 0] % 3, target, target, masked, torch.randn(8, 3, 8, 16))
    return objective, batch._replace(target_masked=masked)


@pytest.mark.parametrize("name", ["minent", "cp", "advent", "pseudo", "teach", "guide", "distill"])
def test_masked_pixels_count_in_no_loss(name):
    objective, batch = masked_step(name)
    step = objective.step(batch)
    predicted = step.target[0]
    loss = objective.terms[name].loss(step)
    size = torch.autograd.grad(loss, predicted)[0].abs().sum(1)
    assert loss.isfinite() and size.any() and not size[batch.target_masked].any()


def test_masked_pixels_lend_no_colour():
    objective, batch = masked_step("style")
    blacked = batch._replace(target_clean=batch.target * ~batch.target_masked[..., None])
    found = []
    for views in (batch, blacked):
        torch.manual_seed(0)
        found.append(objective.terms["style"].prepared(views).source)
    assert torch.equal(*found) and not torch.equal(found[0], batch.source)
    assert torch.equal(found[0][0], batch.source[0])


def test_a_bag_s_topics_are_targets(frame, streets, caplog):
    caplog.set_level(logging.INFO, "adventrt")
    write_bag("drive", {"/front": [raw(frame, "rgb8")] * 2, "/rear": [raw(frame, "rgb8")] * 2})
    data = {"source": streets / "fog", "target": "drive", "target_fps": 1000} | TINY
    train(**data, camera="/rear=rear.toml")
    train(**data, topic="/rear")
    assert " 4 target frames" in caplog.text and " 2 target frames" in caplog.text
