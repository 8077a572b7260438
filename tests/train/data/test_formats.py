"""The labelling tools' own files, made to each tool's source or documentation."""

import base64
import io
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from label_files import IDS, PHOTO, named_boxes, named_pixels, put, stems
from PIL import Image
from pycocotools import mask as coco_mask

from adventrt.runtime import AdventrtError
from adventrt.runtime.frames import Size
from adventrt.train.data import open_boxes, open_data, open_masks
from adventrt.train.data.shapes import Polygons, as_points, decoded_rle

ROAD = [2, 10, 28, 10, 28, 18, 2, 18]
CAR = np.zeros((20, 30), bool)
CAR[8:12, 5:11] = True
CAR[9, 6] = False
SCENE = np.full((20, 30), "background")
SCENE[10:18, 2:28], SCENE[CAR] = "road", "car"
BOXES = [("car", 5, 8, 11, 12), ("road", 2, 10, 28, 18)]
CVAT_ROAD = 'points="2.00,10.00;28.00,10.00;28.00,18.00;2.00,18.00" z_order="0"'
CVAT_CAR = 'rle="0, 7, 1, 16" left="5" top="8" width="6" height="4" z_order="1"'


def runs(pixels):
    edges = np.flatnonzero(np.diff(pixels, prepend=False))
    return np.diff([0, *edges, len(pixels)]).tolist()


def coco(car, **more):
    things = [
        {"category_id": 9, "bbox": [5, 8, 6, 4], "segmentation": car, **more},
        {"category_id": 4, "bbox": [2, 10, 26, 8], "segmentation": [ROAD]},
    ]
    return {
        "images": [{"id": 0, "file_name": "a.jpg", "width": 30, "height": 20}],
        "categories": [
            {"id": 0, "name": "road", "supercategory": "none"},  # Roboflow's project
            {"id": 9, "name": "car", "supercategory": "road"},
            {"id": 4, "name": "road", "supercategory": "road"},
        ],
        "annotations": [{"image_id": 0, **thing} for thing in things],
    }


def cvat(body, labels=("road", "car")):
    listed = "".join(f"<label><name>{x}</name><type>any</type></label>" for x in labels)
    listed += "<label><name>night</name><type>tag</type></label>"
    return f"<annotations><meta><job><labels>{listed}</labels></job></meta>{body}</annotations>"


def cvat_image(shapes, name="a.jpg", more=""):
    return f'<image id="0" name="{name}" width="30" height="20" {more}>{shapes}</image>'


CVAT_SHAPES = (
    f'<mask label="car" {CVAT_CAR}/><polygon label="road" {CVAT_ROAD}/><tag label="night"/>'
)
PACKED = coco_mask.encode(np.asfortranarray(CAR, np.uint8))["counts"].decode()


def labelme(*shapes):
    keys = ("label", "shape_type", "points", "mask")
    drawn = [dict(zip(keys, shape, strict=False)) for shape in shapes]
    return {"imageWidth": 30, "imageHeight": 20, "shapes": drawn}


def encoded(pixels):
    Image.fromarray(pixels.astype(np.uint8)).save(stream := io.BytesIO(), "png")
    return base64.b64encode(stream.getvalue()).decode()


EXPORTS = {
    "coco from cvat": {
        "images/default/a.jpg": PHOTO,
        "annotations/instances_default.json": coco(
            {"size": [20, 30], "counts": runs(CAR.T.ravel())},
            iscrowd=1,
            attributes={"occluded": False},
        ),
    },
    "coco from roboflow": {
        "valid/a.jpg": PHOTO,
        "valid/_annotations.coco.json": coco({"size": [20, 30], "counts": PACKED}),
    },
    "coco as published": {
        "val2017/a.jpg": PHOTO,
        "annotations/instances_val2017.json": coco({"size": [20, 30], "counts": PACKED}),
        "annotations/captions_val2017.json": {},
    },
    "cvat images": {"images/a.jpg": PHOTO, "annotations.xml": cvat(cvat_image(CVAT_SHAPES))},
    "cvat project": {
        "images/Validation/a.jpg": PHOTO,
        "images/Train/a.jpg": PHOTO,
        "annotations.xml": cvat(
            cvat_image("", more='subset="Train"')
            + cvat_image(CVAT_SHAPES, more='subset="Validation"')
        ),
    },
    "cvat video as images": {
        "images/frame_000005.PNG": PHOTO,
        "annotations.xml": cvat(cvat_image(CVAT_SHAPES, "frame_000005")),
    },
    "cvat video": {
        "images/frame_000005.PNG": PHOTO,
        "annotations.xml": cvat(
            f'<track label="car"><mask frame="5" outside="0" {CVAT_CAR}/></track>'
            f'<track label="road"><polygon frame="5" outside="0" {CVAT_ROAD}/></track>'
            '<track label="car"><box frame="5" outside="1" xtl="0" ytl="0" xbr="9" ybr="9"/>'
            "</track>"
        ),
    },
}


