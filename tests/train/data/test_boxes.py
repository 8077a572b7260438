import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from adventrt.runtime import AdventrtError
from adventrt.runtime.frames import Box, Size
from adventrt.train import evaluate
from adventrt.train.box_metrics import BoxScores
from adventrt.train.data import open_boxes
from adventrt.train.data.augment import random_view
from adventrt.train.data.checking import count_labels
from adventrt.train.data.labelled import DIFFICULT, OBJECT

FORMATS = ("voc", "yolo", "kitti", "coco")
SIDES = ("xmin", "ymin", "xmax", "ymax")


def save_as(kind, data, folder):
    """The boxes of `data` in one of the four formats."""
    folder = Path(folder)
    (folder / "labels").mkdir(parents=True)
    shutil.copytree(data.images[0].parent, folder / "images")
    (folder / "classes.txt").write_text("\n".join(data.classes))
    coco = {"images": [], "annotations": []}
    coco["categories"] = [{"id": 7 * i + 1, "name": name} for i, name in enumerate(data.classes)]
    for number, (image, boxes) in enumerate(zip(data.images, data.boxes, strict=True)):
        (width, height), lines = Image.open(image).size, []
        coco["images"].append(
            {"id": number, "file_name": image.name, "width": width, "height": height}
        )
        for *xyxy, label, _ in boxes.tolist():
            (x, y, right, bottom), name = xyxy, data.classes[int(label)]
            w, h = right - x, bottom - y
            coco["annotations"].append(
                {"image_id": number, "category_id": 7 * int(label) + 1, "bbox": [x, y, w, h]}
            )
            corners = "".join(f"<{side}>{v}</{side}>" for side, v in zip(SIDES, xyxy, strict=True))
            shares = (x + w / 2) / width, (y + h / 2) / height, w / width, h / height
            lines.append(
                {
                    "voc": f"<object><name>{name}</name><bndbox>{corners}</bndbox></object>",
                    "yolo": " ".join(map(str, (int(label), *shares))),
                    "kitti": " ".join(map(str, (name, 0, 0, 0, *xyxy, *[0] * 7))),
                }.get(kind, "")
            )
        text = "\n".join(lines)
        if kind == "voc":
            (folder / f"labels/{image.stem}.xml").write_text(f"<annotation>\n{text}\n</annotation>")
        elif kind == "kitti" or (kind == "yolo" and lines):
            (folder / f"labels/{image.stem}.txt").write_text(text)
    if kind == "coco":
        (folder / "annotations.json").write_text(json.dumps(coco, indent=1))
    return folder


def one_image(label_name, text, classes="car\nbus"):
    for part in ("images", "labels"):
        Path("set", part).mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (100, 50)).save("set/images/a.png")
    Path("set/labels", label_name).write_text(text)
    Path("set/classes.txt").write_text(classes)
    return open_boxes("set")


def kitti(name, *corners):
    return " ".join(map(str, (name, 0, 0, 0, *corners, *[0] * 7))) + "\n"


@pytest.mark.parametrize("kind", FORMATS)
def test_every_format_gives_the_same_targets_and_the_same_ap(kind, box_streets, detector_run):
    data = open_boxes(box_streets)
    folder = save_as(kind, data, kind)
    for file in (x for x in folder.rglob("*.*") if x.suffix != ".jpg"):  # as Notepad saves them
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b" \r\n\r\n"))
    again = open_boxes(folder)
    assert again.classes == data.classes and sum(map(len, data.boxes)) > 50
    for first, second in zip(data.boxes, again.boxes, strict=True):
        np.testing.assert_allclose(first, second, atol=1e-4)
    expected = evaluate(detector_run, data=box_streets, only="000*")
    assert evaluate(detector_run, data=folder, only="000*")["ap50"] == pytest.approx(
        expected["ap50"]
    )


