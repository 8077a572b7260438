"""Mask files, photos that EXIF turns, and the check before training."""

from pathlib import Path

import numpy as np
import pytest
from label_files import IDS, NAMES, PHOTO, named_boxes, named_pixels, put
from PIL import Image, ImageOps

from adventrt.runtime import AdventrtError
from adventrt.train.data import checking, open_boxes, open_masks
from adventrt.train.data.checking import count_labels


def own(*masks, classes="sky\nroad\ncar"):
    files = {f"labels/{number}.png": mask for number, mask in enumerate(masks)}
    files |= {f"images/{number}.jpg": PHOTO for number in range(len(masks))}
    return put(files | {"classes.txt": classes})


def test_palette_grey_and_sixteen_bit_masks_give_the_same_ids():
    palette = Image.fromarray(IDS)
    palette.putpalette(bytes(range(255, -1, -1)) * 3)
    data = open_masks(own(palette, Image.fromarray(IDS).convert("RGB"), np.uint16(IDS)))
    for index in range(3):
        np.testing.assert_array_equal(data.read(index)[1], IDS)


def test_colour_masks_give_ids_in_any_mode_and_a_stray_colour_is_named():
    picture = Image.fromarray(np.uint8([(0, 0, 0), (200, 0, 1), (1, 0, 200)])[IDS])
    classes = "road 200 0 1\ncar 1 0 200"
    masks = picture, picture.convert("RGBA"), picture.quantize(3)
    data = open_masks(own(*masks, classes=f"ignore 0 0 0\n{classes}"))
    for index in range(3):
        assert named_pixels(data, index)[0, ::10].tolist() == ["", "road", "car"]
    with pytest.raises(AdventrtError, match="add the line `ignore 0 0 0`"):
        open_masks(own(picture, classes=classes)).read(0)


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (Image.new("L", (30, 20), 40), r"1\.png holds the id 40; .* 0 to 2"),
        (Image.new("RGB", (30, 20), (128, 64, 128)), r"1\.png holds colours .*128, 64, 128"),
        (Image.new("L", (20, 30)), r"1\.jpg is 30x20 and its labels are 20x30"),
    ],
)
def test_the_check_names_a_bad_mask(mask, message):
    with pytest.raises(AdventrtError, match=message):
        count_labels(open_masks(own(IDS, mask)))


def test_an_image_with_no_mask_is_named():
    Path(own(IDS, IDS), "labels/1.png").unlink()
    with pytest.raises(AdventrtError, match=r"1\.jpg has no labels, such as set/labels/1\.png"):
        open_masks("set")


@pytest.mark.parametrize("classes", ["background\nroad", "road", "255 road"])
@pytest.mark.parametrize("form", [np.uint8([0, 0, 255]), np.array([False, False, True])])
def test_masks_of_black_and_white_are_two_classes(classes, form):
    if form.dtype == bool and classes == "255 road":
        classes = "1 road"
    data = open_masks(own(IDS * 0, form[IDS], classes=classes))
    assert (data.classes, count_labels(data).tolist()) == (
        ("background", "road"),
        [[600, 0], [400, 200]],
    )


def test_255_is_still_ignored_where_any_mask_has_the_second_class():
    data = open_masks(own(np.uint8([0, 0, 255])[IDS], IDS // 2, classes="sky\nroad"))
    assert count_labels(data).tolist() == [[400, 0], [400, 200]]


def test_a_listed_class_with_no_pixel_is_named(caplog):
    data = open_masks(own(IDS // 2))
    count_labels(data.in_classes([*NAMES, "bus"]))
    assert "no pixel of car;" in caplog.text


def test_a_large_set_s_check_is_cached_until_a_file_changes(monkeypatch):
    monkeypatch.setattr(checking, "_WORTH_CACHING", 1)
    first = count_labels(open_masks(own(IDS)))
    with monkeypatch.context() as patch:
        patch.setattr(checking, "_scan", None)
        np.testing.assert_array_equal(count_labels(open_masks("set")), first)
    put({"classes.txt": "1 sky\n0 road\n2 car", "labels/0.png": IDS // 2})
    assert count_labels(open_masks("set")).tolist() == [[200, 400, 0]]


def tagged(orientation):
    tags = Image.Exif()
    tags[274] = orientation
    return tags


@pytest.mark.parametrize("orientation", range(2, 9))
def test_labels_follow_a_turned_photo(orientation):
    stored = np.zeros((20, 30), np.uint8)
    stored[2:6, 3:12] = 1
    corners = "<xmin>3</xmin><ymin>2</ymin><xmax>12</xmax><ymax>6</ymax>"
    box = f"<annotation><object><name>car</name><bndbox>{corners}</bndbox></object></annotation>"
    put(
        {
            "images/a.png": PHOTO,
            "labels/a.png": stored,
            "labels/a.xml": box,
            "classes.txt": "sky\ncar",
        }
    )
    Image.fromarray(stored * 255).save("set/images/a.png", exif=tagged(orientation))
    upright = np.asarray(ImageOps.exif_transpose(Image.open("set/images/a.png"))) // 255
    rows, columns = np.nonzero(upright)
    extent = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
    assert named_boxes(open_boxes("set@stored")) == [("car", *extent)]

    for mask, word in ((stored, "@stored"), (upright, "@upright")):
        put({"labels/a.png": mask})
        np.testing.assert_array_equal(open_masks(f"set{word}").read(0)[1], upright)
        if orientation >= 5:  # the mask's size tells
            np.testing.assert_array_equal(open_masks("set").read(0)[1], upright)
        else:
            with pytest.raises(AdventrtError, match=r"EXIF.*@upright.*@stored"):
                open_masks("set").read(0)
    Image.fromarray(stored).save("set/labels/a.png", exif=tagged(orientation))
    np.testing.assert_array_equal(open_masks("set").read(0)[1], upright)
