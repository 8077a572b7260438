"""From a listing of files to a checked set of masks or of boxes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...cpp_ops.arguments import MAX_CLASSES
from ...runtime.bundle import DETECT, SEGMENT
from ...runtime.classes import BACKGROUND, class_key
from ...runtime.console import log
from ...runtime.errors import AdventrtError
from ...runtime.files import StrPath
from ...runtime.frames import Size, check_frame_size
from ...runtime.media.folders import examples
from ...runtime.media.images import exif_orientation, image_shape, natural_order
from ...runtime.workers import mapped
from .class_lists import OWN_LIST, Entry
from .formats.labelme import read_labelme
from .formats.listing import Listing
from .formats.public import read_instances
from .formats.voc import read_voc
from .formats.yolo import read_columns
from .labelled import (
    IGNORE,
    REGION,
    Boxes,
    BoxSet,
    LabelledFrame,
    MaskSet,
    MaskSource,
    check_same_view,
)
from .layouts import labelled_listing
from .legends import Legend, named, read_legend
from .masks import MASK_SUFFIXES, MaskFile, binary_legend
from .shapes import Drawing, DrawnMask, Shape
from .turning import NO_TURN, STORED, UPRIGHT, shape_before, turn_for, turned_boxes

_FARTHEST = 10  # times the image's longer side; no tool draws a shape beyond that


def read_mask_set(name: StrPath, split: str, only: str) -> MaskSet:
    listing = labelled_listing(name, SEGMENT, split)
    images, legend = _chosen(name, listing, only), _listed_legend(listing)
    files = {
        image: file
        for image, file in listing.labels.items()
        if isinstance(file, Path) and file.suffix.lower() in MASK_SUFFIXES
    }
    sources: list[MaskSource]
    if files:
        if legend is None:
            raise AdventrtError(
                f"{Path(name) / OWN_LIST} does not exist; list the masks' classes in it, one a "
                "line, or name a public set, as in PATH@gta5 or PATH@carla-0.9.14"
            )
        legend = binary_legend(legend, list(files.values()))
        sources = [MaskFile(files[image], legend, image, listing.drawn_on) for image in images]
    else:
        drawings = _drawings(listing, legend)
        _check_fillable(name, list(drawings.values()))
        legend = _legend_of(name, legend, drawings).with_background()
        sources = [_drawn_mask(x, drawings[x], legend, listing.drawn_on) for x in images]
    classes = _counted(legend, 2, MAX_CLASSES)
    pairs = zip(images, sources, strict=True)
    return MaskSet(str(name), classes, [LabelledFrame(x, source, classes) for x, source in pairs])


def read_box_set(name: StrPath, split: str, only: str) -> BoxSet:
    listing = labelled_listing(name, DETECT, split)
    images, legend = _chosen(name, listing, only), _listed_legend(listing)
    drawings = _drawings(listing, legend)
    legend = _legend_of(name, legend, drawings)
    drawn = {class_key(x.name) for drawing in drawings.values() for x in drawing.shapes if x.name}
    if BACKGROUND not in drawn and not legend.origin.endswith(OWN_LIST):  # tools list it for masks
        entries = (entry for entry in legend.entries if class_key(entry.name) != BACKGROUND)
        legend = replace(legend, entries=tuple(entries))
    classes = _counted(legend, 1, MAX_CLASSES - 1)
    empty: list[str] = []
    frames = [
        LabelledFrame(x, _boxes(x, drawings[x], legend, listing.drawn_on, empty), classes)
        for x in images
    ]
    if empty:
        log.warning(f"Left out {len(empty)} shapes with no area in their image: {examples(empty)}")
    return BoxSet(str(name), classes, frames)


def _chosen(name: StrPath, listing: Listing, only: str) -> list[Path]:
    images = sorted((x for x in listing.labels if only == "*" or x.match(only)), key=natural_order)
    if not images:
        raise AdventrtError(f"{name} holds no images that match {only!r}")
    for image in images:
        if not image.is_file():
            raise AdventrtError(
                f"{name} has labels for {image}, which does not exist; put the images there, "
                "or export again with them (in CVAT, turn on Save images)"
            )
        if isinstance(file := listing.labels[image], Path) and not file.is_file():
            raise AdventrtError(f"{image} has no labels at {file}; add them or remove the image")
    log.info(f"{name}: {len(images)} frames, read as {listing.description}")
    return images


def _listed_legend(listing: Listing) -> Legend | None:
    return read_legend(listing.classes) if isinstance(listing.classes, Path) else listing.classes


def _counted(legend: Legend, fewest: int, most: int) -> tuple[str, ...]:
    if not fewest <= len(legend.classes) <= most:
        raise AdventrtError(
            f"{legend.origin} names {len(legend.classes)} classes; "
            f"list {fewest} to {most}, one a line"
        )
    return legend.classes


def _drawings(listing: Listing, legend: Legend | None) -> dict[Path, Drawing]:
    def read(image: Path) -> Drawing:
        labels = listing.labels[image]
        if not isinstance(labels, Path):
            return labels or Drawing(image, [])
        if (suffix := labels.suffix.lower()) == ".txt":
            _, canvas = _canvas(image, None, listing.drawn_on)
            return read_columns(labels, legend, canvas, listing.has_keypoints)
        return {".xml": read_voc, ".json": read_labelme, ".png": read_instances}[suffix](labels)

    drawings = dict(zip(listing.labels, mapped(read, listing.labels), strict=True))
    if listing.drawn_on is None:
        turned = [x for x in drawings if x.is_file() and exif_orientation(x) != NO_TURN]
        if turned:
            log.warning(
                f"{len(turned)} photos are turned by an EXIF tag ({examples(turned)}). Where no "
                "size tells, their shapes are taken to fit them as a viewer shows them; "
                f"add @{STORED} to the set's name if they fit the pixels as stored"
            )
    return drawings


def _legend_of(name: StrPath, listed: Legend | None, drawings: Mapping[Path, Drawing]) -> Legend:
    """The set's list, which must have every name that is drawn; with none, those names."""
    met = {class_key(x.name): x for each in drawings.values() for x in each.shapes if x.name}
    legend = listed or named(name, (met[key].name or "" for key in sorted(met)))
    for key, shape in met.items():
        if key not in legend.positions:
            if not named(name, [key]).classes:  # such as LabelMe's __ignore__
                legend = replace(legend, entries=(*legend.entries, Entry(key, ignored=True)))
                continue
            raise AdventrtError(
                f"{shape.place} has the class {shape.name!r}; add it to {legend.origin}, "
                f"or add `ignore {shape.name}`"
            )
    return legend


