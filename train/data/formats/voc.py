"""Pascal VOC's XML, and the classes of the set as it was published."""

import re
from pathlib import Path
from xml.etree.ElementTree import Element

from ....runtime.classes import class_name
from ..labelled import DIFFICULT, OBJECT
from ..legends import Legend, named
from ..shapes import Drawing, Shape, polygon, stated_size
from ..text_files import load_xml, parsing

_CLASSES = (
    "background aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse "
    "motorbike person pottedplant sheep sofa train tvmonitor"
)


def published_legend(root: Path, image: Path) -> Legend | None:
    """The published set has no list of classes. Many others borrow its folders, but not these."""
    has_its_names = image.parent.name == "JPEGImages" and re.fullmatch(r"20\d\d_\d{6}", image.stem)
    if has_its_names or (root / "ImageSets/Main/aeroplane_val.txt").is_file():
        return named("Pascal VOC", _CLASSES.split())
    return None


def read_voc(path: Path) -> Drawing:
    with parsing(path, "Pascal VOC XML"):
        root = load_xml(path)
        for element in root.iter():
            element.tag = element.tag.lower()
        if root.tag != "annotation":
            raise ValueError(f"it starts with <{root.tag}>, not <annotation>")
        size = stated_size(root.findtext("size/width"), root.findtext("size/height"))
    things = enumerate(root.findall("object"), 1)
    return Drawing(path, [_shape(x, f"{path}, object {number}") for number, x in things], size)


def _shape(thing: Element, place: str) -> Shape:
    with parsing(place, "a name with xmin, ymin, xmax and ymax"):
        sides = ("xmin", "ymin", "xmax", "ymax")
        corners = [float(thing.findtext(f"bndbox/{side}", "")) for side in sides]
        name = class_name(thing.findtext("name", ""))
        is_difficult = thing.findtext("difficult", "").strip().lower() in ("1", "true")
        shape = Shape(name, corners, place)
        # Roboflow and supervision add <polygon> with x1, y1, x2 and so on.
        values = [x.text for x in thing.findall("polygon/*") if re.fullmatch(r"[xy]\d+", x.tag)]
        if len(values) >= 6:
            shape = polygon(name, values, place)
    return shape._replace(corners=corners, role=DIFFICULT if is_difficult else OBJECT)
