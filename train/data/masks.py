"""Reading mask files as class ids."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ...cpp_ops.plans import packed_colours
from ...runtime.classes import BACKGROUND
from ...runtime.console import log
from ...runtime.errors import AdventrtError
from ...runtime.media.images import exif_orientation, open_image
from ...runtime.workers import mapped
from .class_lists import Entry
from .labelled import IGNORE, Mask
from .legends import LARGEST_ID, Legend
from .turning import NO_TURN, turn_for, turned_mask

MASK_SUFFIXES = (".png", ".tif", ".tiff", ".bmp")
_WHITE = 255


@dataclass(frozen=True)
class MaskFile:
    file: Path
    legend: Legend
    image: Path
    drawn_on: str | None

    def read(self) -> Mask:
        mask = decode_mask(self.file, self.legend)
        if exif_orientation(self.file) != NO_TURN:  # its own tag has turned it
            return mask
        return turned_mask(mask, turn_for(self.image, mask.shape[:2], self.drawn_on))


def decode_mask(path: Path, legend: Legend) -> Mask:
    """Positions in the legend's classes: by colour if it and the file have colours, else by id."""
    if any(entry.colour for entry in legend.entries):
        with open_image(path) as image:
            if image.mode in ("P", "RGB", "RGBA"):
                # Pascal VOC marks what to ignore by a palette's last entry, whatever its colour.
                void = np.asarray(image) == IGNORE if image.mode == "P" else None
                return _by_colour(np.asarray(image.convert("RGB")), void, legend, path)
    return _by_id(_read_ids(path, legend), legend, path)


def _read_ids(path: Path, legend: Legend) -> NDArray[Any]:
    with open_image(path) as image:
        ids = np.asarray(image)  # a palette image gives its indices
    if ids.ndim == 2:
        return ids.astype(np.uint8) if ids.dtype == bool else ids
    if legend.in_red:  # Pillow cuts 16-bit colour to its high byte
        return np.asarray(cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED))[..., 2]
    colour = ids[..., :3] if ids.shape[2] > 2 else ids[..., :1]
    mixed = colour[(colour != colour[..., :1]).any(axis=2)]
    if not len(mixed):
        return ids[..., 0]
    if legend.ignores_other_ids:
        raise AdventrtError(f"{path} holds colours, not ids; use the data set's original labels")
    raise AdventrtError(
        f"{path} holds colours such as {tuple(mixed[0].tolist())}; give each class's "
        "colour in classes.txt, as in `road 128 64 128`"
    )


def _by_id(ids: NDArray[Any], legend: Legend, path: Path) -> Mask:
    if ids.dtype.kind == "f" or ids.min() < 0 or int(ids.max()) > LARGEST_ID:
        raise AdventrtError(f"{path} does not hold ids; save it with 8 or 16 bits a pixel")
    positions = np.full(LARGEST_ID + 1, IGNORE, np.uint8)
    stray = np.full(LARGEST_ID + 1, not legend.ignores_other_ids, np.uint8)
    stray[IGNORE] = False
    for entry in legend.entries:
        if entry.code is not None:
            positions[entry.code], stray[entry.code] = legend.position(entry), False
    if not legend.ignores_other_ids and (strays := _looked_up(stray, ids)).any():
        code, known = ids[strays > 0][0], sorted(legend.names_by_id)
        in_a_row = known == list(range(len(known)))
        allowed = f"0 to {len(known) - 1}" if in_a_row else ", ".join(map(str, known))
        raise AdventrtError(
            f"{path} holds the id {code}; {legend.origin} allows {allowed}, and {IGNORE} to "
            f"ignore. Write each class's id in classes.txt, as in `{code} road` or `{code} ignore`"
        )
    return _looked_up(positions, ids)


def _looked_up(table: Mask, ids: NDArray[Any]) -> Mask:
    return np.asarray(cv2.LUT(ids, table[:256]) if ids.dtype == np.uint8 else table[ids], np.uint8)


def _by_colour(
    rgb: NDArray[np.uint8], void: NDArray[np.bool_] | None, legend: Legend, path: Path
) -> Mask:
    entries = [entry for entry in legend.entries if entry.colour]
    known = packed_colours(np.array([entry.colour for entry in entries], np.uint8))
    order = known.argsort()
    known, positions = (
        known[order],
        np.array([legend.position(x) for x in entries], np.uint8)[order],
    )
    packed = packed_colours(rgb)
    places = np.searchsorted(known[:-1], packed)
    mask, stray = positions[places], known[places] != packed
    if void is not None:
        mask[stray & void] = IGNORE
        stray &= ~void
    if stray.any():
        colour = " ".join(map(str, rgb[stray][0]))
        raise AdventrtError(
            f"{path} holds the colour {colour}, which {legend.origin} lacks; give it to a class, "
            f"or add the line `ignore {colour}`"
        )
    return np.asarray(mask)


def binary_legend(legend: Legend, files: Sequence[Path]) -> Legend:
    """Make sense of masks of one thing: a list may leave out the background, and 1 may be 255."""
    if len(legend.entries) == 1 and legend.classes and BACKGROUND not in legend.positions:
        (thing,) = legend.entries
        black = (0, 0, 0) if thing.colour else None
        entries = Entry(BACKGROUND, 0, black), replace(thing, code=thing.code or 1)
        legend = replace(legend, entries=entries)
    if [entry.code for entry in legend.entries] != [0, 1] or legend.entries[1].colour:
        return legend
    has_white = False
    with closing(mapped(lambda file: _read_ids(file, legend), files)) as masks:
        for ids in masks:
            if (ids == 1).any():
                return legend
            has_white = has_white or bool((ids == _WHITE).any())
    if not has_white:
        return legend
    first, second = legend.entries
    log.info(f"The masks hold {_WHITE} and never 1, so {_WHITE} is read as {second.name}")
    return replace(legend, entries=(first, replace(second, code=_WHITE)))
