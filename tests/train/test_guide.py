from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from adventrt.runtime import AdventrtError
from adventrt.runtime.frames import Size
from adventrt.train import train
from adventrt.train.config import GuideSettings, ViewSettings
from adventrt.train.data import open_masks
from adventrt.train.data.augment import random_view
from adventrt.train.data.batches import Batches
from adventrt.train.data.checking import count_labels
from adventrt.train.data.footage import Picture
from adventrt.train.guide import label
from adventrt.train.guide.class_means import ClassMeans
from adventrt.train.guide.encoder import Encoder
from adventrt.train.guide.from_model import say_of
from adventrt.train.guide.from_source import FromSource, _covering, _mean_of

SIZE = Size(128, 64)


def fitted_on(source, tiny_guide, frames=15, steps=60):
    settings = GuideSettings(**{key: str(value) for key, value in tiny_guide.items()})
    return FromSource(
        encoder=Encoder(settings, torch.device("cpu")),
        source=source,
        label_counts=count_labels(source),
        size=SIZE,
        most_frames=frames,
        most_steps=steps,
        seed=0,
    )


@given(seed=st.integers(0, 1000))
def test_logits_follow_a_view_as_its_pixels_do(seed):
    frame, crop = Size(200, 120), Size(96, 64)
    view = random_view(frame, crop, 1, np.random.default_rng(seed))
    places = np.indices((60, 50))[::-1] * np.reshape((4, 2), (2, 1, 1)) + [[[1.5]], [[0.5]]]
    shown = view.of_logits(places, frame).reshape(2, -1)
    inside = ((shown > 2) & (shown < [[197], [117]])).all(0)
    centres = np.indices((16, 24))[::-1].reshape(2, -1) * 4 + 1.5
    moved = view.matrix[:, :2] @ shown + view.matrix[:, 2:]
    assert inside.mean() > 0.5 and np.abs(moved - centres)[:, inside].max() < 0.01


@given(seed=st.integers(0, 1000), count=st.integers(4, 60))
def test_the_guide_sees_every_class_and_no_frame_twice(seed, count):
    rng, counts = np.random.default_rng(seed), np.zeros((50, 5), int)
    counts[:, 0] = 1000
    counts[rng.integers(50, size=3), (1, 2, 3)] = 5
    chosen = _covering(counts, count)
    assert len(set(chosen)) == len(chosen) == min(count, 50)
    assert counts[chosen].any(0).tolist() == [True] * 4 + [False]


def test_its_labels_reach_the_batches_in_the_right_places(streets, tiny_guide):
    source = open_masks(streets / "clear")
    pictures = [Picture.of(file) for file in source.images[:15]]
    logits = np.load(label(fitted_on(source, tiny_guide), pictures, Path()))
    truth = np.array([source.read_labels(index) for index in range(15)])
    perfect = np.float16(truth[:, None] == np.arange(logits.shape[1])[:, None, None])
    views = {"settings": ViewSettings(batch=2, rare_class_crops=0), "size": SIZE}
    views |= {"resize_filter": "bilinear", "label_counts": None, "target": pictures}
    found, wanted = (Batches(**views, guide=x)[0][0].guide.argmax(1) for x in (logits, perfect))
    assert (found == wanted).float().mean() > 0.7 > (found == wanted.flip(0, 1)).float().mean()


def test_labelled_target_frames_get_their_share_and_the_target_s_centre(streets, tiny_guide):
    guide = fitted_on(open_masks([streets / "clear", streets / "fog"]), tiny_guide, frames=8)
    assert np.bincount(guide.source.origins[guide._chosen]).tolist() == [6, 2]
    pictures = [Picture.of(file) for file in open_masks(streets / "fog").images]
    fog, examples = (
        _mean_of(zip(guide._features(pictures), pictures, strict=True)),
        guide._examples(),
    )
    centres = guide._centres(examples, fog)
    assert centres[1] is fog and centres[0] is not fog
    assert guide._centres(examples, fog + 100)[1].equal(centres[0])


def test_saved_labels_serve_only_the_same_content(streets, tiny_guide):
    source = open_masks(streets / "clear")
    guide = fitted_on(source, tiny_guide, frames=1, steps=1)

    def labelled(guide, colour):
        Image.new("RGB", SIZE, colour).save("frame.bmp")  # of one name and length every time
        return label(guide, [Picture.of(Path("frame.bmp"))], Path())

    red = labelled(guide, "red")
    written = red.stat().st_mtime_ns
    assert labelled(guide, "red").stat().st_mtime_ns == written
    assert labelled(guide, "blue") != red
    assert labelled(fitted_on(open_masks(streets / "fog"), tiny_guide, 1, 1), "red") != red


@given(seed=st.integers(0, 1000))
@settings(max_examples=10)
def test_class_means_mend_a_model_s_mistakes_and_invent_no_class(seed):
    torch.manual_seed(seed)
    truth = torch.randint(3, (900,))
    features = torch.eye(3, 16)[truth] + 0.15 * torch.randn(900, 16) + 5
    guessed = torch.where(torch.rand(900) < 0.3, torch.randint(3, (900,)), truth)
    first = (2 * torch.eye(4)[guessed]).softmax(1)
    means = ClassMeans.fitted(features, first)
    beliefs = means.second_opinion(features.T.reshape(16, 30, 30), first.T.reshape(4, 30, 30))
    assert (beliefs.argmax(0).flatten() == truth).float().mean() > 0.97
    assert (beliefs[3].flatten() <= first[:, 3]).all()


@given(st.integers(0, 10**6), st.integers(0, 10**6))
def test_the_features_have_a_say_only_where_the_model_s_errors_explain_most_disputes(a, b):
    few, many = sorted((a, b))
    assert say_of(few, 4 * many) == 0 <= say_of(few, 1000) <= say_of(many, 1000) < 1
    assert say_of(many + 1, 2 * many) > 0.5


def test_a_guide_that_cannot_be_had_leaves_an_earlier_run_alone(streets, tiny_guide):
    settings = {"source": streets / "clear", "target": streets / "fog", "out": "run"} | tiny_guide
    settings |= {"size": "128x64", "steps": 2, "batch": 2, "pretrained": False, "device": "cpu"}
    train(**settings)
    before = {path: path.stat().st_mtime_ns for path in Path("run").iterdir()}
    assert "guide" in Path("run/run.json").read_text() and Path("run/.prepared") not in before
    with pytest.raises(AdventrtError, match=r"could not load the guide.*hf download"):
        train(**settings | {"guide_weights": "missing.pth"}, overwrite=True)
    assert before == {path: path.stat().st_mtime_ns for path in Path("run").iterdir()}


def test_a_class_that_the_fitted_frames_lack_is_not_voted_down():
    torch.manual_seed(0)
    kinds, seen = torch.randn(3, 16), torch.randint(2, (900,))
    means = ClassMeans.fitted(kinds[seen] + torch.randn(900, 16), torch.eye(3)[seen])
    features = (kinds[2] + torch.randn(20, 16)).T[:, None]
    first = torch.tensor([0.2, 0.2, 0.6])[:, None, None].expand(3, 1, 20)
    second = means.second_opinion(features, first)
    torch.testing.assert_close(second[2], first[2])
    torch.testing.assert_close(second.sum(0), torch.ones(1, 20))
