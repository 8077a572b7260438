"""Well-known class names, and a colour for any class."""

import colorsys
import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

from .console import printable

Colour = tuple[int, int, int]

CITYSCAPES: dict[str, Colour] = {
    "road": (128, 64, 128),
    "sidewalk": (244, 35, 232),
    "building": (70, 70, 70),
    "wall": (102, 102, 156),
    "fence": (190, 153, 153),
    "pole": (153, 153, 153),
    "traffic light": (250, 170, 30),
    "traffic sign": (220, 220, 0),
    "vegetation": (107, 142, 35),
    "terrain": (152, 251, 152),
    "sky": (70, 130, 180),
    "person": (220, 20, 60),
    "rider": (255, 0, 0),
    "car": (0, 0, 142),
    "truck": (0, 0, 70),
    "bus": (0, 60, 100),
    "train": (0, 80, 100),
    "motorcycle": (0, 0, 230),
    "bicycle": (119, 11, 32),
}
CITYSCAPES_IDS = (7, 8, 11, 12, 13, 17, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 31, 32, 33)
"""The numbers that those classes have in its `labelIds` files."""
SYNTHIA = tuple(name for name in CITYSCAPES if name not in ("terrain", "truck", "train"))
BACKGROUND = "background"
IGNORED = "ignore"
"""A label whose pixels are neither learned nor scored."""
UNLABELLED = "unlabelled"
"""The same; and in a set that lists it, so is the background that a labelling tool adds."""
_DRAWN_AS = {"sign": "traffic sign", "vehicle": "car", "pedestrian": "person", "cyclist": "bicycle"}


@lru_cache(maxsize=4096)
def class_key(name: str) -> str:
    """What two spellings of one class have in common."""
    spaced = re.sub(r"_|(?<=\w)-(?=\w)", " ", unicodedata.normalize("NFC", name))
    return " ".join(spaced.casefold().split())


def class_name(text: str) -> str:
    """A name from a file, as one line that is safe to print and to store."""
    # A byte order mark or a zero-width space would make two names that look the same.
    visible = re.sub(r"[\ufeff\u200b]", "", text).encode(errors="backslashreplace").decode()
    name = printable(" ".join(visible.split()))
    if not name:
        raise ValueError("a class has no name")
    return BACKGROUND if name == "_background_" else name  # as LabelMe spells it


def class_colours(names: Sequence[str]) -> tuple[Colour, ...]:
    """Cityscapes' colour where the name is known, and otherwise hues that stay far apart."""
    colours: list[Colour] = []
    for index, key in enumerate(map(class_key, names)):
        colour = CITYSCAPES.get(_DRAWN_AS.get(key, key))
        if colour is None or colour in colours:
            red, green, blue = colorsys.hsv_to_rgb(index * 0.618034 % 1, 0.8, 255 - index % 3 * 60)
            colour = (round(red), round(green), round(blue))
        colours.append(colour)
    return tuple(colours)
