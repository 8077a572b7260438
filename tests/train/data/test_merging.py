"""Several sets as one, other orders of classes, and cameras."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from adventrt.runtime import AdventrtError
from adventrt.runtime.camera import Camera
from adventrt.train.data import open_boxes, open_masks
from adventrt.train.data.checking import count_labels


def write_set(folder, classes, labels, size=(4, 2)):
    """One frame, whose labels are a row of ids or YOLO's lines."""
    for part in ("images", "labels"):
        Path(folder, part).mkdir(parents=True)
    Image.new("RGB", size).save(f"{folder}/images/a.png")
    if isinstance(labels, str):
        Path(folder, "labels/a.txt").write_text(labels)
    else:
        Image.fromarray(np.uint8([labels] * 2)).save(f"{folder}/labels/a.png")
    Path(folder, "classes.txt").write_text("\n".join(classes))
    return folder


def camera_of(crop, black_columns, size):
    mask = np.full(size[::-1], 255, np.uint8)
    mask[:, black_columns] = 0
    Image.fromarray(mask).save("mask.png")
    Path("camera.toml").write_text(f'mask = "mask.png"\ncrop = {crop}')
    return Camera.open("camera.toml")


def test_sets_are_merged_by_name_and_each_frame_knows_what_its_set_lacks():
    write_set("old", ["background", "road"], [0, 1, 1, 255])
    write_set("new", ["Car", "ROAD", "background"], [0, 1, 2, 2])
    data = pickle.loads(pickle.dumps(open_masks(["old", "new", Path("old").absolute()])))
    assert (data.classes, len(data), data.background) == (("background", "road", "Car"), 2, 0)
    assert [data.read(i)[1][0].tolist() for i in (0, 1)] == [[0, 1, 1, 255], [2, 1, 0, 0]]
    assert [data.lacking(i).tolist() for i in (0, 1)] == [[False, False, True], [False] * 3]
    assert count_labels(data).tolist() == [[2, 4, 0], [4, 2, 2]]


def test_another_order_of_classes_moves_the_ids_and_ignores_the_rest():
    masks = open_masks(write_set("masks", ["sky", "road", "car"], [0, 1, 2, 2]))
    assert masks.in_classes(["car", "bus", "sky"]).read(0)[1][0].tolist() == [2, 255, 0, 0]
    with pytest.raises(AdventrtError, match="shares no name"):
        masks.in_classes(["bus"])
    boxes = open_boxes(write_set("boxes", ["van", "car"], "0 .5 .5 1 1\n1 .5 .5 1 1"))
    assert boxes.in_classes(["car"]).boxes[0][:, 4:].tolist() == [[255, 1], [0, 0]]


def test_a_camera_crops_its_own_set_and_ignores_what_it_masks():
    for name in ("front", "rear"):
        write_set(name, "abcd", [0, 1, 2, 3], size=(8, 4))
    data = open_masks(["front", "rear"], cameras=[camera_of([2, 1, 8, 4], [7], (8, 4)), None])
    rgb, mask = data.read(0)
    assert rgb.shape == (3, 6, 3) and mask.tolist() == [[1, 1, 2, 2, 3, 255]] * 3
    assert data.read(1)[0].shape == (4, 8, 3)


def test_a_camera_shifts_and_clips_boxes_and_excuses_those_that_it_mostly_hides():
    spans = [(0, 10), (10, 40), (0, 22), (50, 60), (85, 95)]
    lines = [f"0 {(a + b) / 200} 0.5 {(b - a) / 100} 0.4" for a, b in spans]
    data = open_boxes(write_set("set", ["car"], "\n".join(lines), size=(100, 50)))
    seen = data.with_camera(camera_of([20, 5, 100, 50], range(80, 100), (100, 50)))
    np.testing.assert_allclose(
        seen.read(0)[1],
        [
            [0, 10, 20, 30, 0, 0],
            [0, 10, 2, 30, 0, 1],
            [30, 10, 40, 30, 0, 0],
            [65, 10, 75, 30, 0, 1],
        ],
    )
