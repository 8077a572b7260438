"""Generated street scenes with exact labels, clear or in fog, for the demo and the tests."""

from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from numpy.random import default_rng
from PIL import Image

from ...runtime.frames import Rgb, Size
from .labelled import Mask

CLASSES = ("road", "sidewalk", "building", "pole", "vegetation", "sky", "person", "car")
ROAD, SIDEWALK, BUILDING, POLE, VEGETATION, SKY, PERSON, CAR = range(len(CLASSES))
THINGS = (PERSON, CAR)
_CAMERA_HEIGHT_M = 1.5
_STREET_LENGTH_M = 120.0
_FAR_M = 200.0

Point = tuple[float, float, float]
"""Metres to the right of, above and ahead of the camera's foot."""


class _Painter:
    """Paints polygons, far to near, into a picture, its labels and its depth."""

    def __init__(self, size: Size, horizon: float, sky: np.ndarray) -> None:
        self.size, self.horizon = size, horizon * size.height
        rows = np.arange(size.height, dtype=np.float32)[:, None].repeat(size.width, 1)
        self.rgb = np.clip(sky + 70 * rows[..., None] / self.horizon, 0, 255).astype(np.uint8)
        self.labels = np.full(size.shape, SKY, np.uint8)
        self.owners, self.painting = np.zeros(size.shape, np.uint8), 0
        """The number of the thing that each pixel shows, and of the one being painted."""
        self.focal = 0.6 * size.width
        below = np.maximum(rows - self.horizon, 1e-3)
        self.depth = np.minimum(self.focal * _CAMERA_HEIGHT_M / below, _FAR_M).astype(np.float32)

    def polygon(self, corners: list[Point], colour: np.ndarray, label: int) -> None:
        x, y, z = np.array(corners).T
        u = self.size.width / 2 + self.focal * x / z
        v = self.horizon + self.focal * (_CAMERA_HEIGHT_M - y) / z
        points = np.column_stack([u, v]).round().astype(np.int32)
        cv2.fillConvexPoly(self.rgb, points, colour.tolist())
        cv2.fillConvexPoly(self.labels, points, (label,))
        cv2.fillConvexPoly(self.owners, points, (self.painting,))
        if y.any():  # the ground's depth is there already
            cv2.fillConvexPoly(self.depth, points, (float(z.mean()),))

    def ground(
        self, x: tuple[float, float], z: tuple[float, float], colour: np.ndarray, label: int
    ) -> None:
        corners = [(x[0], 0.0, z[0]), (x[1], 0.0, z[0]), (x[1], 0.0, z[1]), (x[0], 0.0, z[1])]
        self.polygon(corners, colour, label)

    def upright(
        self,
        foot: Point,
        width: float,
        height: float,
        colour: np.ndarray,
        label: int,
        sides: int = 4,
    ) -> None:
        """A rectangle that faces the camera, or with more `sides` an ellipse."""
        angles = (np.arange(sides) + 0.5) * 2 * np.pi / sides
        reach = 0.5 / np.cos(np.pi / sides)
        x = foot[0] + width * reach * np.cos(angles)
        y = foot[1] + height * (0.5 + reach * np.sin(angles))
        self.polygon([(a, b, foot[2]) for a, b in zip(x, y, strict=True)], colour, label)

    def thing(self, label: int, x: float, z: float, scale: float, colour: np.ndarray) -> None:
        self.painting += 1
        dark = np.array([30, 32, 38])
        if label == BUILDING:
            self.upright((x, 0, z), 9, 10 * scale, 90 + colour * 0.4, label)
            for floor in np.arange(1.5, 10 * scale - 2, 3):
                for offset in (-3.0, 0.0, 3.0):
                    self.upright((x + offset, floor, z), 1.4, 1.6, dark * 2, label)
        elif label == VEGETATION:
            self.upright((x, 0, z), 0.4, 2.5, dark + np.array([50, 25, 0]), label)
            self.upright((x, 2, z), 4 * scale, 4 * scale, (20, 80, 20) + colour * 0.2, label, 12)
        elif label == POLE:
            self.upright((x, 0, z), 0.3, 6 * scale, 120 + colour * 0.1, label)
        elif label == PERSON:
            self.upright((x, 0, z), 0.7, 1.5, colour, label, 8)
            self.upright((x, 1.45, z), 0.35, 0.35, np.array([205, 160, 130]), label, 8)
        else:
            for offset in (-0.7, 0.7):
                self.upright((x + offset, 0, z), 0.35, 0.4, dark, label)
            self.upright((x, 0.25, z), 1.9, 0.75, colour, label)
            self.upright((x, 1, z), 1.6, 0.55, colour, label)
            self.upright((x, 1.05, z), 1.3, 0.4, dark, label)


