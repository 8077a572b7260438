"""LabelMe's JSON. Its shapes are filled with Pillow, as LabelMe fills them."""

import base64
import io
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from ....runtime.classes import class_name
from ....runtime.errors import reason
from ....runtime.frames import Size, check_frame_size
from ..shapes import Drawing, Patch, Points, Shape, as_points, bounds, stated_size
from ..text_files import load_json, parsing

_LINE_WIDTH, _POINT_RADIUS = 10, 5
_FEWEST_POINTS = {
    "polygon": 3,
    "oriented_rectangle": 4,
    "rectangle": 2,
    "circle": 2,
    "mask": 2,
    "line": 2,
    "linestrip": 2,
    "point": 1,
}


@dataclass(frozen=True)
class _Sketch:
    kind: str
    points: Points
    """For a rectangle, a circle or a point, the corners of its box."""

    def patch(self, canvas: Size) -> Patch:
        picture = Image.new("1", canvas)
        draw, xy = ImageDraw.Draw(picture), self.points.ravel().tolist()
        if self.kind == "rectangle":
            draw.rectangle(xy, fill=1, outline=1)
        elif self.kind in ("circle", "point"):
            draw.ellipse(xy, fill=1, outline=1)
        elif self.kind in ("line", "linestrip"):
            draw.line(xy, fill=1, width=_LINE_WIDTH, joint="curve")
        else:
            draw.polygon(xy, fill=1, outline=1)
        window = picture.getbbox() or (0, 0, 1, 1)
        return Patch(window[0], window[1], np.asarray(picture.crop(window)))


@dataclass(frozen=True)
class _Stamp:
    left: int
    top: int
    png: bytes

    def patch(self, canvas: Size) -> Patch:
        try:
            with Image.open(io.BytesIO(self.png)) as image:
                check_frame_size(*image.size, "a mask in LabelMe's file")
                return Patch(self.left, self.top, np.asarray(image.convert("L")) > 0)
        except (OSError, Image.DecompressionBombError) as error:
            raise ValueError(reason(error)) from error


def read_labelme(path: Path) -> Drawing:
    shapes = []
    with parsing(path, "LabelMe's JSON"):
        content = load_json(path)
        size = stated_size(content.get("imageWidth"), content.get("imageHeight"))
        for number, drawn in enumerate(content["shapes"], 1):
            place = f"{path}, shape {number}"
            with parsing(place, "a label with points"):
                shapes.append(_shape(drawn, place))
    return Drawing(path, shapes, size, layered=True)


def _shape(drawn: dict[str, Any], place: str) -> Shape:
    name, points = class_name(drawn["label"]), as_points(drawn["points"])
    kind = drawn.get("shape_type") or "polygon"
    if kind not in _FEWEST_POINTS:
        raise ValueError(f"{kind!r} is none of {', '.join(_FEWEST_POINTS)}")
    if len(points) < _FEWEST_POINTS[kind]:
        return Shape(name, (0, 0, 0, 0), place, "stroke")
    if kind in ("circle", "point"):
        radius = math.dist(*points[:2]) if kind == "circle" else _POINT_RADIUS
        points = as_points([points[0] - radius, points[0] + radius])
    corners = bounds(points)
    if kind == "rectangle":
        return Shape(name, corners, place, "box", _Sketch(kind, as_points(corners)))
    if kind in ("line", "linestrip", "point"):
        return Shape(name, corners, place, "stroke", _Sketch(kind, points))
    group = None if drawn.get("group_id") is None else str(drawn["group_id"])
    if kind == "mask":  # its points are its first and last pixels
        left, top, right, bottom = map(round, corners)
        stamp = _Stamp(left, top, base64.b64decode(drawn["mask"]))
        return Shape(name, (left, top, right + 1, bottom + 1), place, "area", stamp, group=group)
    return Shape(name, corners, place, "area", _Sketch(kind, points), group=group)
