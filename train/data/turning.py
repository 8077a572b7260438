"""Photos that an EXIF tag turns. Their labels may have been drawn before or after the turn."""

from pathlib import Path

import numpy as np

from ...cpp_ops.plans import Shape
from ...runtime.errors import AdventrtError
from ...runtime.frames import is_same_view
from ...runtime.media.images import exif_orientation, image_shape
from .labelled import Boxes, Mask

UPRIGHT, STORED = "upright", "stored"
"""The words that say which picture the labels were drawn on."""
NO_TURN = 1
_SIDEWAYS, _MIRRORED, _UPSIDE_DOWN = (5, 6, 7, 8), (2, 3, 6, 7), (3, 4, 7, 8)  # done in this order


def turn_for(image: Path, labels: Shape | None, drawn_on: str | None) -> int:
    """The EXIF orientation that makes labels of this shape fit the upright photo."""
    orientation = exif_orientation(image)
    if orientation == NO_TURN:
        return NO_TURN
    if orientation in _SIDEWAYS and labels and not is_same_view(labels, labels[::-1]):
        return orientation if is_same_view(labels[::-1], image_shape(image)) else NO_TURN
    if drawn_on is None:
        raise AdventrtError(
            f"{image} is turned by its EXIF tag, and its mask has no such tag, so they may not "
            f"match; add @{UPRIGHT} to the set's name if its masks fit the photos as a viewer "
            f"shows them, or @{STORED} if they fit the pixels as stored"
        )
    return orientation if drawn_on == STORED else NO_TURN


def shape_before(turn: int, upright: Shape) -> Shape:
    return upright[::-1] if turn in _SIDEWAYS else upright


def turned_mask(mask: Mask, turn: int) -> Mask:
    if turn in _SIDEWAYS:
        mask = mask.T
    if turn in _MIRRORED:
        mask = mask[:, ::-1]
    if turn in _UPSIDE_DOWN:
        mask = mask[::-1]
    return np.ascontiguousarray(mask)


def turned_boxes(boxes: Boxes, turn: int, upright: Shape) -> Boxes:
    boxes = boxes[:, [1, 0, 3, 2, 4, 5]] if turn in _SIDEWAYS else boxes.copy()
    if turn in _MIRRORED:
        boxes[:, [0, 2]] = upright[1] - boxes[:, [2, 0]]
    if turn in _UPSIDE_DOWN:
        boxes[:, [1, 3]] = upright[0] - boxes[:, [3, 1]]
    return boxes
