import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.models.detection.anchor_utils import DefaultBoxGenerator
from torchvision.models.detection.image_list import ImageList
from torchvision.ops import box_convert

from adventrt.runtime import AdventrtError
from adventrt.runtime.frames import Size
from adventrt.train import evaluate, train
from adventrt.train.config import TrainConfig
from adventrt.train.data.batches import Batch
from adventrt.train.data.streets import write_streets
from adventrt.train.defaults import resolve_config
from adventrt.train.losses import multibox_loss
from adventrt.train.methods import Objective
from adventrt.train.networks import build_network
from adventrt.train.networks.anchors import Anchors
from adventrt.train.networks.ssd import SsdVgg
from adventrt.train.ranks import Ranks
from adventrt.train.trainer import Trainer

ANCHORS = Anchors(SsdVgg.anchor_plan, (300, 300))


def test_ssd300_has_torchvision_s_8732_anchors_and_a_map_for_each():
    with torch.no_grad():
        maps = build_network("ssd300-vgg16", 8, "detect")(torch.zeros(1, 3, 300, 300))
    assert [x.shape[-1] for x in maps] == [38, 19, 10, 5, 3, 1]
    assert ANCHORS(maps).shape == (1, 4 + 9, 1, 8732)
    generator = DefaultBoxGenerator(
        [[2], [2, 3], [2, 3], [2, 3], [2], [2]],
        scales=[side / 300 for side in (30, 60, 111, 162, 213, 264, 315)],
        steps=[8, 16, 32, 64, 100, 300],
        clip=False,
    )
    theirs = generator(ImageList(torch.zeros(1, 3, 300, 300), [(300, 300)]), maps)[0]
    gaps = torch.cdist(box_convert(theirs, "xyxy", "cxcywh"), ANCHORS.boxes.T, p=float("inf"))
    assert gaps.amin(0).max() < 1e-3 and gaps.amin(1).max() < 1e-3


@given(st.floats(0, 280), st.floats(0, 280), st.floats(2, 200), st.floats(2, 200))
def test_every_box_gets_an_anchor_whose_offsets_decode_to_it(x, y, width, height):
    box = torch.tensor([x, y, x + width, y + height, 1, 0])
    labels, offsets = ANCHORS.match(torch.stack([box, torch.zeros(6)])[None])
    assert set(labels.unique().tolist()) == {0, 2}
    rows = torch.cat([offsets, torch.zeros(1, 3, 8732)], 1)
    parts = rows.split([kinds * h * w for kinds, h, w in ANCHORS.maps], 2)
    corners = ANCHORS(parts)[0, :4, 0, labels[0] == 2]
    assert (corners - box[:4, None]).abs().max() < 0.01


def test_a_region_to_ignore_is_neither_object_nor_background():
    labels, _ = ANCHORS.match(torch.tensor([[[0, 0, 150, 300, 255, 1.0]]]))
    x = ANCHORS.boxes[0][: 4 * 38 * 38]
    assert set(labels.unique().tolist()) == {0, 255}
    assert (labels[0, : len(x)][(x - 75).abs() < 50] == 255).float().mean() > 0.9
    assert (labels[0, : len(x)][x > 160] == 0).all()


def test_three_hard_negatives_count_for_each_positive():
    logits = torch.zeros(1, 2, 10)
    logits[0, 1] = torch.arange(10.0)
    logits.requires_grad_()
    labels = torch.tensor([[1, 0, 0, 0, 0, 0, 0, 0, 0, 255]])
    multibox_loss(torch.zeros(1, 4, 10), logits, labels, torch.zeros(1, 4, 10)).backward()
    assert logits.grad[0, 1].nonzero().flatten().tolist() == [0, 6, 7, 8]


