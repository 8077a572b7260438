"""Random views and random looks. All chance comes from the generator that is passed in."""

import math
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from numpy.random import Generator
from numpy.typing import NDArray

from ...runtime.frames import Rgb, Size
from .labelled import IGNORE, Boxes, Mask

STRENGTH = {"none": 0.0, "light": 0.5, "hard": 1.0}
_LEAST_VISIBLE, _SPECK_AREA = 0.4, 16
_LUMA = np.array([0.299, 0.587, 0.114])


def _to_unit(size: Size) -> NDArray[np.float64]:
    """From pixels to coordinates whose -1 and 1 are the picture's edges."""
    width, height = size
    return np.array([[2 / width, 0, 1 / width - 1], [0, 2 / height, 1 / height - 1], [0, 0, 1]])


@dataclass(frozen=True)
class View:
    """An affine map from a frame's pixels to a crop's."""

    matrix: NDArray[np.float64]
    crop: Size

    def of_image(self, rgb: Rgb) -> Rgb:
        return np.asarray(
            cv2.warpAffine(rgb, self.matrix, self.crop, borderValue=(124, 116, 104)), np.uint8
        )

    def of_mask(self, mask: Mask) -> Mask:
        return np.asarray(
            cv2.warpAffine(
                mask, self.matrix, self.crop, flags=cv2.INTER_NEAREST, borderValue=(IGNORE,)
            ),
            np.uint8,
        )

    def of_logits(self, logits: NDArray[Any], frame: Size) -> NDArray[np.float32]:
        """From CxHxW over the whole frame, at any resolution, to the crop at stride 4."""
        inverse = np.linalg.inv(_to_unit(self.crop) @ np.vstack([self.matrix, (0, 0, 1)]))
        theta = torch.tensor((_to_unit(frame) @ inverse)[None, :2], dtype=torch.float32)
        grid = F.affine_grid(theta, [1, 1, *(side // 4 for side in self.crop.shape)], False)
        whole = torch.tensor(logits[None], dtype=torch.float32)
        return F.grid_sample(whole, grid, padding_mode="border", align_corners=False)[0].numpy()

    def of_boxes(self, boxes: Boxes) -> Boxes:
        """A box that is mostly cut off, or only a speck, becomes a region to ignore."""
        linear, shift = self.matrix[:, :2], self.matrix[:, 2]
        # The matrix moves pixels' centres, and corners lie half a pixel from those.
        centres = ((boxes[:, :2] + boxes[:, 2:4]) / 2 - 0.5) @ linear.T + shift + 0.5
        sides = (boxes[:, 2:4] - boxes[:, :2]) * np.abs(linear.diagonal())
        low, high = (np.clip(centres + sign * sides / 2, 0, self.crop) for sign in (-1, 1))
        area = (high - low).prod(1)
        ignored = (boxes[:, 5] > 0) | (
            area < np.maximum(sides.prod(1) * _LEAST_VISIBLE, _SPECK_AREA)
        )
        return np.asarray(np.column_stack([low, high, boxes[:, 4], ignored])[area > 0], np.float32)


def random_view(
    frame: Size,
    crop: Size,
    strength: float,
    rng: Generator,
    focus: tuple[float, float] | None = None,
) -> View:
    """Scale, stretch, tilt, mirror and crop. The crop contains the (x, y) of `focus`."""
    scale = math.exp(strength * rng.uniform(-0.5, 0.5))
    stretch = math.exp(strength * rng.uniform(-0.25, 0.15))
    tilt = strength * rng.normal(0, 0.04)
    mirror = -1 if strength and rng.random() < 0.5 else 1
    zoom = np.array([scale * stretch, scale])
    extent, half = np.array(frame) - 1.0, (np.array(crop) - 1) / 2
    margin = np.minimum(half / zoom, extent / 2)
    # Drawing past the margin and clipping shows the frame's edges about as often as its middle.
    centre = rng.uniform(margin / 2, extent - margin / 2)
    if focus is not None:
        centre = focus + rng.uniform(-0.8, 0.8, 2) * margin
    centre = np.clip(centre, margin, extent - margin)
    rotation = np.array([[math.cos(tilt), -math.sin(tilt)], [math.sin(tilt), math.cos(tilt)]])
    linear = rotation * zoom * (mirror, 1)
    return View(np.column_stack([linear, np.round(half - linear @ centre)]), crop)


def _smooth_field(shape: tuple[int, ...], cells: int, rng: Generator) -> NDArray[np.float32]:
    coarse = rng.standard_normal((cells, cells), np.float32)
    return np.asarray(cv2.resize(coarse, shape[1::-1], interpolation=cv2.INTER_CUBIC), np.float32)


def _colour_matrix(strength: float, rng: Generator) -> NDArray[np.float64]:
    """Saturation, hue, white balance and exposure as one 3x3 matrix."""
    saturation = math.exp(strength * rng.uniform(-0.7, 0.9))
    hue, _ = cv2.Rodrigues(np.full(3, strength * rng.normal(0, 0.2)))
    gains = np.exp(strength * (rng.normal(0, 0.06, 3) + rng.uniform(-0.35, 0.35)))
    return np.asarray(gains[:, None] * hue @ (saturation * np.eye(3) + (1 - saturation) * _LUMA))


def random_look(rgb: Rgb, mask: Mask | None, strength: float, rng: Generator) -> Rgb:
    """Change the light and the camera. With a mask, classes are also tinted apart."""

    def chance(probability: float) -> bool:
        return bool(rng.random() < probability * strength)

    if not strength or rng.random() < 0.15:
        return rgb
    x: NDArray[Any] = rgb.astype(np.float32)
    if mask is not None and chance(0.4):  # other skies, soils and road surfaces
        gains = np.exp(rng.normal(0, 0.15, (1, 256, 3)) + rng.normal(-0.08, 0.15, (1, 256, 1)))
        by_pixel = cv2.LUT(cv2.merge([mask] * 3), gains.astype(np.float32))
        x = cv2.multiply(x, cv2.blur(by_pixel, (7, 7)))
    if chance(0.3):  # shadows
        shade = np.clip(_smooth_field(x.shape, int(rng.integers(3, 12)), rng) * 6 - 2, 0, 1)
        x = cv2.multiply(x, cv2.merge([1 - shade * float(rng.uniform(0.2, 0.6))] * 3))
    x = cv2.transform(x, _colour_matrix(strength, rng))
    contrast = math.exp(strength * rng.uniform(-0.45, 0.35))
    x = cv2.addWeighted(x, contrast, x, 0, (1 - contrast) * float(rgb.mean()), dtype=cv2.CV_8U)
    gamma = math.exp(strength * rng.uniform(-0.45, 0.45))
    x = cv2.LUT(x, np.round(255 * np.linspace(0, 1, 256) ** gamma).astype(np.uint8))
    if chance(0.4):  # a soft lens, or a camera that sharpens
        amount = float(rng.uniform(-1.2, 1))
        x = cv2.addWeighted(x, 1 - amount, cv2.GaussianBlur(x, (0, 0), 1.2), amount, 0)
    if chance(0.25):
        noise = rng.standard_normal(x.shape, np.float32) * float(rng.uniform(1, 8))
        x = cv2.add(x, noise, dtype=cv2.CV_8U)
    if chance(0.25):
        quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(25, 80))]
        return np.asarray(cv2.imdecode(cv2.imencode(".jpg", x, quality)[1], cv2.IMREAD_COLOR))
    return np.asarray(x, np.uint8)
