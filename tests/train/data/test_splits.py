"""Each way to split a set keeps what is scored out of training, and a .zip is like its folder."""

import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from label_files import IDS, PHOTO, put, stems

from adventrt.runtime import AdventrtError
from adventrt.train.data import open_boxes, open_masks, target_images

POLYGON = "0 0.1 0.1 0.9 0.1 0.5 0.9"
CLASSES = {"classes.txt": "sky\nroad\ncar"}


def frames(images, labels, parts=("train", "train", "val")):
    files = {}
    for stem, part in zip("abc", parts, strict=True):
        files[images.format(part=part, stem=stem)] = PHOTO
        files[labels.format(part=part, stem=stem)] = POLYGON if labels.endswith("txt") else IDS
    return files


FLAT = frames("images/{stem}.jpg", "labels/{stem}.txt")
SETS = {
    "own": frames("images/{part}/{stem}.jpg", "labels/{part}/{stem}.png") | CLASSES,
    "deep": frames("images/ulm/{part}/{stem}.jpg", "masks/ulm/{part}/{stem}.png") | CLASSES,
    "outer": frames("{part}/images/{stem}.jpg", "{part}/masks/{stem}.png") | CLASSES,
    "mmseg": frames("img_dir/{part}/{stem}.jpg", "ann_dir/{part}/{stem}.png") | CLASSES,
    "ade": CLASSES
    | frames(
        "images/{part}/{stem}.jpg",
        "annotations/{part}/{stem}.png",
        ("Training", "Training", "Validation"),
    ),
    "mmseg lists": frames("images/{stem}.jpg", "labels/{stem}.png")
    | CLASSES
    | {"splits/train.txt": "a\nb", "splits/val.txt": "c"},
    "roboflow masks": frames(
        "{part}/{stem}.jpg", "{part}/{stem}_mask.png", ("train", "train", "valid")
    )
    | {
        f"{x}/_classes.csv": "Pixel Value, Class\n0, background\n1, a\n2, b"
        for x in ("train", "valid")
    },
    "roboflow yolo": frames("{part}/images/{stem}.jpg", "{part}/labels/{stem}.txt")
    | {
        "data.yaml": "train: ../train/images\nval: ../val/images\ntest: ../test/images\n"
        "names: ['car']"
    },
    "roboflow darknet": frames("{part}/{stem}.jpg", "{part}/{stem}.txt")
    | {"train/_darknet.labels": "car", "val/_darknet.labels": "car", "README.roboflow.txt": "x"},
    "cvat darknet": frames("obj_{part}_data/{stem}.jpg", "obj_{part}_data/{stem}.txt")
    | {
        "obj.names": "car",
        "train.txt": "data/obj_train_data/a.jpg\ndata/obj_train_data/b.jpg",
        "valid.txt": "data/obj_val_data/c.jpg",
    },
    "yaml lists": FLAT
    | {
        "data.yaml": "path: /content/gone\ntrain: [one.txt, two.txt]\nval: val.txt\n"
        "names:\n  0: car",
        "one.txt": "./images/a.jpg",
        "two.txt": "C:\\data\\images\\b.jpg",
        "val.txt": "data/images/c.jpg",
    },
    "autosplit": FLAT
    | CLASSES
    | {
        "autosplit_train.txt": "./images/a.jpg\n./images/b.jpg",
        "autosplit_val.txt": "./images/c.jpg",
    },
    "ultralytics masks": frames("images/{part}/{stem}.jpg", "seg/{part}/{stem}.png")
    | {
        "ours.yaml": "train: images/train\nval: images/val\nmasks_dir: seg\nnames: [sky, road]\n"
        "label_mapping: {2: ignore_label}"
    },
    "voc": frames("VOC/JPEGImages/{stem}.jpg", "VOC/SegmentationClass/{stem}.png")
    | {"VOC/JPEGImages/d.jpg": PHOTO, "VOC/class_names.txt": "_background_\na\nb"}
    | {
        f"VOC/ImageSets/Segmentation/{name}.txt": text
        for name, text in (("train", "a\nb"), ("val", "c"), ("trainval", "a\nb\nc"))
    },
}