@pytest.mark.parametrize(
    ("kind", "moves"),
    [
        ("voc", {"images": "JPEGImages", "labels": "Annotations"}),
        ("kitti", {"images": "training/image_2", "labels": "training/label_2"}),
        ("yolo", {"images": "valid/images", "labels": "valid/labels"}),
        ("coco", {"images": "val2017", "annotations.json": "annotations/instances_val2017.json"}),
    ],
)
def test_each_format_s_usual_folders_are_found(kind, moves, box_streets):
    data = open_boxes(box_streets)
    folder = save_as(kind, data, kind)
    for old, new in moves.items():
        (folder / new).parent.mkdir(exist_ok=True)
        (folder / old).rename(folder / new)
    if kind == "yolo":
        (folder / "classes.txt").unlink()
        (folder / "data.yaml").write_text("names:\n  0: person\n  1: car\n")
    np.testing.assert_array_equal(
        count_labels(open_boxes(folder, "train" if kind == "kitti" else "val")), count_labels(data)
    )
    with pytest.raises(AdventrtError, match="nothing"):
        open_boxes(f"{folder}@nothing")


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        (
            "a.txt",
            "\n" + kitti("car", 30, 10, 20, 40),
            r"a.txt, line 2 is reversed .* 30, 10, 20, 40",
        ),
        ("a.txt", "0 0.5 0.5 -0.1 0.1", "line 1 is reversed"),
        ("a.txt", "0 0.5 0.5 nan 0.1", "line 1 is reversed or not finite"),
        ("a.txt", "0 50 25 10 10", "shares of the image"),
        ("a.txt", "2 0.5 0.5 0.1 0.1", "has class 2, and 2 are named"),
        ("a.txt", "0 0.5 0.5 0.1", "4 columns"),
        ("a.txt", kitti("tram", 1, 1, 9, 9), "'tram'; add it"),
        ("a.xml", "<annotation><object>", "a.xml is not Pascal VOC"),
        ("a.xml", "<annotation><object><name>car</name></object></annotation>", "object 1 is not"),
        ("b.txt", "", "found no boxes"),
    ],
)
def test_bad_boxes_are_named(file, text, message):
    with pytest.raises(AdventrtError, match=message):
        one_image(file, text)


def test_empty_boxes_are_named_and_left_out_and_regions_are_kept_apart(caplog):
    lines = [
        ("car", 5, 5, 5, 9),
        ("CAR", 90, 5, 130, 9),
        ("DontCare", 1, 2, 3, 4),
        ("van", 5, 6, 7, 8),
    ]
    data = one_image("a.txt", "".join(kitti(*line) for line in lines), "car\nignore van")
    assert data.classes == ("car",) and "a.txt, line 1" in caplog.text
    assert data.boxes[0].tolist() == [
        [90, 5, 100, 9, 0, 0],
        [1, 2, 3, 4, 255, 1],
        [5, 6, 7, 8, 255, 1],
    ]
    Image.new("RGB", (100, 50)).save("set/images/forgotten.png")
    with pytest.raises(AdventrtError, match=r"forgotten\.png has no labels"):
        open_boxes("set")


def test_a_split_is_never_swapped_for_another_or_for_all_of_them():
    for part, stem in (("train2017", "a"), ("val2017", "b"), ("test", "c")):
        for kind in ("images", "labels"):
            Path("set", kind, part).mkdir(parents=True)
        Image.new("RGB", (100, 50)).save(f"set/images/{part}/{stem}.png")
        if part != "test":
            Path(f"set/labels/{part}/{stem}.txt").write_text(kitti("car", 1, 1, 9, 9))
    assert [[x.stem for x in open_boxes("set", split).images] for split in ("train", "val")] == [
        ["a"],
        ["b"],
    ]
    with pytest.raises(AdventrtError, match="no boxes in set@test"):
        open_boxes("set@test")
    shutil.rmtree("set/images/val2017")
    with pytest.raises(AdventrtError, match="has the parts test, train2017; pick one"):
        open_boxes("set", "val")


def test_boxes_drawn_on_a_larger_copy_are_scaled():
    corners = "".join(
        f"<{side}>{v}</{side}>" for side, v in zip(SIDES, (20, 20, 60, 80), strict=True)
    )
    thing = f"<object><name>bus</name><difficult>1</difficult><bndbox>{corners}</bndbox></object>"
    size = "<size><width>200</width><height>100</height></size>"
    data = one_image("a.xml", f"<annotation>{size}{thing}</annotation>")
    assert data.boxes[0].tolist() == [[10, 10, 30, 40, 1, DIFFICULT]]


def test_cityscapes_instances_give_their_extents_in_fog_too():
    ids = np.full((40, 80), 7, np.uint16)
    ids[5:15, 10:30], ids[20:25, 70:], ids[30:, :9], ids[16, 12] = 26001, 24000, 24, 26001
    for name, image in {
        "gtFine/val/x/x_0_0_gtFine_instanceIds.png": Image.fromarray(ids),
        "leftImg8bit_foggy/val/x/x_0_0_leftImg8bit_foggy_beta_0.02.png": Image.new("RGB", (80, 40)),
    }.items():
        Path("city", name).parent.mkdir(parents=True)
        image.save(Path("city", name))
    data = open_boxes("city")
    assert len(data.classes) == 8 and data.classes[:3] == ("person", "rider", "car")
    assert data.boxes[0].tolist() == [
        [0, 30, 9, 40, 0, 1],
        [70, 20, 80, 25, 0, 0],
        [10, 5, 30, 17, 2, 0],
    ]


