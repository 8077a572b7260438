"""Parsing boxes: Pascal VOC, YOLO, KITTI and COCO files, and Cityscapes' instance masks."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np

from ...runtime.classes import CITYSCAPES, CITYSCAPES_IDS, class_key
from ...runtime.errors import AdventrtError, reason
from ...runtime.media.images import open_image
from .text_files import read_lines, read_text

_YOLO_COLUMNS, _KITTI_COLUMNS = 5, 15
CITYSCAPES_THINGS = dict(list(zip(CITYSCAPES_IDS, CITYSCAPES, strict=True))[11:])


class Drawn(NamedTuple):
    """A box as its file has it."""

    name: str | None
    """None for a region where every class is ignored."""
    corners: Sequence[float]
    place: str
    """Its file and line, for messages."""
    ignored: bool = False
    frame: tuple[float, float] | None = None
    """The width and height that `corners` are measured in, if the file says."""


@contextmanager
def _parsing(place: object, expected: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, LookupError, AttributeError, ElementTree.ParseError) as error:
        why = f"it lacks {error}" if isinstance(error, KeyError) else reason(error)
        raise AdventrtError(f"{place} is not {expected} ({why}); mend it") from error


def _frame(width: object, height: object) -> tuple[float, float] | None:
    size = float(str(width or 0)), float(str(height or 0))
    return size if min(size) > 0 else None


def read_voc(path: Path) -> list[Drawn]:
    """Objects marked difficult are ignored, as in the VOC challenge."""
    boxes = []
    with _parsing(path, "Pascal VOC XML"):
        root = ElementTree.fromstring(path.read_bytes().lstrip())
        for element in root.iter():
            element.tag = element.tag.lower()
        if root.tag != "annotation":
            raise ValueError(f"it starts with <{root.tag}>, not <annotation>")
        frame = _frame(root.findtext("size/width"), root.findtext("size/height"))
    for number, thing in enumerate(root.findall("object"), 1):
        place = f"{path}, object {number}"
        with _parsing(place, "a name with xmin, ymin, xmax and ymax"):
            sides = ("xmin", "ymin", "xmax", "ymax")
            corners = [float(thing.findtext(f"bndbox/{side}", "")) for side in sides]
            if not (name := " ".join(thing.findtext("name", "").split())):
                raise KeyError("name")
        difficult = thing.findtext("difficult", "").strip().lower() in ("1", "true")
        boxes.append(Drawn(name, corners, place, difficult, frame))
    return boxes


def read_columns(path: Path, classes: Sequence[str]) -> list[Drawn]:
    """YOLO's five columns or KITTI's fifteen."""
    boxes = []
    for number, line in read_lines(path).items():
        place, (first, *others) = f"{path}, line {number}", line.split()
        with _parsing(place, "YOLO's `class x y width height` or KITTI's 15 columns"):
            values = list(map(float, others))
            if 1 + len(values) == _YOLO_COLUMNS:
                boxes.append(_yolo_box(float(first), values, classes, place))
            elif 1 + len(values) in (_KITTI_COLUMNS, _KITTI_COLUMNS + 1) and not first.isdigit():
                anything = class_key(first) == "dontcare"
                boxes.append(Drawn(None if anything else first, values[3:7], place, anything))
            else:
                raise ValueError(f"it has {1 + len(values)} columns, and starts with {first}")
    return boxes


def _yolo_box(label: float, values: list[float], classes: Sequence[str], place: str) -> Drawn:
    if not (label.is_integer() and 0 <= label < len(classes)):
        raise AdventrtError(
            f"{place} has class {label:g}, and {len(classes)} are named; "
            "list every class in classes.txt, in the order of the ids"
        )
    x, y, width, height = values
    if max(x, y) > 1.5:
        raise ValueError(f"its centre is {x:g}, {y:g}; YOLO's numbers are shares of the image")
    corners = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    return Drawn(classes[int(label)], corners, place, frame=(1, 1))


def read_coco(path: Path) -> tuple[list[str], dict[str, list[Drawn]]]:
    """The classes in the order of their ids, and the boxes by image name. Crowds are ignored."""
    with _parsing(path, "COCO JSON"):
        content = json.loads(read_text(path))
        names = {kind["id"]: " ".join(kind["name"].split()) for kind in content["categories"]}
        images = {image["id"]: image for image in content["images"]}
        boxes: dict[str, list[Drawn]] = {image["file_name"]: [] for image in images.values()}
        for number, thing in enumerate(content["annotations"], 1):
            place = f"{path}, annotation {thing.get('id', number)}"
            with _parsing(place, "a bbox with a listed image_id and category_id"):
                image, (x, y, width, height) = images[thing["image_id"]], map(float, thing["bbox"])
                boxes[image["file_name"]].append(
                    Drawn(
                        names[thing["category_id"]],
                        (x, y, x + width, y + height),
                        place,
                        bool(int(thing.get("iscrowd") or 0)),
                        _frame(image.get("width"), image.get("height")),
                    )
                )
        return [names[key] for key in sorted(names)], boxes


def read_instances(path: Path) -> list[Drawn]:
    """An id of 1000 or more is one object of label id // 1000; a bare label is a crowd."""
    with open_image(path) as image:
        ids = np.asarray(image)
    # Only the ends of runs along a row can be extremes, and they are few.
    changes = np.diff(ids, axis=1, prepend=0, append=0) != 0
    rows, columns = np.nonzero(changes[:, 1:] | changes[:, :-1])
    found, boxes = ids[rows, columns], []
    for value in np.unique(found).tolist():
        if name := CITYSCAPES_THINGS.get(value // 1000 or value):
            x, y = columns[found == value], rows[found == value]
            corners = (x.min(), y.min(), x.max() + 1, y.max() + 1)
            boxes.append(Drawn(name, corners, str(path), value < 1000, ids.shape[::-1]))
    return boxes