@pytest.mark.parametrize("export", EXPORTS)
def test_every_export_of_a_scene_gives_its_mask_and_its_boxes(export):
    masks = pickle.loads(pickle.dumps(open_masks(put(EXPORTS[export]))))
    assert (len(masks), masks.classes) == (1, ("background", "road", "car"))
    np.testing.assert_array_equal(named_pixels(masks), SCENE)
    assert sorted(named_boxes(open_boxes("set"))) == BOXES


def test_labelme_s_shapes_include_their_last_pixels_and_unlabelled_images_are_left_out(caplog):
    shapes = labelme(
        ("road", "rectangle", [[27, 17], [2, 10]]),
        ("car", "mask", [[5, 8], [10, 11]], encoded(CAR[8:12, 5:11])),
        ("__ignore__", "polygon", [[0, 0], [3, 0], [3, 3], [0, 3]]),
    )
    put({"a.jpg": PHOTO, "a.json": shapes, "b.jpg": PHOTO})
    expected = SCENE.copy()
    expected[:4, :4] = ""
    np.testing.assert_array_equal(named_pixels(open_masks("set")), expected)
    assert "Left out 1 images" in caplog.text
    put({"labels.txt": "__ignore__\n_background_\nroad\ncar"})
    assert open_masks("set").classes == ("background", "road", "car")
    np.testing.assert_array_equal(named_pixels(open_masks("set")), expected)
    assert open_boxes("set").classes == ("road", "car")


def test_a_group_s_pieces_are_one_object_and_a_circle_has_its_bounds():
    shapes = labelme(
        ("car", "polygon", [[1, 1], [5, 1], [5, 5]]),
        ("car", "polygon", [[9, 3], [12, 3], [12, 8]]),
        ("sign", "circle", [[20, 10], [23, 14]]),
        ("lane", "linestrip", [[0, 19], [9, 15]]),
    )
    for shape in shapes["shapes"][:2]:
        shape["group_id"] = 0
    put({"a.jpg": PHOTO, "a.json": shapes})
    assert named_boxes(open_boxes("set")) == [("car", 1, 1, 12, 8), ("sign", 15, 5, 25, 15)]
    assert named_pixels(open_masks("set"))[17, 4] == "lane"


def test_cvat_s_turned_shapes_turn_clockwise_and_its_lines_are_counted(caplog):
    shapes = (
        '<box label="car" xtl="5" ytl="9" xbr="15" ybr="11" rotation="45"/>'
        '<ellipse label="road" cx="24" cy="10" rx="6" ry="2" rotation="90"/>'
        '<polyline label="road" points="0,0;9,9"/>'
    )
    put({"images/a.jpg": PHOTO, "annotations.xml": cvat(cvat_image(shapes))})
    pixels = named_pixels(open_masks("set"))
    assert (pixels[12, 12], pixels[7, 12]) == ("car", "background")
    assert named_boxes(open_boxes("set"))[1] == ("road", 22, 4, 26, 16)
    assert "Left out 1 shapes" in caplog.text


@pytest.mark.parametrize(
    ("extra", "classes", "uncovered"),
    [("unlabelled", ("road", "car"), ""), ("ignore", ("background", "road", "car"), "background")],
)
def test_a_set_that_lists_unlabelled_learns_no_background(extra, classes, uncovered):
    colours = {"background": (0, 0, 0), "road": (9, 9, 0), "car": (0, 9, 9), extra: (7, 7, 7)}
    lines = [f"{name}:{r},{g},{b}::" for name, (r, g, b) in colours.items()]
    as_masks = {
        "labelmap.txt": "\n".join(["# label:color_rgb:parts:actions", *lines]),
        "ImageSets/Segmentation/default.txt": "a\nnot labelled",
        "JPEGImages/a.png": PHOTO,
        "JPEGImages/not labelled.png": PHOTO,
        "SegmentationClass/a.png": np.uint8([[colours[name] for name in row] for row in SCENE]),
    }
    as_xml = {
        "images/a.jpg": PHOTO,
        "annotations.xml": cvat(cvat_image(CVAT_SHAPES), ("road", "car", extra)),
    }
    for folder, files in (("masks", as_masks), ("xml", as_xml)):
        data = open_masks(put(files, folder), "train")
        assert (len(data), data.classes) == (1, classes)
        expected = np.where(SCENE == "background", uncovered, SCENE)
        np.testing.assert_array_equal(named_pixels(data), expected)