def test_the_real_samples_load(shared):
    data = open_boxes(shared / "data/boxes-kitti")
    assert len(data) == 50 and {"Car", "Pedestrian"} <= set(data.classes)
    np.testing.assert_allclose(data.boxes[0][0, :4], [712.4, 143, 810.73, 307.92])
    assert data.boxes[1][-1, 4:].tolist() == [255, 1]
    assert count_labels(open_boxes(shared / "data/cityscapes-sample"))[0, :3].tolist() == [4, 0, 3]


@given(st.integers(0, 10**6), st.integers(0, 170), st.integers(0, 90))
def test_a_view_moves_a_box_with_its_pixels(seed, x, y):
    mask = np.zeros((120, 200), np.uint8)
    mask[y : y + 30, x : x + 24] = 1
    view = random_view(
        Size(200, 120), Size(96, 64), 0.5, np.random.default_rng(seed), (x + 12, y + 15)
    )
    rows, columns = np.nonzero(view.of_mask(mask) == 1)
    (box,) = view.of_boxes(np.float32([[x, y, x + 24, y + 30, 3, 0]]))
    assert box[4] == 3
    np.testing.assert_allclose(
        box[:4], (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1), atol=2
    )


def test_ap_counts_a_false_box_and_excuses_one_in_a_region_to_ignore():
    truth = np.float32([[0, 0, 10, 10, 0, 0], [20, 0, 30, 10, 0, 0], [50, 0, 90, 40, 255, 1]])
    spots = {0.9: (60, 5, 70, 15), 0.8: (0, 0, 10, 10), 0.7: (0, 20, 9, 29), 0.6: (20, 0, 30, 7.2)}
    scores = BoxScores(["car", "bus"])
    scores.add(truth, [Box(0, "car", score, 0, xyxy) for score, xyxy in spots.items()])
    report = scores.report()
    assert report["ap50"] == {"car": pytest.approx((51 + 50 * 2 / 3) / 101), "bus": None}
    assert report["map"] == pytest.approx((report["map50"] + 51 / 101) / 2)
    assert report["boxes"] == {"car": 2, "bus": 0}


@pytest.mark.parametrize(
    ("spots", "ap50"),
    [
        ([(50, 0, 90, 40), (51, 0, 90, 40)], 1),  # neither match counts, not even a second
        ([(60, 5, 70, 15)], 0.5),  # inside it is no excuse, as it would be in a crowd
    ],
)
def test_a_difficult_object_is_scored_as_in_the_voc_devkit(spots, ap50):
    truth = np.float32([[0, 0, 10, 10, 0, OBJECT], [50, 0, 90, 40, 0, DIFFICULT]])
    scores = BoxScores(["car"])
    found = [Box(0, "car", 0.9, 0, xyxy) for xyxy in spots]
    scores.add(truth, [*found, Box(0, "car", 0.5, 0, (0, 0, 10, 10))])
    assert (scores.report()["map50"], scores.report()["boxes"]) == (pytest.approx(ap50), {"car": 1})


def test_a_box_nearest_to_a_difficult_object_earns_nothing_from_its_neighbour():
    scores = BoxScores(["car"])
    truth = np.float32([[0, 0, 10, 10, 0, OBJECT], [2, 0, 12, 10, 0, DIFFICULT]])
    scores.add(truth, [Box(0, "car", 0.9, 0, (2, 0, 12, 10))])
    assert scores.report()["map50"] == 0


def test_a_class_that_a_frame_s_set_lacks_is_not_scored_there():
    scores = BoxScores(["car"])
    scores.add(
        np.zeros((0, 6), np.float32), [Box(0, "car", 0.9, 0, (0, 0, 9, 9))], np.array([True])
    )
    scores.add(np.float32([[0, 0, 9, 9, 0, OBJECT]]), [Box(0, "car", 0.5, 0, (0, 0, 9, 9))])
    assert scores.report()["map50"] == pytest.approx(1)


def test_ap_can_leave_groups_of_frames_out():
    scores, truth = BoxScores(["car", "bus"]), np.float32([[0, 0, 9, 9, 0, OBJECT]])
    scores.add(truth, [Box(0, "car", 0.9, 0, (0, 0, 9, 9))])
    scores.add(truth, [])
    np.testing.assert_allclose(
        scores.ap50_without([[], [0], [1], [0, 1]]), [[51 / 101, -1], [0, -1], [1, -1], [-1, -1]]
    )
