"""COCO's JSON: boxes, polygons and run lengths."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from ....runtime.bundle import SEGMENT
from ....runtime.classes import class_name
from ....runtime.errors import AdventrtError
from ....runtime.frames import Size
from ....runtime.media.images import IMAGE_SUFFIXES
from ..class_lists import OWN_LIST
from ..labelled import OBJECT, REGION
from ..legends import Legend, named
from ..shapes import (
    Drawing,
    Outline,
    Patch,
    Polygons,
    Runs,
    Shape,
    as_points,
    bounds,
    decoded_rle,
    stated_size,
)
from ..text_files import load_json, parsing
from .listing import Listing, Request, described, role_of, visible

_PLACES = ("annotations/*.json", "labels/*.json", "*.json", "*/*.json")
_TELLING_NAME = re.compile(r"annotation|instances|coco", re.I)


@dataclass(frozen=True)
class Coco:
    name: str

    def sign(self, task: str) -> str:
        return "a COCO .json at the top, in annotations/ or in each split's folder"

    def find(self, request: Request) -> Listing | None:
        parts = defaultdict(list)
        for file in _files(request):
            parts[_part_of(file, request.root)].append(file)
        if not parts:
            return None
        picked = request.pick(parts)
        labels: dict[Path, Drawing] = {}
        names: list[str] = []
        for file in (file for part in picked for file in parts[part]):
            listed, drawings = _read(file, request.task)
            if shared := labels.keys() & drawings.keys():
                raise AdventrtError(
                    f"{request.name} holds several JSON files with labels for {min(shared)}; "
                    f"give one, such as {file}"
                )
            names += listed
            labels |= drawings
        own = (request.root.parent if request.root.is_file() else request.root) / OWN_LIST
        legend: Path | Legend = own if own.is_file() else named(request.name, names)
        return Listing(described(self.name, picked, parts), labels, legend)


def _files(request: Request) -> list[Path]:
    root = request.root
    if root.is_file():
        return [root] if root.suffix.lower() == ".json" else []
    for pattern in _PLACES:
        files = visible(root, pattern)
        # COCO itself has captions and keypoints beside these.
        if found := [x for x in files if x.name.startswith("instances_")]:
            return found
        if found := [x for x in files if _is_coco(x, request.task)]:
            return found
    return []


def _is_coco(file: Path, task: str | None) -> bool:
    if any(file.with_suffix(suffix).exists() for suffix in IMAGE_SUFFIXES):  # that image's own
        return False
    return bool(task and _TELLING_NAME.search(file.stem)) or b'"categories"' in file.read_bytes()


def _part_of(file: Path, root: Path) -> str:
    if file == root:
        return ""
    if file.parent != root and file.parent.name not in ("annotations", "labels"):
        return file.parent.name
    is_a_part = file.stem.startswith("instances_") or role_of(file.stem)
    return file.stem.removeprefix("instances_") if is_a_part else ""


def _read(file: Path, task: str | None) -> tuple[list[str], dict[Path, Drawing]]:
    """The classes in the order of their ids, and each image's shapes."""
    with parsing(file, "COCO JSON"):
        content = load_json(file)
        images = {image["id"]: image for image in content["images"]}
        names = {kind["id"]: class_name(kind["name"]) for kind in content["categories"]}
        shapes: dict[object, list[Shape]] = {key: [] for key in images}
        used = set()
        for number, thing in enumerate(content["annotations"] if task else [], 1):
            place = f"{file}, annotation {thing.get('id', number)}"
            with parsing(place, "a bbox or a segmentation with a listed image_id and category_id"):
                shape = _shape(thing, names[thing["category_id"]], place, task == SEGMENT)
                shapes[thing["image_id"]].append(shape)
            used.add(thing["category_id"])
        # Roboflow lists the project itself as a category, which is the others' parent.
        parents = {x.get("supercategory") for x in content["categories"]}
        for kind in content["categories"]:
            if (
                kind.get("supercategory") == "none"
                and kind["name"] in parents
                and kind["id"] not in used
            ):
                del names[kind["id"]]
        paths = _image_paths(file, [image["file_name"] for image in images.values()])
        drawings = {
            path: Drawing(file, shapes[key], stated_size(image.get("width"), image.get("height")))
            for path, (key, image) in zip(paths, images.items(), strict=True)
        }
        if len(drawings) < len(images):
            twice = next(path for path, count in Counter(paths).items() if count > 1)
            raise ValueError(f"it lists {twice} twice")
        return [names[key] for key in sorted(names)], drawings


def _image_paths(file: Path, names: list[str]) -> list[Path]:
    """Beside the file or one folder up. A name may start with folders that another machine had."""
    paths = [PurePosixPath(name.replace("\\", "/")) for name in names]
    own = file.stem.removeprefix("instances_")
    homes = (file.parent, file.absolute().parent.parent)
    folders = [home / x for home in homes for x in (f"images/{own}", own, "images", ".", "data")]
    for start in range(len(paths[0].parts) if paths else 0):
        for folder in folders:
            if folder.joinpath(*paths[0].parts[start:]).is_file():
                return [folder.joinpath(*path.parts[start:]) for path in paths]
    home = file.parent.parent if file.parent.name == "annotations" else file.parent
    return [home / "images" / path for path in paths]


def _shape(thing: dict[str, Any], name: str, place: str, wants_outline: bool) -> Shape:
    # CVAT, which gives every shape the attribute `occluded`, calls each brushed mask a crowd.
    is_brushed = isinstance(thing.get("segmentation"), dict) and "occluded" in (
        thing.get("attributes") or ()
    )
    role = REGION if int(thing.get("iscrowd") or 0) and not is_brushed else OBJECT
    bbox = thing.get("bbox")
    outline = _outline(thing.get("segmentation")) if wants_outline or not bbox else None
    if isinstance(outline, Polygons):
        corners = bounds(np.concatenate(outline.rings))
    elif outline and wants_outline:
        corners = [0, 0, 0, 0]  # its runs say where it is
    else:
        left, top, width, height = map(float, thing["bbox"])
        corners = [left, top, left + width, top + height]
    return Shape(name, corners, place, "area" if outline else "box", outline, role)


@dataclass(frozen=True)
class _PackedRuns:
    size: Size
    counts: str

    def patch(self, canvas: Size) -> Patch:
        if self.size != canvas:
            raise ValueError(f"its mask is {self.size} and its image {canvas}")
        return Patch(0, 0, decoded_rle({"size": self.size.shape, "counts": self.counts}))


def _outline(segmentation: Any) -> Outline | None:
    if not segmentation:
        return None
    if isinstance(segmentation, list):
        is_flat = not isinstance(segmentation[0], list)
        rings = [as_points(ring) for ring in ([segmentation] if is_flat else segmentation)]
        rings = [ring for ring in rings if len(ring) >= 3]
        return Polygons(rings) if rings else None
    (height, width), counts = map(int, segmentation["size"]), segmentation["counts"]
    if isinstance(counts, str):
        return _PackedRuns(Size(width, height), counts)
    return Runs(0, 0, Size(width, height), np.array(counts, np.int32), by_column=True)
