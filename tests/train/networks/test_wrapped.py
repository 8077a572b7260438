"""Other people's modules as networks. test_own_module.py takes them through train and export."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from adventrt.cpp_ops import entropy_map
from adventrt.runtime import AdventrtError
from adventrt.train.checkpoints import wrap_module

CLASSES = ("road", "sky", "car")
STATED = {"classes": CLASSES, "mean": (120, 110, 100), "std": (50, 60, 70), "size": "64x48"}
RGB = np.random.default_rng(0).integers(256, size=(48, 64, 3), dtype=np.uint8)


class Theirs(nn.Module):
    """Logits at stride 4, and then whatever `ending` makes of them."""

    def __init__(self, ending=lambda x: x, channels=3):
        super().__init__()
        torch.manual_seed(0)
        self.body = nn.Sequential(nn.Conv2d(3, 8, 4, 4), nn.BatchNorm2d(8), nn.ReLU())
        self.head, self.ending = nn.Conv2d(8, channels, 1), ending

    def forward(self, x):
        return self.ending(self.head(self.body(x)))


def up(x, **options):
    return F.interpolate(x, scale_factor=4, **{"mode": "bilinear"} | options)


def normalised(bgr=False):
    x = (torch.tensor(RGB) - torch.tensor(STATED["mean"])) / torch.tensor(STATED["std"])
    return (x.flip(2) if bgr else x).permute(2, 0, 1)[None]


def plain_logits(channels=3, bgr=False):
    with torch.no_grad():
        return Theirs(channels=channels).eval()(normalised(bgr))[0].numpy()


@pytest.mark.parametrize(
    "ending",
    [
        lambda x: x,
        lambda x: (up(x), x.mean((2, 3))),
        lambda x: {"aux": up(-x), "out": up(x)},
        lambda x: {"loss": None, "mask": x},
        lambda x: up(x).softmax(1),
        lambda x: F.log_softmax(up(x), dim=1),
        lambda x: torch.argmax(up(x), dim=1),
    ],
)
def test_the_smallest_logits_are_found_behind_any_ending(ending):
    model = wrap_module(Theirs(ending), **STATED)
    np.testing.assert_allclose(model.logits(RGB), plain_logits(), atol=1e-5)


@pytest.mark.parametrize("corners", [False, True])
def test_the_runtime_s_upsampling_gives_the_module_s_own_labels(corners):
    module = Theirs(lambda x: up(x, align_corners=corners)).eval()
    model = wrap_module(module, **STATED, bgr=True)
    labels, _ = entropy_map(model.logits(RGB), (48, 64), model.interface.align_corners)
    assert (labels == module(normalised(bgr=True)).argmax(1)[0].numpy()).mean() > 0.999


@pytest.mark.parametrize(
    "ending", [lambda x: up(x, mode="nearest"), lambda x: up(x).add_(torch.rand(3, 1, 1) * 0 + 1)]
)
def test_an_ending_that_the_runtime_would_not_repeat_is_kept(ending):
    module = Theirs(ending).eval()
    found = wrap_module(module, **STATED).logits(RGB)
    np.testing.assert_allclose(found, module(normalised())[0].detach(), atol=1e-5)


@pytest.mark.parametrize("ending", [lambda x: x[:, 0], lambda x: up(x).sigmoid()])
def test_one_channel_becomes_a_background_and_a_class(ending):
    model = wrap_module(Theirs(ending, 1), **STATED | {"classes": ("other", "road")})
    found = torch.tensor(model.logits(RGB)).softmax(0)[1]
    np.testing.assert_allclose(found, torch.tensor(plain_logits(1)[0]).sigmoid(), atol=1e-5)


def test_its_classes_are_matched_by_name():
    model = wrap_module(Theirs(up), **STATED).with_classes(("Car", "cone", "road"))
    np.testing.assert_allclose(model.logits(RGB)[[0, 2]], plain_logits()[[2, 0]], atol=1e-5)
    lone = wrap_module(Theirs(up, 1), **STATED | {"classes": ("other", "road")})
    wider = lone.with_classes(("other", "road", "cone"))
    np.testing.assert_allclose(wider.logits(RGB)[:2], lone.logits(RGB), atol=1e-5)
    with pytest.raises(AdventrtError, match="cannot be changed"):
        wrap_module(Theirs(lambda x: x.flip(1)), **STATED).with_classes(CLASSES[1:] + CLASSES[:1])


def test_one_of_several_maps_is_named_and_never_guessed():
    module = Theirs(lambda x: {"lanes": -x, "area": x})
    with pytest.raises(AdventrtError, match="lanes, area; name the one"):
        wrap_module(module, **STATED)
    found = wrap_module(module, **STATED, output="area").logits(RGB)
    np.testing.assert_allclose(found, plain_logits(), atol=1e-5)


@pytest.mark.parametrize(
    ("ending", "changes", "said"),
    [
        (up, {"mean": None}, "never guessed"),
        (up, {"mean": 0.5, "std": 0.5}, "multiply both by 255"),
        (up, {"std": (1, 2)}, "one number, or three"),
        (up, {"size": None}, "and `size`"),
        (up, {"classes": ("a", "b")}, "3 channels .* has 2 names"),
        (up, {"classes": ("a", "b", "A")}, "a name twice"),
        (up, {"resize": "area"}, "unknown resize"),
        (lambda x: x.mean((2, 3)), {}, "NxCxHxW"),
        (lambda x: "road", {}, "returns a str"),
        (lambda x: up(x.softmax(1), mode="nearest"), {}, "gives probabilities"),
        (lambda x: x.softmax(1) + (2 * x).softmax(1), {}, "gives probabilities"),
        (lambda x: x.view(1, 3, 7, 7), {}, "fails on a batch of 1 at 64x48"),
    ],
)
def test_what_cannot_work_is_refused_with_the_cause(ending, changes, said):
    with pytest.raises(AdventrtError, match=said):
        wrap_module(Theirs(ending), **STATED | changes)
