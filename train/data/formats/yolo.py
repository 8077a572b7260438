"""Ultralytics' data.yaml, and the text files of YOLO and KITTI."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from ....runtime.classes import class_key, class_name
from ....runtime.errors import AdventrtError
from ....runtime.frames import Size
from ....runtime.media.images import IMAGE_SUFFIXES, find_files
from ..class_lists import OWN_LIST
from ..labelled import REGION
from ..legends import Legend
from ..masks import MASK_SUFFIXES
from ..shapes import Drawing, Shape, polygon
from ..text_files import load_yaml, parsing, read_lines
from .folders import LABEL_SUFFIXES, complete
from .listing import Listing, Request, described, role_of, visible

_KITTI_VALUES = (14, 15)  # after the name; the second with a score
_LARGEST_SHARE = 1.5
_NAMES = re.compile(rb"^(\xef\xbb\xbf)?names\s*:", re.M)
_SPLITS = ("train", "val", "valid", "validation", "test")


@dataclass(frozen=True)
class DataYaml:
    name: str

    def sign(self, task: str) -> str:
        return "a data.yaml with `names`, and `train` or `val`"

    def find(self, request: Request) -> Listing | None:
        if (file := _yaml_file(request.root)) is None:
            return None
        with parsing(file, "an Ultralytics data.yaml"):
            content = load_yaml(file)
            parts = {
                key: x for key, x in content.items() if key in _SPLITS and x not in ("", "null")
            }
            if not parts:
                if file == request.root:
                    raise ValueError(
                        "it has neither `train` nor `val`; add them, or give the folder"
                    )
                return None  # it only names the classes
            picked = request.pick(parts)
            bases = [file.parent / content.get("path", ""), file.parent]
            places = [_located(x, bases, file) for key in picked for x in _several(parts[key])]
            folder = content.get("masks_dir", "labels")
            images = [image for place in places for image in _images_at(place, bases)]
            labels = {image: _labels_of(image, folder, request.task) for image in images}
        description = described(self.name, picked, parts)
        if request.task is None:
            return Listing(description, labels)
        own = file.with_name(OWN_LIST)
        return Listing(
            description,
            complete(labels, request, picked),
            own if own.is_file() and file != request.root else file,
            has_keypoints="kpt_shape" in content,
        )


def _yaml_file(root: Path) -> Path | None:
    if root.is_file():
        return root if root.suffix.lower() in (".yaml", ".yml") else None
    files = [x for x in visible(root, "*.y*ml") if x.is_file() and _NAMES.search(x.read_bytes())]
    files = [x for x in files if x.name == "data.yaml"] or files
    if len(files) > 1:
        raise AdventrtError(f"{root} holds several YAML files; give one, such as {files[0]}")
    return files[0] if files else None


def _several(value: Any) -> list[str]:
    return value if isinstance(value, list) else [value]


def _candidates(entry: str, bases: list[Path]) -> Iterator[Path]:
    """The path as written, and then its ends, as the set may have been made on another machine."""
    path = PurePosixPath(entry.replace("\\", "/"))
    is_foreign = path.is_absolute() or entry[1:2] == ":"
    if path.parts[:1] == ("..",):  # Roboflow writes ../train/images for train/images
        yield from (base.joinpath(*path.parts[1:]) for base in bases)
    yield from (base / path for base in bases)
    for start in range(1, len(path.parts) - (0 if is_foreign else 1)):
        if role_of(path.parts[start - 1]):  # what is left could be another split's
            break
        yield from (base.joinpath(*path.parts[start:]) for base in bases)


def _located(entry: str, bases: list[Path], origin: object) -> Path:
    if found := next((path for path in _candidates(entry, bases) if path.exists()), None):
        return found
    raise AdventrtError(
        f"{origin} names {entry}, which does not exist; mend the path, or export again with the "
        "images (in CVAT, turn on Save images)"
    )


def _images_at(place: Path, bases: list[Path]) -> list[Path]:
    if place.is_dir():
        return find_files(place, IMAGE_SUFFIXES)
    return [
        _located(line, [place.parent, *bases], f"{place}, line {number}")
        for number, line in read_lines(place).items()
    ]


def _labels_of(image: Path, folder: str, task: str | None) -> Path | None:
    """In `folder` where the image's path last says `images`, or else beside it."""
    if task is None:
        return None
    before, images, after = f"/{image}".rpartition("/images/")
    moved = [Path(f"{before}/{folder}/{after}"[1:])] if images else []
    files = [path.with_suffix(suffix) for path in moved for suffix in LABEL_SUFFIXES[task]]
    files += [image.with_suffix(x) for x in LABEL_SUFFIXES[task] if x not in MASK_SUFFIXES]
    return next((file for file in files if file.is_file()), None)


def read_columns(path: Path, legend: Legend | None, canvas: Size, has_keypoints: bool) -> Drawing:
    """A shape a line: YOLO's id with a box or a polygon, or KITTI's name with fourteen numbers."""
    shapes = []
    for number, line in read_lines(path).items():
        place, (first, *others) = f"{path}, line {number}", line.split()
        with parsing(place, "YOLO's `class x y width height`, a polygon or KITTI's 15 columns"):
            values = list(map(float, others))
            if len(values) in _KITTI_VALUES and not first[0].isdigit():
                shapes.append(_kitti_shape(first, values[3:7], place))
            else:
                name = _yolo_name(float(first), legend, place)
                shapes.append(
                    _yolo_shape(name, values[:4] if has_keypoints else values, canvas, place)
                )
    return Drawing(path, shapes)


def _kitti_shape(name: str, corners: list[float], place: str) -> Shape:
    if class_key(name) == "dontcare":
        return Shape(None, corners, place, role=REGION)
    return Shape(class_name(name), corners, place)


def _yolo_name(code: float, legend: Legend | None, place: str) -> str:
    names = legend.names_by_id if legend else {}
    if not code.is_integer() or int(code) not in names:
        raise AdventrtError(
            f"{place} has class {code:g}, and {len(names)} are named; list every class in "
            f"{legend.origin if legend else OWN_LIST}, in the order of the ids from 0"
        )
    return names[int(code)]


def _yolo_shape(name: str, values: list[float], canvas: Size, place: str) -> Shape:
    is_box = len(values) in (4, 5)  # a fifth is a track's id or a score
    if not is_box and (len(values) < 6 or len(values) % 2):
        raise ValueError(f"it has {1 + len(values)} columns")
    x, y, width, height = values[:4]
    if max(x, y) > _LARGEST_SHARE:
        raise ValueError(f"it starts at {x:g}, {y:g}; YOLO's numbers are shares of the image")
    if not is_box:
        return polygon(name, np.reshape(values, (-1, 2)) * canvas, place)
    shares = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    return Shape(name, np.multiply(shares, (*canvas, *canvas)).tolist(), place)
