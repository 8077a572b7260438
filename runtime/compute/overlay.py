"""The overlay's layout: two panels side by side above a legend, or one for a detector alone."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from ...cpp_ops.arguments import INVALID_LABEL
from ...cpp_ops.plans import Shape
from ..bundle import DETECT, Bundle, Interface
from ..classes import Colour
from ..frames import Box, Frame, Rgb
from .lettering import class_lettering, lettering

_WIDEST_PANEL, _NARROWEST_PANEL, _TALLEST_PANEL = 1280, 320, 1920
_LEGEND_ROWS = 6
_TAG_SIZE = 11
_PAPER, _INK = (24, 24, 24), (235, 235, 235)
_RGB_TO_YUV = np.array(  # limited-range BT.709, as the kernel writes; the last column is the offset
    [[0.1826, 0.6142, 0.0620, 16], [-0.1006, -0.3386, 0.4392, 128], [0.4392, -0.3989, -0.0403, 128]]
)


def _to_planes(rgb: Rgb) -> NDArray[np.uint8]:
    y, u, v = cv2.split(cv2.transform(rgb, _RGB_TO_YUV))
    u, v = (cv2.resize(c, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA) for c in (u, v))
    planes = np.concatenate([y.ravel(), u.ravel(), v.ravel()], dtype=np.uint8)
    return planes.reshape(-1, rgb.shape[1])


@dataclass(frozen=True, eq=False)
class OverlayLayout:
    panel: Shape
    colours: NDArray[np.uint8]
    """512x3 RGB: by label, then by entropy level."""
    background: NDArray[np.uint8]
    """The canvas with its legend, as YUV 4:2:0 planes."""

    @property
    def height(self) -> int:
        return len(self.background) * 2 // 3

    @property
    def width(self) -> int:
        return int(self.background.shape[1])

    @classmethod
    def of(cls, bundle: Bundle, frame: Frame) -> "OverlayLayout":
        """A large frame is shrunk by a whole factor, so that both panels fit on a screen."""
        height, width = frame.image.shape[0], float(frame.image.shape[1] * frame.pixel_aspect)
        scale = 1 / math.ceil(max(width / _WIDEST_PANEL, height / _TALLEST_PANEL))
        scale = min(max(scale, _NARROWEST_PANEL / width), _TALLEST_PANEL / height)
        panel = (max(round(height * scale / 2), 1) * 2, max(round(width * scale / 2), 80) * 2)
        return cls._for_panel(panel, bundle.interface, bundle.colours)

    @classmethod
    @lru_cache(maxsize=16)
    def _for_panel(
        cls, panel: Shape, interface: Interface, palette: tuple[Colour, ...]
    ) -> "OverlayLayout":
        """Sources of one size share a layout, and so their lanes on a GPU."""
        colours = np.zeros((512, 3), np.uint8)
        colours[: len(palette)] = palette
        colours[INVALID_LABEL] = 255
        levels = np.arange(256, dtype=np.uint8)
        colours[256:] = cv2.applyColorMap(levels, cv2.COLORMAP_INFERNO).reshape(256, 3)[:, ::-1]

        canvas = np.zeros((*panel, 3), np.uint8)
        if interface.task != DETECT:
            legend = _legend(interface.classes, colours, panel[1])
            canvas = np.vstack([np.hstack([canvas, canvas]), legend])
        return cls(panel, colours, _to_planes(canvas))

    def plain(self, frame: Frame) -> NDArray[np.uint8]:
        """The one panel of a detector alone."""
        return _to_planes(frame.resized(self.panel, threads=1))

    def _first_panel(self, canvas: NDArray[np.uint8]) -> list[NDArray[np.uint8]]:
        """Views of its three planes."""
        height, width = self.panel
        chroma = canvas[self.height :].reshape(2, self.height // 2, -1)
        return [canvas[:height, :width], *chroma[:, : height // 2, : width // 2]]

    def blank_out(self, canvas: NDArray[np.uint8], unknown: NDArray[np.bool_]) -> None:
        """Paint the first panel white where the frame's pixels are unknown."""
        for plane, white in zip(self._first_panel(canvas), (235, 128, 128), strict=True):
            small = cv2.resize(
                unknown.view(np.uint8), plane.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT
            )
            np.copyto(plane, white, where=small.view(bool))

    def draw_boxes(
        self,
        canvas: NDArray[np.uint8],
        boxes: Sequence[Box],
        colours: Sequence[Colour],
        shape: Shape,
    ) -> None:
        """Onto the first panel, each under its class, score and entropy. `shape` is the frame's."""
        (luma, *chroma), width = self._first_panel(canvas), self.panel[1]
        scale = np.divide(self.panel, shape)[[1, 0, 1, 0]]
        for box in reversed(boxes):
            y, u, v = (_RGB_TO_YUV @ (*colours[box.label], 1)).tolist()
            left, top, right, bottom = (2 * np.round(scale / 2 * box.xyxy)).astype(int).tolist()
            tag = _tag(box)[: self.panel[0], :width]
            x, above = max(min(left, width - tag.shape[1]), 0), max(top - len(tag), 0)
            edges = np.array(
                [left, top, right, bottom, x, above, x + tag.shape[1], above + len(tag)]
            )
            for plane, level, step in ((luma, y, 1), (chroma[0], u, 2), (chroma[1], v, 2)):
                corners = (edges // step).reshape(4, 2).tolist()
                cv2.rectangle(plane, corners[0], corners[1], (level,), 2 // step)
                cv2.rectangle(plane, corners[2], corners[3], (level,), cv2.FILLED)
            paper, ink = luma[above:, x:][: len(tag), : tag.shape[1]], 16 if y > 128 else 235
            paper[:] = y + (ink - y) / 255 * tag


def _tag(box: Box) -> NDArray[np.uint8]:
    figures = (lettering(x, _TAG_SIZE) for x in (f"{box.score:.2f}", f"H{box.entropy:.2f}"))
    words = class_lettering(box.name, box.label, _TAG_SIZE), *figures
    return np.hstack([np.pad(word, ((0, 0), (2, 1))) for word in words])


def _legend(classes: tuple[str, ...], colours: NDArray[np.uint8], width: int) -> NDArray[np.uint8]:
    """Class swatches under the left panel, and the entropy scale under the right."""
    em = max(width // 64, 10)
    image = Image.new("RGB", (2 * width, 2 * em * _LEGEND_ROWS), _PAPER)
    draw = ImageDraw.Draw(image)

    def write(x: float, row: int, letters: NDArray[np.uint8]) -> None:
        corner = round(x), (2 * row + 1) * em - len(letters) // 2
        image.paste(_INK, corner, Image.fromarray(letters))

    x, row = em / 2, 0
    for label, name in enumerate(classes):
        letters = class_lettering(name, label, em)
        length = 2 * em + letters.shape[1]
        if row == _LEGEND_ROWS - 1 and x + length > width - 6 * em:
            write(x, row, lettering(f"+{len(classes) - label} more", em))
            break
        if x + length > width and x > em:
            x, row = em / 2, row + 1
        top = (2 * row + 0.5) * em
        draw.rectangle((x, top, x + em, top + em), tuple(colours[label].tolist()), _INK)
        write(x + 1.3 * em, row, letters)
        x += length

    left, right, low_end = width + 7 * em, 2 * width - 2 * em, lettering("entropy 0", em)
    write(left - em / 2 - low_end.shape[1], 0, low_end)
    write(right + em / 2, 0, lettering("1", em))
    image.paste(Image.fromarray(colours[None, 256:]).resize((right - left, em)), (left, em // 2))
    return np.asarray(image)[: 2 * em * (row + 1)]
