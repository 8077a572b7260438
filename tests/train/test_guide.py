from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from adventrt.runtime import AdventrtError
from adventrt.runtime.frames import Size
from adventrt.train import train
from adventrt.train.config import resolve_config
from adventrt.train.data.augment import random_view
from adventrt.train.data.batches import Batches
from adventrt.train.data.checking import count_labels
from adventrt.train.data.layouts import open_labelled
from adventrt.train.guide import Guide, _covering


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
    settings = {"source": "a", "target": "b", "size": "128x64", "steps": 60, "batch": 2}
    config = resolve_config(None, settings | tiny_guide | {"rare_class_crops": 0})
    source, guide = open_labelled(streets / "clear"), Guide(config, torch.device("cpu"), 1)
    counts, frames = count_labels(source), guide.frames_of([x for x, _ in source.pairs])
    assert len(frames) == 15
    file = guide.label(source, counts, frames, Path("guide"))
    logits = np.load(file)
    truth = [source.read_mask(dict(source.pairs)[frame]) for frame in frames]
    perfect = np.float16(np.array(truth)[:, None] == np.arange(logits.shape[1])[:, None, None])
    found, wanted = (
        Batches(config, source, counts, frames, "bilinear", guide=x)[0][0].guide.argmax(1)
        for x in (logits, perfect)
    )
    assert (found == wanted).float().mean() > 0.7 > (found == wanted.flip(0, 1)).float().mean()
    assert guide.label(source, counts, frames[:1], Path("guide")) != file


def test_a_guide_that_cannot_be_had_leaves_an_earlier_run_alone(streets, tiny_guide):
    settings = {"source": streets / "clear", "target": streets / "fog", "out": "run"} | tiny_guide
    settings |= {"size": "128x64", "steps": 2, "batch": 2, "pretrained": False, "device": "cpu"}
    train(**settings)
    before = {path: path.stat().st_mtime_ns for path in Path("run").iterdir()}
    assert "guide" in Path("run/run.json").read_text() and Path("run/guide") not in before
    with pytest.raises(AdventrtError, match="could not load the guide"):
        train(**settings | {"guide_weights": "missing.pth"}, overwrite=True)
    assert before == {path: path.stat().st_mtime_ns for path in Path("run").iterdir()}