@pytest.mark.parametrize("layout", SETS)
def test_training_scoring_and_the_target_each_get_their_split(layout):
    put(SETS[layout])
    archive = shutil.make_archive("export", "zip", ".", "set")
    for name in ("set", archive):
        train, val = open_masks(name, "train"), open_masks(name)
        assert (stems(train.images), stems(val.images)) == ("ab", "c")
        assert stems(target_images(name)) == "ab"
        assert stems(open_masks(f"{name}@Val", "train").images) == "c"
        assert len(set(val.read(0)[1].ravel()) - {255}) > 1


def test_a_yaml_file_may_be_named_and_its_faults_are():
    put(SETS["roboflow yolo"])
    assert stems(open_boxes("set/data.yaml").images) == "c"
    with pytest.raises(AdventrtError, match=r"names \.\./test/images, which does not exist"):
        open_boxes("set/data.yaml@test")


def test_a_listed_image_that_is_missing_is_named():
    put(SETS["mmseg lists"] | {"splits/val.txt": "c\ngone"})
    with pytest.raises(AdventrtError, match=r"val\.txt, line 2 lists gone"):
        open_masks("set")


def test_folders_that_are_no_splits_are_all_taken_and_none_beside_val_is_lost():
    put(
        frames("images/{part}/{stem}.jpg", "labels/{part}/{stem}.png", ("x", "test_track", "y"))
        | CLASSES
    )
    assert len(open_masks("set")) == len(open_masks("set", "train")) == 3
    for kind in ("images", "labels"):
        Path(f"set/{kind}/y").rename(f"set/{kind}/night_val")
    assert stems(open_masks("set", "train").images) == "ba"


def test_a_sole_part_is_scored_but_val_is_never_trained_on(caplog):
    for part in ("train", "val"):
        put(
            frames("images/{part}/{stem}.jpg", "labels/{part}/{stem}.png", [part] * 3) | CLASSES,
            part,
        )
    assert len(open_masks("train")) == 3 and "has no part but train" in caplog.text
    with pytest.raises(AdventrtError, match="pick one, as in val@val"):
        open_masks("val", "train")


def test_only_a_data_set_is_a_target_s_business():
    put({"monday/a.jpg": PHOTO, "tuesday/b.jpg": PHOTO, "meta.json": {}, "clip.mp4": ""})
    for name in ("set", "set/clip.mp4", "rtsp://me:pw@camera/1", "gst:" + "x" * 5000, "nothing"):
        assert target_images(name) is None
    assert stems(target_images(shutil.make_archive("frames", "zip", "set"))) == "ab"
    assert stems(target_images(put({"train/a.jpg": PHOTO, "val/b.jpg": PHOTO}, "bare"))) == "a"


def test_an_unknown_layout_is_told_what_was_looked_for():
    put({"pictures/a.jpg": PHOTO, "truth/a.png": IDS})
    with pytest.raises(AdventrtError, match=r"Looked for: .*Dark Zurich.*img_dir/.*COCO.*CVAT"):
        open_masks("set")
    with pytest.raises(AdventrtError, match="nothing does not exist"):
        open_masks("nothing")


def test_a_zip_stays_in_its_folder_and_a_changed_or_damaged_one_is_noticed():
    put(SETS["own"])
    for classes in ("sky\nroad\ncar", "a\nb\nc"):
        with zipfile.ZipFile("set.zip", "w") as archive:
            for file in Path("set").glob("*/*/*"):
                archive.writestr("\\".join(file.parts[1:]), file.read_bytes())
            archive.writestr("../../classes.txt", classes)
        assert open_masks("set.zip").classes == tuple(classes.split())
    Path("set.zip").write_bytes(Path("set.zip").read_bytes()[:-30])
    with pytest.raises(AdventrtError, match=r"set\.zip could not be unpacked"):
        open_masks("set.zip")


def test_a_drive_whose_name_sounds_like_a_split_does_not_stand_for_the_others():
    drives = put({"monday/a.jpg": PHOTO, "train_station/b.jpg": PHOTO}, "drives")
    assert target_images(drives) is None


def test_masks_in_labels_come_before_a_folder_called_masks():
    ones = np.ones(PHOTO.shape[:2], np.uint8)
    files = {"images/a.jpg": PHOTO, "labels/a.png": ones, "masks/a.png": 0 * ones}
    assert open_masks(put(files | {"classes.txt": "sky\nroad"}, "both")).read(0)[1].all()
