"""Other libraries' segmenters, with random weights, through `export`, `train` and back."""

import copy
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from adventrt.export import export
from adventrt.runtime import AdventrtError, Predictor
from adventrt.train import evaluate, train, trained_module
from adventrt.train.data import open_masks
from adventrt.train.trainer import Trainer

CLASSES = ("road", "sky", "building")
MEAN, STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
STATED = {"classes": CLASSES, "mean": MEAN, "std": STD, "size": "128x64"}
BRIEFLY = {"steps": 4, "batch": 2, "device": "cpu"}


def from_torchvision():
    from torchvision.models.segmentation import lraspp_mobilenet_v3_large

    return lraspp_mobilenet_v3_large(weights_backbone=None, num_classes=3)


def from_smp():
    smp = pytest.importorskip("segmentation_models_pytorch")
    return smp.FPN(
        "tu-test_resnet",
        encoder_weights=None,
        decoder_pyramid_channels=32,
        decoder_segmentation_channels=32,
        classes=3,
        activation="softmax2d",
    )


def from_transformers():
    transformers = pytest.importorskip("transformers")
    config = transformers.SegformerConfig(
        depths=[1] * 4, hidden_sizes=[8, 16, 40, 32], decoder_hidden_size=16, num_labels=3
    )
    return transformers.SegformerForSemanticSegmentation(config)


def small():
    layers = nn.Conv2d(3, 8, 4, 4), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 3, 1)
    return nn.Sequential(*layers, nn.Upsample(scale_factor=4, mode="bilinear", align_corners=True))


def normalised(rgb):
    return ((torch.tensor(rgb) - torch.tensor(MEAN)) / torch.tensor(STD)).permute(0, 3, 1, 2)


@torch.no_grad()
def own_labels(module, rgb):
    """As the library's own documentation would get them."""
    answer = copy.deepcopy(module).eval()(normalised(rgb[None]))
    if not isinstance(answer, torch.Tensor):
        answer = answer["out" if "out" in answer else "logits"]
    return F.interpolate(answer, rgb.shape[:2], mode="bilinear")[0].argmax(0).numpy()


def bundle_labels(bundle, rgb):
    with Predictor(bundle, device="cpu") as predictor:
        return predictor.predict(rgb).labels


@pytest.fixture(scope="module")
def frames(streets):
    return np.stack([open_masks(streets / "clear").read_image(index) for index in range(4)])


@pytest.mark.parametrize(
    ("build", "stride"), [(from_torchvision, 8), (from_smp, 4), (from_transformers, 4)]
)
def test_a_library_s_module_trains_and_its_bundle_gives_its_labels(build, stride, streets, frames):
    torch.manual_seed(0)
    module = build()
    with torch.no_grad():  # with its first statistics, a deep network's answer is one class
        for norm in (m for m in module.modules() if isinstance(m, nn.BatchNorm2d)):
            norm.momentum = 1.0
        module(normalised(frames))
    before = copy.deepcopy(module.state_dict())

    run = train(init=module, source=streets / "clear", **STATED, **BRIEFLY)["run"]
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    trained = trained_module(run, module)
    labels = own_labels(trained, frames[0])
    assert type(trained) is type(module) and len(np.unique(labels)) > 1
    assert (labels != own_labels(module, frames[0])).any()

    bundle = export(run, out="bundle")["bundle"]
    assert (bundle_labels(bundle, frames[0]) == labels).mean() > 0.995
    with Predictor(bundle, device="cpu") as predictor:
        assert predictor.logits(frames[0]).shape == (8, 64 // stride, 128 // stride)


def test_an_export_leaves_the_module_as_it_was_and_gives_its_labels(frames):
    torch.manual_seed(0)
    module = small()
    before, layers = copy.deepcopy(module.state_dict()), list(module)
    bundle = export(module, torch=True, out="bundle", **STATED)["bundle"]
    assert list(module) == layers and all(layer.training for layer in layers)
    assert all(parameter.requires_grad for parameter in module.parameters())
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert (bundle_labels(bundle, frames[0]) == own_labels(module, frames[0])).mean() > 0.999


def test_a_module_that_cannot_be_traced_is_refused_and_nothing_is_written():
    class Branching(nn.Conv2d):
        def forward(self, x):
            return super().forward(x if x.mean() > 0 else -x)

    with pytest.raises(AdventrtError, match="same steps for every image"):
        export(Branching(3, 3, 1), out="bundle", **STATED)
    assert not Path("bundle").exists()


def test_a_run_resumes_with_its_module_and_then_opens_without_it(streets, monkeypatch):
    module, train_step = small(), Trainer.train_step

    def killed(trainer, batches):
        if trainer.step == 2:
            raise KeyboardInterrupt
        return train_step(trainer, batches)

    settings = {"source": streets / "clear", "val": streets / "fog", "save_every": 2}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "train_step", killed)
        train(init=module, out="run", **settings, **STATED, **BRIEFLY)
    for other in ({}, {"init": nn.Conv2d(3, 3, 1)}):
        with pytest.raises(AdventrtError, match="trained from a Sequential"):
            train(resume="run", device="cpu", **other)
    report = train(resume="run", init=module, device="cpu")

    scores = evaluate("run", data=streets / "fog")
    assert scores["pixel_accuracy"] == pytest.approx(report["val"]["pixel_accuracy"], abs=1e-3)
    for refused in (
        lambda: export("run", torch=True),
        lambda: export("run", size="64x64"),
        lambda: train(init="run", source=streets / "clear", **BRIEFLY),
    ):
        with pytest.raises(AdventrtError, match="trained_module"):
            refused()
