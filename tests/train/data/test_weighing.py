import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from adventrt.runtime.frames import Size
from adventrt.train.config import ViewSettings
from adventrt.train.data import open_masks
from adventrt.train.data.batches import Batches
from adventrt.train.data.checking import count_labels
from adventrt.train.data.weighing import frame_weights


def shares_of(*sizes):
    origins = np.repeat(np.arange(len(sizes)), sizes)
    totals = np.bincount(origins, frame_weights(origins))
    return totals / totals.sum()


@pytest.mark.parametrize(
    ("sizes", "shares"),
    [
        ((840,), [1]),
        ((840, 20), [0.5, 0.5]),
        ((2, 840), [0.05, 0.95]),
        ((5000, 2000, 20), [1 / 3] * 3),
        ((5000, 2000, 4), [0.45, 0.45, 0.1]),
        ((3, 1), [0.75, 0.25]),
    ],
)
def test_each_set_gets_an_equal_share_unless_it_is_too_small(sizes, shares):
    assert shares_of(*sizes) == pytest.approx(shares)


@given(st.lists(st.integers(1, 3000), min_size=1, max_size=5))
def test_a_larger_set_gets_no_fewer_views_and_each_of_its_frames_no_more(sizes):
    sizes = sorted(sizes)
    shares = shares_of(*sizes)
    assert (np.diff(shares) > -1e-6).all() and (np.diff(shares / sizes) < 1e-6).all()
    assert (shares / sizes).max() < max(1 / 40, 1 / sum(sizes)) + 1e-6


@pytest.mark.parametrize("rare_class_crops", [0, 1])
def test_batches_show_a_few_frames_as_often_as_the_many(rare_class_crops, tmp_path):
    for name, count, level in (("many", 200, 0), ("few", 20, 255)):
        for part, picture in (("images", level), ("labels", 1)):
            (tmp_path / name / part).mkdir(parents=True)
            for index in range(count):
                Image.new("L", (8, 8), picture).save(f"{name}/{part}/{index}.png")
        (tmp_path / name / "classes.txt").write_text("sky\nroad")
    source = open_masks(["many", "few"])
    views = ViewSettings(batch=300, augment="none", rare_class_crops=rare_class_crops)
    batches = Batches(
        settings=views,
        size=Size(8, 8),
        resize_filter="bilinear",
        source=source,
        label_counts=count_labels(source),
    )
    assert 0.4 < batches[0][0].source.float().mean() / 255 < 0.6