def _canvas(image: Path, stated: Size | None, drawn_on: str | None) -> tuple[int, Size]:
    """The turn that the shapes need, and the size that they are measured in."""
    turn = turn_for(image, stated and stated.shape, drawn_on or UPRIGHT)
    shape = shape_before(turn, image_shape(image))
    if stated:
        check_same_view(image, shape, stated.shape)
    return turn, stated or Size(*shape[::-1])


def _check_corners(shape: Shape) -> None:
    left, top, right, bottom = shape.corners
    if not (math.isfinite(left + top + right + bottom) and left <= right and top <= bottom):
        shown = ", ".join(f"{value:g}" for value in shape.corners)
        raise AdventrtError(
            f"{shape.place} is reversed or not finite (left, top, right, bottom: {shown}); mend it"
        )


def _check_fillable(name: StrPath, drawings: Sequence[Drawing]) -> None:
    shapes = [shape for drawing in drawings for shape in drawing.shapes]
    if not any(shape.outline and shape.form != "box" for shape in shapes):
        cure = "; its boxes serve a detector (--task detect)"
        has_boxes = any(shape.form == "box" for shape in shapes)
        raise AdventrtError(f"found no masks or polygons in {name}{cure if has_boxes else ''}")
    if lost := [shape.place for shape in shapes if shape.form == "stroke" and not shape.outline]:
        log.warning(f"Left out {len(lost)} shapes with no area: {examples(lost)}")


def _drawn_mask(image: Path, drawing: Drawing, legend: Legend, drawn_on: str | None) -> DrawnMask:
    turn, canvas = _canvas(image, drawing.size, drawn_on)
    check_frame_size(*canvas, drawing.file)
    for shape in drawing.shapes:
        _check_corners(shape)
        if max(map(abs, shape.corners)) > _FARTHEST * max(canvas):
            raise AdventrtError(f"{shape.place} reaches far outside its image of {canvas}; mend it")
    return DrawnMask(drawing, canvas, legend.positions, turn)


def _objects(shapes: Sequence[Shape]) -> list[Shape]:
    """With each group's pieces joined."""
    objects: dict[object, Shape] = {}
    for number, shape in enumerate(shapes):
        _check_corners(shape)
        key = (shape.name, shape.group) if shape.group and shape.form == "area" else number
        if other := objects.get(key):
            pair = np.array([shape.corners, other.corners])
            shape = shape._replace(corners=[*pair[:, :2].min(0), *pair[:, 2:].max(0)])
        objects[key] = shape
    return list(objects.values())


def _boxes(
    image: Path, drawing: Drawing, legend: Legend, drawn_on: str | None, empty: list[str]
) -> Boxes:
    """In the upright image's pixels. The places of shapes with no area there go into `empty`."""
    turn, canvas = _canvas(image, drawing.size, drawn_on)
    upright = image_shape(image)
    scale = np.divide(shape_before(turn, upright)[::-1], canvas)
    rows = []
    for shape in _objects(drawing.shapes):
        box = np.clip(np.reshape(shape.corners, (2, 2)), 0, canvas) * scale
        label = IGNORE if shape.name is None else legend.positions[class_key(shape.name)]
        if shape.form != "stroke" and (box[1] > box[0]).all():
            rows.append([*box.ravel(), label, REGION if label == IGNORE else shape.role])
        else:
            empty.append(shape.place)
    return turned_boxes(np.array(rows, np.float32).reshape(-1, 6), turn, upright)
