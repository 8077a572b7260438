"""Each public layout, on files made to its description; Cityscapes also on a real frame."""

from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from adventrt.runtime import AdventrtError
from adventrt.train.data import open_masks, target_images

CITY_MASK = "gtFine/train/ulm/a_gtFine_labelIds.png"
FOGGY = "leftImg8bit_foggy/train/ulm/a_leftImg8bit_foggy_beta_{}.png"


def write(path, array=None, mode="grey"):
    path = Path("set", path)
    path.parent.mkdir(parents=True, exist_ok=True)
    array = np.zeros((1, 4), np.uint8) if array is None else np.array([array], np.uint8)
    if mode == "grey":
        Image.fromarray(array).save(path)
    elif mode == "palette":
        image = Image.fromarray(array)
        image.putpalette(bytes(range(255, -1, -1)) * 3)
        image.save(path)
    else:  # the id in red, and instances in green
        cv2.imwrite(str(path), np.dstack([array * 0, array * 0 + 9, array]).astype(mode))


@pytest.mark.parametrize(
    ("words", "image", "mask", "mode", "codes"),
    [
        ("", "leftImg8bit/train/ulm/a_leftImg8bit.png", CITY_MASK, "grey", [7, 23, 24, 0]),
        ("", FOGGY.format(0.02), CITY_MASK, "grey", [7, 23, 24, 9]),
        ("@gta5", "images/00001.png", "labels/00001.png", "palette", [7, 23, 24, 34]),
        ("", "RGB/0000000.png", "GT/LABELS/0000000.png", "uint16", [3, 1, 10, 22]),
        (
            "@fog",
            "rgb_anon/fog/train/s/a_rgb_anon.png",
            "gt/fog/train/s/a_gt_labelTrainIds.png",
            "grey",
            [0, 10, 11, 255],
        ),
        (
            "",
            "images/10k/train/a.jpg",
            "labels/sem_seg/masks/train/a.png",
            "grey",
            [0, 10, 11, 255],
        ),
        (
            "@val",
            "rgb_anon/val/night/GOPR0356/a_rgb_anon.png",
            "gt/val/night/GOPR0356/a_gt_labelTrainIds.png",
            "grey",
            [0, 10, 11, 255],
        ),
        (
            "@test",
            "leftImg8bit/test/night/a_leftImg8bit.png",
            "gtCoarse_daytime_trainvaltest/test/night/a_gtCoarse_labelTrainIds.png",
            "grey",
            [0, 10, 11, 255],
        ),
        (
            "",
            "NightCity-images/images/train/Chicago_0001.png",
            "NightCity-label/label/train/Chicago_0001_labelIds.png",
            "grey",
            [7, 23, 24, 0],
        ),
        ("", "train/a.png", "trainannot/a.png", "grey", [3, 0, 9, 11]),
        ("@carla-0.9.13", "images/a.png", "labels/a.png", "uint8", [6, 13, 4, 0]),
        ("@CARLA-0.9.14", "images/a.png", "labels/a.png", "uint8", [24, 11, 12, 0]),
    ],
)
def test_each_layout_gives_road_sky_a_person_and_an_ignored_pixel(words, image, mask, mode, codes):
    write(image)
    write(mask, codes, mode)
    data = open_masks(f"set{words}", "train")
    *named, ignored = data.read(0)[1][0]
    names = [data.classes[index].replace("pedestrian", "person") for index in named]
    assert (len(data), names, ignored) == (1, ["road", "sky", "person"], 255)


def test_a_real_cityscapes_frame_gives_its_train_ids(shared):
    root = shared / "data/cityscapes-sample"
    expected = Image.open(next(root.rglob("*labelTrainIds.png")))
    # The sample's two masks were shrunk separately, so a few edge pixels differ.
    assert (open_masks(root).read(0)[1] == expected).mean() > 0.995
    with pytest.raises(AdventrtError, match="@val"):
        open_masks(root, "train")


def test_a_public_target_is_one_part_s_images_and_needs_no_labels():
    for beta in (0.005, 0.01, 0.02):
        write(FOGGY.format(beta))
    for path in (
        "leftImg8bit/train/ulm/a_leftImg8bit.png",
        "leftImg8bit/val/ulm/b_leftImg8bit.png",
    ):
        write(path)
    for words, expected in (
        ("", "a_leftImg8bit.png"),
        ("@val", "b_left"),
        ("@foggy", "0.02.png"),
        ("@foggy,0.01", "0.01.png"),
    ):
        (file,) = target_images(f"set{words}")
        assert expected in file.name
    with pytest.raises(AdventrtError, match=r"unknown 'rain'.*'foggy'"):
        target_images("set@rain")


def test_acdc_s_clear_weather_references_are_left_out():
    for part in ("fog/train", "fog/train_ref", "snow/train"):
        write(f"rgb_anon/{part}/s/a_rgb_anon.png")
    assert (len(target_images("set")), len(target_images("set@snow"))) == (2, 1)


def test_dark_zurich_s_target_is_its_training_nights():
    for part in ("train/night", "train/twilight", "train/day", "val/night", "val_ref/day"):
        write(f"rgb_anon/{part}/GOPR0351/a_rgb_anon.png")
    for words, part in (("", "train/night"), ("@twilight", "train/twilight")):
        assert target_images(f"set{words}") == [
            Path(f"set/rgb_anon/{part}/GOPR0351/a_rgb_anon.png")
        ]


def test_gta5_is_known_by_its_size_and_its_bad_frames_are_skipped():
    for stem in ("00001", "15188"):
        write(f"images/{stem}.png")
        write(f"labels/{stem}.png")
    with pytest.raises(AdventrtError, match=r"classes\.txt does not exist.*carla"):
        open_masks("set")
    Image.new("RGB", (1914, 1052)).save("set/images/00001.png")
    assert len(open_masks("set")) == 1


def test_an_at_sign_in_a_folder_s_own_name_is_only_a_name(streets):
    Path("drive").mkdir()
    Path("drive@night").symlink_to(streets / "fog")
    assert len(open_masks("drive@night")) == 8
