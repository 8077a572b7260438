"""CVAT's own XML: "CVAT for images 1.1" and "CVAT for video 1.1"."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from ....runtime.classes import class_name
from ....runtime.errors import AdventrtError
from ....runtime.frames import Size
from ....runtime.media.images import IMAGE_SUFFIXES, find_files
from ..class_lists import OWN_LIST
from ..legends import named
from ..shapes import (
    Drawing,
    Points,
    Polygons,
    Runs,
    Shape,
    as_points,
    bounds,
    polygon,
    rectangle,
    stated_size,
)
from ..text_files import load_xml, parsing
from ..turning import UPRIGHT
from .listing import Listing, Request, described, role_of, visible

_WITH_AREA = ("box", "polygon", "ellipse", "mask")
_WITHOUT_AREA = ("polyline", "points", "cuboid", "skeleton")
_ELLIPSE_POINTS = 128


@dataclass
class _Frame:
    file: Path
    image: Path
    size: Size | None = None
    drawn: list[tuple[str, Element]] = field(default_factory=list)
    """Each shape's label and element."""


@dataclass(frozen=True)
class CvatXml:
    name: str

    def sign(self, task: str) -> str:
        return "CVAT's annotations.xml with images/"

    def find(self, request: Request) -> Listing | None:
        root = request.root
        files = [root] if root.is_file() else list(filter(_is_cvat, visible(root, "*.xml")))
        if not files or files[0].suffix.lower() != ".xml":
            return None
        parts: dict[str, list[_Frame]] = defaultdict(list)
        names: list[str] = []
        for file in files:
            with parsing(file, "CVAT's XML"):
                tree = load_xml(file)
                if tree.tag != "annotations":
                    raise ValueError(f"it starts with <{tree.tag}>, not <annotations>")
                names += _label_names(tree)
                own = file.stem if len(files) > 1 and role_of(file.stem) else ""
                frames = _video_frames if tree.find("image") is None else _image_frames
                for subset, frame in frames(tree, file):
                    parts[subset or own].append(frame)
        picked = request.pick(parts)
        labels = {}
        for frame in (frame for part in picked for frame in parts[part]):
            if frame.image in labels:
                raise AdventrtError(
                    f"{request.name} has labels for {frame.image} twice; rename one of the images, "
                    f"or give one XML file, such as {frame.file}"
                )
            labels[frame.image] = _drawing(frame) if request.task else None
        own_list = files[0].with_name(OWN_LIST)
        legend = named(files[0], names) if names else None
        return Listing(
            described(self.name, picked, parts),
            labels,
            own_list if own_list.is_file() else legend,
            UPRIGHT,
        )


def _is_cvat(file: Path) -> bool:
    with file.open("rb") as stream:
        return file.name == "annotations.xml" or b"<annotations" in stream.read(1024)


def _label_names(tree: Element) -> list[str]:
    """Those that can have an area. A skeleton's points are labels too, with a parent."""
    return [
        class_name(label.findtext("name", ""))
        for label in tree.iterfind("meta/*/labels/label")
        if label.findtext("type") not in ("tag", *_WITHOUT_AREA) and not label.findtext("parent")
    ]


def _image_frames(tree: Element, file: Path) -> Iterator[tuple[str, _Frame]]:
    for image in tree.iterfind("image"):
        subset, name = image.get("subset", ""), image.attrib["name"]
        folders = (file.parent / "images" / subset, file.parent / "images", file.parent)
        # A video's frames are named without their suffix.
        paths = [
            folder / (name + end) for folder in folders for end in ("", ".PNG", ".png", ".jpg")
        ]
        path = next((x for x in paths if x.is_file()), paths[0])
        drawn = [(x.attrib["label"], x) for x in image if x.tag in _WITH_AREA + _WITHOUT_AREA]
        yield (
            subset,
            _Frame(file, path, stated_size(image.get("width"), image.get("height")), drawn),
        )


def _video_frames(tree: Element, file: Path) -> Iterator[tuple[str, _Frame]]:
    """A track has a shape in every frame that shows it, and not only in its key frames."""
    folder = file.parent / "images"
    frames: dict[tuple[str, int], _Frame] = {}
    for image in find_files(folder if folder.is_dir() else file.parent, IMAGE_SUFFIXES):
        if number := re.fullmatch(r"frame_(\d+)", image.stem):
            subset = "" if image.parent in (folder, file.parent) else image.parent.name
            frames[subset, int(number[1])] = _Frame(file, image)
    if not frames:
        raise AdventrtError(
            f"{file} has tracks, and {folder} has no frame_000000.PNG or the like; export again "
            "with Save images on, and as CVAT for images if the task is not a video"
        )
    for track in tree.iterfind("track"):
        for element in track:
            key = track.get("subset", ""), int(element.attrib["frame"])
            # A frame that was deleted in CVAT is not exported.
            if element.get("outside") != "1" and key in frames:
                frames[key].drawn.append((track.attrib["label"], element))
    return ((subset, frame) for (subset, _), frame in frames.items())


def _drawing(frame: _Frame) -> Drawing:
    layers = []
    for number, (label, element) in enumerate(frame.drawn, 1):
        place = f"{frame.file}, {element.tag} {number} on {frame.image.name}"
        with parsing(place, f"CVAT's {element.tag}"):
            shape = _shape(element, class_name(label), place)
            layers.append((int(element.get("z_order", 0)), shape))
    layers.sort(key=lambda layer: layer[0])
    return Drawing(frame.file, [shape for _, shape in layers], frame.size, layered=True)


def _shape(element: Element, name: str, place: str) -> Shape:
    def numbers(*keys: str) -> list[float]:
        return [float(element.attrib[key]) for key in keys]

    group = element.get("group_id")
    group = None if group == "0" else group
    degrees = float(element.get("rotation", 0))
    if element.tag == "box":
        corners = numbers("xtl", "ytl", "xbr", "ybr")
        points = _rotated(rectangle(corners), degrees)
        return Shape(name, bounds(points) if degrees else corners, place, "box", Polygons([points]))
    if element.tag == "polygon":
        return polygon(name, re.split("[,;]", element.attrib["points"]), place, group)
    if element.tag == "ellipse":
        angles = np.linspace(0, 2 * np.pi, _ELLIPSE_POINTS, endpoint=False)
        circle = np.column_stack([np.cos(angles), np.sin(angles)])
        points = as_points(circle * numbers("rx", "ry") + numbers("cx", "cy"))
        return polygon(name, _rotated(points, degrees), place, group)
    if element.tag == "mask":
        left, top, width, height = map(int, numbers("left", "top", "width", "height"))
        lengths = np.array(element.attrib["rle"].split(","), np.int32)
        runs = Runs(left, top, Size(width, height), lengths)
        return Shape(name, runs.corners(), place, "area", runs, group=group)
    return Shape(None, (0, 0, 0, 0), place, "stroke")


def _rotated(points: Points, degrees: float) -> Points:
    """Clockwise on the screen, about their centre."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    centre = points.mean(0)
    return as_points((points - centre) @ np.array([[cos, sin], [-sin, cos]]) + centre)