def draw_street(
    size: Size, seed: int, *, fog: bool, travelled_m: float = 0
) -> tuple[Rgb, Mask, Mask]:
    """One street for each seed, after driving `travelled_m`: its picture, labels and things."""
    rng = default_rng(seed)
    sky = np.array([100, 150, 215]) + rng.normal(0, 15, 3)
    painter = _Painter(size, rng.uniform(0.42, 0.55), sky)
    kerb, centre = rng.uniform(3.5, 5.5), rng.uniform(-1.5, 1.5)
    for half_width, shade, label in (
        (300.0, (70, 115, 55), VEGETATION),
        (kerb + 2.5, (165, 155, 145), SIDEWALK),
        (kerb, (80, 80, 85), ROAD),
    ):
        colour = np.array(shade) + rng.normal(0, 10)
        painter.ground((centre - half_width, centre + half_width), (1, 1000), colour, label)
    for z in 1 + (np.arange(0, 96, 8) - travelled_m) % 96:
        painter.ground((centre - 0.08, centre + 0.08), (z, z + 3), np.full(3, 225), ROAD)

    things = []
    for label, count, offset in (
        (BUILDING, 14, kerb + 9),
        (VEGETATION, 10, kerb + 3.5),
        (POLE, 10, kerb + 0.4),
        (PERSON, 12, kerb + 1.4),
        (CAR, 9, kerb - 1.4),
    ):
        for _ in range(count):
            x = centre + rng.choice((-1, 1)) * offset + rng.normal(0, 0.3)
            z = 3 + (rng.uniform(0, _STREET_LENGTH_M) - travelled_m) % _STREET_LENGTH_M
            things.append((label, x, z, rng.uniform(0.7, 1.4), rng.uniform(20, 235, 3)))
    for thing in sorted(things, key=lambda thing: -thing[2]):
        painter.thing(*thing)

    rgb = cv2.GaussianBlur(painter.rgb, (0, 0), 0.6).astype(np.float64)
    if fog:
        clarity = np.exp(-(painter.depth + 6) / rng.uniform(30, 50))[..., None]
        rgb = rgb * clarity + rng.uniform(180, 215) * (1 - clarity)
    rgb += rng.normal(0, 3, rgb.shape)
    return np.clip(rgb, 0, 255).astype(np.uint8), painter.labels, painter.owners


def _yolo_lines(labels: Mask, owners: Mask) -> Iterator[str]:
    """The visible extent of each person and car that is more than a speck."""
    for owner in np.unique(owners[np.isin(labels, THINGS)]):
        shown = owners == owner
        x, y, width, height = cv2.boundingRect(shown.view(np.uint8))
        if width * height >= 40:
            box = np.divide((x + width / 2, y + height / 2, width, height), labels.shape[::-1] * 2)
            yield f"{THINGS.index(labels[shown][0])} {' '.join(f'{v:.6f}' for v in box)}\n"


def write_streets(
    folder: Path, count: int, size: Size, *, fog: bool, seed: int, boxes: bool = False
) -> None:
    """Write a labelled folder of `count` different streets."""
    for part in ("images", "labels"):
        (folder / part).mkdir(parents=True)
    classes = [CLASSES[label] for label in THINGS] if boxes else CLASSES
    (folder / "classes.txt").write_text("\n".join(classes) + "\n")
    for index in range(count):
        rgb, labels, owners = draw_street(size, seed << 20 | index, fog=fog)
        Image.fromarray(rgb).save(folder / "images" / f"{index:04d}.jpg", quality=95)
        if boxes:
            (folder / "labels" / f"{index:04d}.txt").write_text(
                "".join(_yolo_lines(labels, owners))
            )
        else:
            Image.fromarray(labels).save(folder / "labels" / f"{index:04d}.png")


def drive(size: Size, frames: int, *, fog: bool = True) -> Iterator[Rgb]:
    """The frames of a drive down a street that no written folder holds."""
    for index in range(frames):
        yield draw_street(size, 1 << 40, fog=fog, travelled_m=0.4 * index)[0]
