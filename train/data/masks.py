"""Reading masks as class ids: a user's own, by `classes.txt`, and the public encodings."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ...runtime.classes import class_key
from ...runtime.errors import AdventrtError
from ...runtime.media.images import open_image
from .labelled import IGNORE, Mask
from .text_files import checked_classes, read_lines

_COLOURED = re.compile(r"(.+?)[\s,;:]+(?:#([0-9a-f]{6})|(\d+)[\s,;]+(\d+)[\s,;]+(\d+))", re.I)


def _packed(rgb: NDArray[Any]) -> NDArray[np.int32]:
    return np.asarray(rgb.astype(np.int32) @ np.array([1 << 16, 1 << 8, 1], np.int32))


@dataclass(frozen=True)
class MaskFile:
    file: Path
    decode: Callable[[Path], Mask]

    def read(self) -> Mask:
        return self.decode(self.file)


@dataclass(frozen=True)
class OwnMasks:
    """Grey or palette ids; or colours, if `classes.txt` gives them."""

    classes: tuple[str, ...]
    colours: dict[int, int]
    """From 0xRRGGBB to the id."""

    @classmethod
    def from_file(cls, path: Path) -> "OwnMasks":
        """A class a line, in the order of the ids. `ignore` with a colour takes no id."""
        names: list[str] = []
        colours: dict[int, int] = {}
        for line in read_lines(path).values():
            if not (match := _COLOURED.fullmatch(line)):
                names.append(line)
                continue
            rgb = list(bytes.fromhex(match[2]) if match[2] else map(int, match.groups()[2:]))
            if max(rgb) > 255 or (colour := int(_packed(np.array(rgb)))) in colours:
                raise AdventrtError(f"{path}: the colour in {line!r} is taken, or above 255")
            colours[colour] = IGNORE if class_key(match[1]) == "ignore" else len(names)
            names += [match[1]] * (colours[colour] != IGNORE)
        return cls(checked_classes(names, path), colours)

    def __call__(self, path: Path) -> Mask:
        with open_image(path) as image:
            if self.colours and image.mode in ("P", "RGB", "RGBA"):
                return self._by_colour(np.asarray(image.convert("RGB")), path)
            ids = np.asarray(image)  # a palette image gives its indices
        if ids.ndim == 3:
            colour = ids[..., :3] if ids.shape[2] > 2 else ids[..., :1]
            mixed = colour[(colour != colour[..., :1]).any(axis=2)]
            if len(mixed):
                raise AdventrtError(
                    f"{path} holds colours such as {tuple(mixed[0].tolist())}; give each class's "
                    "colour in classes.txt, as in `road 128 64 128`"
                )
            ids = ids[..., 0]
        stray = (ids >= len(self.classes)) & (ids != IGNORE)
        if stray.any():
            raise AdventrtError(
                f"{path} holds the id {ids[stray][0]}; classes.txt allows 0 to "
                f"{len(self.classes) - 1}, and {IGNORE} to ignore"
            )
        return ids.astype(np.uint8)

    def _by_colour(self, rgb: NDArray[np.uint8], path: Path) -> Mask:
        known, ids = np.array(sorted(self.colours.items())).T
        packed = _packed(rgb)
        places = np.searchsorted(known[:-1], packed)
        if (stray := known[places] != packed).any():
            colour = " ".join(map(str, rgb[stray][0]))
            raise AdventrtError(
                f"{path} holds the colour {colour}, which classes.txt lacks; give it to a class, "
                f"or add the line `ignore {colour}`"
            )
        return np.asarray(ids.astype(np.uint8)[places])


@dataclass(frozen=True)
class CodedMasks:
    """A public set's own numbers. Those that `ids` lacks are ignored."""

    ids: dict[int, int]
    in_red: bool = False

    def __call__(self, path: Path) -> Mask:
        with open_image(path) as image:
            # Pillow would cut 16-bit colour to its high byte, and OpenCV turn a palette to colours.
            coloured = self.in_red and image.mode in ("RGB", "RGBA")
            codes = np.asarray(image)
            if coloured:
                bgr = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
                codes = np.asarray(bgr)[..., 2]
        if codes.ndim != 2:
            raise AdventrtError(
                f"{path} holds colours, not ids; use the data set's original labels"
            )
        table = np.full(256, IGNORE, np.uint8)
        table[list(self.ids)] = list(self.ids.values())
        return np.asarray(cv2.LUT(np.minimum(codes, 255).astype(np.uint8), table), np.uint8)
