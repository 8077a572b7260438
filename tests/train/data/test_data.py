import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from making import mirror_bundle, write_video
from PIL import Image

from adventrt.runtime import Predictor
from adventrt.runtime.frames import Size
from adventrt.runtime.media.images import read_rgb
from adventrt.runtime.media.sources import open_source
from adventrt.train.config import ViewSettings
from adventrt.train.data import open_masks
from adventrt.train.data.augment import random_view
from adventrt.train.data.batches import Batches
from adventrt.train.data.checking import count_labels
from adventrt.train.data.footage import Footage
from adventrt.train.data.streets import draw_street


@pytest.fixture
def data(streets):
    return Path(shutil.copytree(streets / "fog", "data"))


@given(st.integers(0, 10**6), st.integers(5, 194), st.integers(5, 114))
def test_a_view_moves_image_and_mask_together(seed, x, y):
    mask = np.kron(np.arange(60, dtype=np.uint8).reshape(6, 10), np.ones((20, 20), np.uint8))
    rgb = np.dstack([mask * 4] * 3)
    chosen = random_view(Size(200, 120), Size(96, 64), 1, np.random.default_rng(seed), (x, y))
    view, labels = chosen.of_image(rgb), chosen.of_mask(mask)
    inside = labels != 255
    assert (view[..., 0][inside] == labels[inside] * 4).mean() > 0.8
    assert mask[y, x] in labels


@pytest.mark.parametrize("resize_filter", ["bilinear", "bicubic"])
def test_one_frame_gives_one_input_by_every_path(data, resize_filter):
    size = Size(96, 64)
    write_video("one.mp4", [draw_street(Size(640, 320), 0, fog=False)[0]])
    rgb = next(open_source("one.mp4").frames()).image
    for path in (*(data / "images").iterdir(), *(data / "labels").iterdir()):
        if path != data / "labels/0000.png":
            path.unlink()
    Image.fromarray(rgb).save(data / "images/0000.png")
    source, frames = open_masks(data), {"size": size, "resize_filter": resize_filter}
    target = Footage(folder=Path("cache"), fps=5, **frames).pictures("one.mp4")
    frames |= {"source": source, "label_counts": count_labels(source), "target": target}
    batch = Batches(settings=ViewSettings(crop=None, augment="none", batch=1), **frames)[0][0]
    with Predictor(mirror_bundle("mirror", size, resize_filter), device="cpu") as predictor:
        through_api = predictor.logits(rgb).transpose(1, 2, 0)
    np.testing.assert_array_equal(batch.source[0], through_api)
    assert np.abs(read_rgb(target[0].file) - through_api).mean() < 1
    np.testing.assert_array_equal(batch.target[0], read_rgb(target[0].file))