@pytest.mark.parametrize("method", ["source", "minent+er", "advent", "teach+mix+mic"])
def test_images_with_no_box_train_under_every_method(method):
    torch.manual_seed(0)
    config = TrainConfig.from_settings(
        {"task": "detect", "method": method, "self_training_start": 0}
    )
    network = build_network("mobilenetv3", 2, "detect")
    objective = Objective(config, network, np.array([5, 1]))
    trainer = Trainer(config, objective, Ranks(torch.device("cpu")))
    views = torch.randint(256, (2, 64, 96, 3), dtype=torch.uint8)
    metrics = trainer.train_step(
        [Batch(views, torch.zeros(2, 1, 6), views, views, views[..., 0] < 0)]
    )
    assert metrics["source_loss"] > 0 and (
        method == "source" or metrics["loss"] > metrics["source_loss"]
    )
    assert all(parameter.isfinite().all() for parameter in network.parameters())


def test_the_light_detector_learns_the_streets(detector_run, box_streets):
    report = evaluate(detector_run, data=box_streets, plot="ap.svg")
    assert report["ap50"]["car"] > 0.4 and 0 < report["map"] < report["map50"]
    assert "Recall" in Path("ap.svg").read_text()
    with pytest.raises(AdventrtError, match="only segmenters"):
        evaluate(detector_run, "starter", data=box_streets)


def test_with_no_data_a_detector_adapts_on_generated_streets():
    report = train(task="detect", steps=3, batch=2, device="cpu")
    assert list(report["val"]["ap50"]) == ["person", "car"]


def test_the_paper_s_recipe_and_settings_that_a_detector_refuses():
    config = resolve_config("ssd300-vgg16", {"source": "a", "target": "b"})
    assert (config.task, config.size, config.views.crop) == ("detect", (300, 300), None)
    with pytest.raises(AdventrtError, match="takes 300x300"):
        resolve_config("ssd300-vgg16", {"size": "512x512"})
    with pytest.raises(AdventrtError, match="for segmenters"):
        resolve_config(None, {"task": "detect", "method": "cp"})


def test_ssd300_overfits_a_few_frames():
    """VGG-16's layers stay fixed and their features are kept, so that this takes seconds."""
    from adventrt.runtime.compute.boxes import find_boxes
    from adventrt.train.box_metrics import BoxScores
    from adventrt.train.checkpoints import Checkpoint
    from adventrt.train.data import open_boxes
    from adventrt.train.data.batches import padded_boxes

    torch.manual_seed(0)
    write_streets(Path("few"), 2, Size(300, 300), fog=False, seed=0, boxes=True)
    data, network = open_boxes("few"), build_network("ssd300-vgg16", 2, "detect")
    frames = np.stack([data.read(index)[0] for index in range(2)])
    kept = []
    hook = network.boxes.register_forward_pre_hook(lambda _, inputs: kept.extend(inputs[0]))
    with torch.no_grad():
        network(torch.tensor(frames).permute(0, 3, 1, 2).float())
    hook.remove()
    wanted = ANCHORS.match(torch.tensor(padded_boxes(data.boxes)))
    optimizer = torch.optim.Adam(network.boxes.parameters(), 1e-3)
    for _ in range(120):
        optimizer.zero_grad()
        multibox_loss(*ANCHORS.flatten(network.boxes(kept)), *wanted).backward()
        optimizer.step()
    model, scores = Checkpoint(network, "", data.classes, Size(300, 300)), BoxScores(data.classes)
    for rgb, truth in zip(frames, data.boxes, strict=True):
        scores.add(truth, find_boxes(model.logits(rgb), model.interface, (300, 300), 0.05))
    assert scores.report()["map50"] > 0.7


def test_a_detector_keeps_a_class_that_the_new_labels_lack(detector_run, box_streets):
    shutil.copytree(box_streets, "people")
    Path("people/classes.txt").write_text("person")
    for file in Path("people/labels").iterdir():
        file.write_text("".join(x for x in file.read_text().splitlines(True) if x[0] == "0"))
    settings = {"steps": 25, "batch": 4, "augment": "none", "device": "cpu"}
    report = train(init=detector_run, source="people", val=box_streets, **settings)
    assert report["val"]["ap50"]["car"] > 0.3
