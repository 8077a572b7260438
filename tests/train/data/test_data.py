import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from making import mirror_bundle, write_video
from PIL import Image

from adventrt.runtime import AdventrtError, Predictor
from adventrt.runtime.frames import Size
from adventrt.runtime.media.images import read_rgb
from adventrt.runtime.media.sources import open_source
from adventrt.train.config import TrainConfig
from adventrt.train.data import checking
from adventrt.train.data.augment import random_view
from adventrt.train.data.batches import Batches
from adventrt.train.data.checking import count_labels
from adventrt.train.data.footage import gather_footage
from adventrt.train.data.layouts import open_labelled
from adventrt.train.data.masks import OwnMasks
from adventrt.train.data.streets import draw_street


@pytest.fixture
def data(streets):
    return Path(shutil.copytree(streets / "fog", "data"))


def test_palette_grey_and_sixteen_bit_masks_give_the_same_ids(data):
    ids = open_labelled(data).read(0)[1]
    palette = Image.fromarray(ids)
    palette.putpalette(bytes(range(255, -1, -1)) * 3)
    for image in (palette, Image.fromarray(ids).convert("RGB"), Image.fromarray(np.uint16(ids))):
        image.save(data / "labels/0000.png")
        np.testing.assert_array_equal(open_labelled(data).read(0)[1], ids)


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (Image.new("L", (128, 64), 40), r"0003\.png holds the id 40; .* 0 to 7"),
        (Image.new("RGB", (128, 64), (128, 64, 128)), r"0003\.png holds colours .*128, 64, 128"),
        (Image.new("L", (64, 128)), r"0003\.jpg is 128x64 and its labels are 64x128"),
    ],
)
def test_a_bad_mask_is_named_before_the_first_step(data, mask, message):
    from adventrt.train import train

    mask.save(data / "labels/0003.png")
    with pytest.raises(AdventrtError, match=message):
        train(source=data, out="run", pretrained=False)
    assert not Path("run").exists()


def test_colour_masks_give_the_same_ids_once_classes_txt_has_their_colours(data):
    names, ids = open_labelled(data).classes, open_labelled(data).read(0)[1]
    ids[0] = 255
    colours = np.zeros((256, 3), np.uint8)
    colours[:8] = np.random.default_rng(0).integers(1, 256, (8, 3))
    styles = ("{} {} {} {}", "{},{},{},{}", "{}\t#{:02X}{:02x}{:02x}")
    lines = [styles[i % 3].format(name, *colours[i]) for i, name in enumerate(names)]
    picture = Image.fromarray(colours[ids])
    for image in (picture, picture.convert("RGBA"), picture.quantize(9)):
        image.save(data / "labels/0000.png")
        (data / "classes.txt").write_text("\n".join(["Ignore 0 0 0", *lines]))
        assert open_labelled(data).classes == names
        np.testing.assert_array_equal(open_labelled(data).read(0)[1], ids)
    (data / "classes.txt").write_text("\n".join(lines))
    with pytest.raises(AdventrtError, match="add the line `ignore 0 0 0`"):
        open_labelled(data).read(0)


def test_a_large_set_s_check_is_cached_until_a_file_changes(data, monkeypatch):
    monkeypatch.setattr(checking, "_WORTH_CACHING", 1)
    first = count_labels(open_labelled(data))
    with monkeypatch.context() as patch:
        patch.setattr(checking, "_scan", None)
        np.testing.assert_array_equal(count_labels(open_labelled(data)), first)
    Image.new("L", (128, 64), 40).save(data / "labels/0003.png")
    with pytest.raises(AdventrtError, match="id 40"):
        count_labels(open_labelled(data))


def test_an_image_with_no_labels_is_named(data):
    (data / "labels/0002.png").unlink()
    with pytest.raises(AdventrtError, match=r"0002\.jpg has no labels"):
        open_labelled(data)


def test_class_names_survive_an_editor_and_match_by_name(data):
    Path("classes.txt").write_bytes(b"\xef\xbb\xbf road \r\n\r\ntraffic  light\r\n\r\n")
    assert OwnMasks.from_file(Path("classes.txt")).classes == ("road", "traffic light")
    table = open_labelled(data).ids_in(["CAR", "Road"])
    assert (table[7], table[0], table[1]) == (0, 1, 255)
    with pytest.raises(AdventrtError, match="shares no name"):
        open_labelled(data).ids_in(["cat", "dog"])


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
    for path in (data / "images").iterdir():
        path.unlink()
    Image.fromarray(rgb).save(data / "images/0000.png")
    source = open_labelled(data)
    target = gather_footage(
        ["one.mp4"], Path("cache"), size=size, resize_filter=resize_filter, fps=5
    )
    config = TrainConfig(size=size, crop=None, augment="none", batch=1, method="minent")
    batch = Batches(config, source, count_labels(source), target, resize_filter)[0][0]
    with Predictor(mirror_bundle("mirror", size, resize_filter), device="cpu") as predictor:
        through_api = predictor.logits(rgb).transpose(1, 2, 0)
        through_video = next(predictor.stream("one.mp4"))
        np.testing.assert_array_equal(through_video.entropy, predictor.predict(rgb).entropy)
    np.testing.assert_array_equal(batch.source[0], through_api)
    assert np.abs(read_rgb(target[0]) - through_api).mean() < 1
    np.testing.assert_array_equal(batch.target[0], read_rgb(target[0]))
