"""One frame with two models' answers, as panels side by side."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from ...runtime.classes import class_colours
from ...runtime.frames import Box, Rgb
from ..data.labelled import IGNORE, Mask

_PANEL_SIDE = 640  # its longer one
_WORSE, _BETTER = (255, 40, 40), (40, 220, 80)


def panel(rgb: Rgb) -> Rgb:
    scale = _PANEL_SIDE / max(rgb.shape[:2])
    size = [max(round(side * scale), 1) for side in rgb.shape[1::-1]]
    return np.asarray(cv2.resize(rgb, size, interpolation=cv2.INTER_AREA), np.uint8)


def _tinted(rgb: Rgb, labels: Mask, colours: Sequence[Sequence[int]]) -> Rgb:
    """A label with no colour leaves its pixel dim."""
    picture, table = panel(rgb), np.zeros((IGNORE + 1, 3), np.uint8)
    table[: len(colours)] = colours
    fitted = cv2.resize(labels, picture.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    return np.asarray(
        cv2.addWeighted(picture, 0.4, table[fitted.astype(np.intp)], 0.6, 0), np.uint8
    )


def with_labels(rgb: Rgb, labels: Mask, classes: Sequence[str]) -> Rgb:
    return _tinted(rgb, labels, class_colours(classes))


def with_changes(rgb: Rgb, red: NDArray[np.bool_], green: NDArray[np.bool_] | None = None) -> Rgb:
    marks = np.where(red, 0, IGNORE if green is None else np.where(green, 1, IGNORE))
    return _tinted(rgb, marks.astype(np.uint8), (_WORSE, _BETTER))


def with_boxes(rgb: Rgb, boxes: Sequence[Box], classes: Sequence[str]) -> Rgb:
    picture, colours = panel(rgb), class_colours(classes)
    for box in boxes:
        left, top, right, bottom = (round(x * len(picture) / len(rgb)) for x in box.xyxy)
        cv2.rectangle(picture, (left, top), (right, bottom), colours[box.label], 2)
        _write(picture, box.name, (left, max(top - 4, 10)), 0.4)
    return picture


def _write(picture: Rgb, text: str, place: tuple[int, int], scale: float) -> None:
    """White on black. `place` is the left end of the text's baseline."""
    font, (left, base) = cv2.FONT_HERSHEY_SIMPLEX, place
    (width, height), below = cv2.getTextSize(text, font, scale, 1)
    cv2.rectangle(picture, (left, base - height), (left + width, base + below), (0, 0, 0), -1)
    cv2.putText(picture, text, place, font, scale, (255, 255, 255), 1, cv2.LINE_AA)


def sheet(panels: dict[str, Rgb]) -> bytes:
    """A JPEG of four panels, by title."""
    for title, picture in panels.items():
        _write(picture, title, (8, 22), 0.6)
    first, second, third, fourth = panels.values()
    whole = np.vstack([np.hstack([first, second]), np.hstack([third, fourth])])
    return cv2.imencode(".jpg", cv2.cvtColor(whole, cv2.COLOR_RGB2BGR))[1].tobytes()