def test_yolo_s_polygons_tracks_and_keypoints():
    road = " ".join(map(str, np.divide(ROAD, (30, 20) * 4)))
    put({"images/a.jpg": PHOTO, "labels/a.txt": f"1 {road}\n0 0.5 0.5 0.2 0.4 17"})
    put({"data.yaml": "train: images\nval: images\nnames: [car, road]"})
    assert named_boxes(open_boxes("set")) == [BOXES[1], ("car", 12, 6, 18, 14)]
    # The car is somewhere in its box, so that is no background.
    assert named_pixels(open_masks("set"))[[0, 7, 12], 15].tolist() == ["background", "", "road"]
    put({"classes.txt": "car\nroad\nignore background"})
    assert named_pixels(open_masks("set"))[0, 0] == ""
    put({"data.yaml": "val: images\nkpt_shape: [1, 2]\nnames: [car]"})
    put({"labels/a.txt": "0 0.5 0.5 0.2 0.4 0.5 0.5"})
    assert named_boxes(open_boxes("set")) == [("car", 12, 6, 18, 14)]
    with pytest.raises(AdventrtError, match="--task detect"):
        open_masks("set")


def test_pascal_voc_as_published():
    mask = Image.fromarray(np.uint8([0, 15, 255])[IDS])
    mask.putpalette(bytes(range(256)) * 3)
    corners = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>9</xmax><ymax>9</ymax></bndbox>"
    thing = f"<object><name>person</name><part><name>head</name>{corners}</part>{corners}</object>"
    files = {
        "SegmentationClass/2007_000001.png": mask,
        "ImageSets/Segmentation/train.txt": "2007_000001",
        "ImageSets/Main/train.txt": "2007_000001\n2007_000002",
        "ImageSets/Main/val.txt": "2007_000003",
        "ImageSets/Main/train_val.txt": "2007_000003 -1",
        "ImageSets/Main/car_train.txt": "2007_000001 -1",
    }
    for number in "123":
        files[f"JPEGImages/2007_00000{number}.jpg"] = PHOTO
        files[f"Annotations/2007_00000{number}.xml"] = f"<annotation>{thing}</annotation>"
    put(files, "set/VOCdevkit/VOC2012")
    masks, boxes = open_masks("set", "train"), open_boxes("set")
    assert named_pixels(masks)[0, ::10].tolist() == ["background", "person", ""]
    assert (len(masks), len(masks.classes), len(boxes.classes)) == (1, 21, 20)
    assert (stems(boxes.images), named_boxes(boxes)) == ("2007_000003", [("person", 1, 1, 9, 9)])


def test_a_real_crowd_is_a_region_for_a_detector():
    put({"a.jpg": PHOTO, "coco.json": coco({"size": [20, 30], "counts": PACKED}, iscrowd=1)})
    assert named_boxes(open_boxes("set/coco.json")) == BOXES[1:]


@pytest.mark.parametrize("export", ["coco from cvat", "cvat images", "cvat video"])
def test_an_export_without_its_images_says_so(export):
    put({name: x for name, x in EXPORTS[export].items() if not name.startswith("images")})
    with pytest.raises(AdventrtError, match="Save images"):
        open_masks("set")


DEEP = 200_000


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("annotations.json", "[" * DEEP + "]" * DEEP),
        ("annotations.json", coco({"size": [20, 30], "counts": [5, 10**9]})),
        ("annotations.json", coco({"size": [20, 30], "counts": "o" * 9})),
        ("annotations.json", coco([[0, 0, 1e8, 0, 5, 5]])),
        ("annotations.json", coco([[0, 0, float("nan"), 0, 5, 5]])),
        ("annotations.xml", "<annotations>" + "<a>" * DEEP + "</a>" * DEEP + "</annotations>"),
        ("annotations.xml", cvat(cvat_image(CVAT_SHAPES.replace("16", "17")))),
        ("data.yaml", "val: images\nnames: " + "[" * 2000),
        ("data.yaml", "val: images\nnames: &a [*a]"),
        ("labels/a.json", '{"shapes":' * DEEP),
        ("labels/a.json", labelme(("car", "mask", [[0, 0], [1, 1]], "AAAA"))),
        ("labels/a.json", labelme((None, "polygon", [[0, 0]]))),
        ("labels/a.xml", "<annotation>" + "<object>" * DEEP + "</object>" * DEEP + "</annotation>"),
    ],
    ids=range(13),
)
def test_a_damaged_or_deep_file_is_named(name, content):
    put({"images/a.jpg": PHOTO, name: content})
    if name == "data.yaml":
        put({"labels/a.txt": ""})
    with pytest.raises(AdventrtError, match=name):
        open_data("segment", "set").read(0)


@given(st.lists(st.tuples(st.integers(-40, 160), st.integers(-40, 120)), min_size=3, max_size=8))
def test_a_polygon_filled_in_its_own_window_is_as_pycocotools_fills_it(quarters):
    points = as_points(quarters) / 4
    left, top, covered = Polygons([points]).patch(Size(30, 20))
    ours = np.zeros((20, 30), bool)
    ours[top : top + len(covered), left : left + covered.shape[1]] = covered
    (whole,) = coco_mask.frPyObjects([points.ravel().tolist()], 20, 30)
    assert np.count_nonzero(ours != decoded_rle(whole)) <= 1  # a tie may round either way
