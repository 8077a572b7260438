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
        ((25_000, 100, 300), [0.5, 0.125, 0.375]),
        ((100, 100, 200), [0.25, 0.25, 0.5]),
        ((3, 1), [0.75, 0.25]),
    ],
)
def test_the_smaller_sets_get_up_to_half_of_the_views(sizes, shares):
    assert shares_of(*sizes) == pytest.approx(shares)


@given(st.lists(st.integers(1, 3000), min_size=1, max_size=5))
def test_only_the_largest_set_gives_way_and_never_below_half(sizes):
    even, shares = np.divide(sizes, sum(sizes)), shares_of(*sizes) + 1e-9
    largest = np.argmax(sizes)
    assert np.delete(shares >= even, largest).all()
    assert shares[largest] >= min(even[largest], 0.5)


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
