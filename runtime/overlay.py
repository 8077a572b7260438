"""The overlay's layout: two panels side by side, above a legend."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from ..cpp_ops.arguments import INVALID_LABEL
from ..cpp_ops.plans import Shape
from .bundle import Bundle
from .frames import Frame

_WIDEST_PANEL, _NARROWEST_PANEL, _TALLEST_PANEL = 1280, 320, 1920
_LEGEND_ROWS = 6
_PAPER, _INK = (24, 24, 24), (235, 235, 235)
_RGB_TO_YUV = np.array(  # limited-range BT.709, as the kernel writes; the last column is the offset
    [[0.1826, 0.6142, 0.0620, 16], [-0.1006, -0.3386, 0.4392, 128], [0.4392, -0.3989, -0.0403, 128]]
)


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

    @classmethod
    def of(cls, bundle: Bundle, frame: Frame) -> "OverlayLayout":
        """A large frame is shrunk by a whole factor, so that both panels fit on a screen."""
        height, width = frame.image.shape[0], float(frame.image.shape[1] * frame.pixel_aspect)
        scale = 1 / math.ceil(max(width / _WIDEST_PANEL, height / _TALLEST_PANEL))
        scale = min(max(scale, _NARROWEST_PANEL / width), _TALLEST_PANEL / height)
        panel = (max(round(height * scale / 2), 1) * 2, max(round(width * scale / 2), 80) * 2)

        colours = np.zeros((512, 3), np.uint8)
        colours[: len(bundle.colours)] = bundle.colours
        colours[INVALID_LABEL] = 255
        levels = np.arange(256, dtype=np.uint8)
        colours[256:] = cv2.applyColorMap(levels, cv2.COLORMAP_INFERNO).reshape(256, 3)[:, ::-1]

        legend = _legend(bundle.interface.classes, colours, panel[1])
        canvas = np.vstack([np.zeros((panel[0], 2 * panel[1], 3), np.uint8), legend])
        y, u, v = cv2.split(cv2.transform(canvas, _RGB_TO_YUV))
        u, v = (cv2.resize(c, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA) for c in (u, v))
        planes = np.concatenate([y.ravel(), u.ravel(), v.ravel()], dtype=np.uint8)
        return cls(panel, colours, planes.reshape(-1, 2 * panel[1]))


def _legend(classes: tuple[str, ...], colours: NDArray[np.uint8], width: int) -> NDArray[np.uint8]:
    """Class swatches under the left panel, and the entropy scale under the right."""
    em = max(width // 64, 10)
    font = ImageFont.load_default(em)
    image = Image.new("RGB", (2 * width, 2 * em * _LEGEND_ROWS), _PAPER)
    draw = ImageDraw.Draw(image)

    def write(x: float, row: int, text: str, anchor: str = "lm") -> None:
        draw.text((x, (2 * row + 1) * em), text, _INK, font, anchor)

    x, row = em / 2, 0
    for label, name in enumerate(classes):
        length = 2 * em + draw.textlength(name, font)
        if row == _LEGEND_ROWS - 1 and x + length > width - 5 * em:
            write(x, row, f"+{len(classes) - label} more")
            break
        if x + length > width and x > em:
            x, row = em / 2, row + 1
        top = (2 * row + 0.5) * em
        draw.rectangle((x, top, x + em, top + em), tuple(colours[label].tolist()), _INK)
        write(x + 1.3 * em, row, name)
        x += length

    left, right = width + 6 * em, 2 * width - 2 * em
    write(left - em / 2, 0, "entropy  0", "rm")
    write(right + em / 2, 0, "1")
    image.paste(Image.fromarray(colours[None, 256:]).resize((right - left, em)), (left, em // 2))
    return np.asarray(image)[: 2 * em * (row + 1)]
