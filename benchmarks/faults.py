"""Faults of a camera's view, and a shadow, which is none. A seed fixes their strength and place."""

from collections.abc import Callable
from functools import lru_cache

import cv2
import numpy as np

MUD_COLOURS = (70, 55, 40), (35, 32, 30), (105, 85, 60), (60, 60, 60)


def _blend(rgb: np.ndarray, colour: tuple[float, ...], cover: np.ndarray) -> np.ndarray:
    flat = cv2.add(np.zeros_like(rgb), (*colour, 0))
    return cv2.blendLinear(flat, rgb, cover, 1 - cover)


@lru_cache(maxsize=4)
def _blot(shape: tuple[int, int], seed: int, highest: float, lowest: float) -> np.ndarray:
    """From 0 to 1: a ragged, soft-edged oval over 7% to 20% of the picture."""
    random = np.random.default_rng(seed)
    x, y, across, down = random.uniform((0.2, highest, 0.12, 0.2), (0.8, lowest, 0.22, 0.3))
    rows, columns = np.ogrid[0 : 1 : shape[0] * 1j, 0 : 1 : shape[1] * 1j]
    ragged = cv2.resize(random.uniform(-0.15, 0.15, (8, 12)), shape[::-1])
    distance = np.hypot((columns - x) / across, (rows - y) / down) + ragged
    return (8 - 8 * distance).clip(0, 1).astype(np.float32)


def fog(rgb: np.ndarray, seed: int = 0) -> np.ndarray:
    """Thickest at the horizon and above, where the scene is farthest."""
    density, level = np.random.default_rng(seed).uniform((0.8, 170), (1.5, 220))
    nearness = np.linspace(-1.2, 1, len(rgb), dtype=np.float32).clip(0)[:, None]
    cover = 1 - (0.25 + 0.4 * nearness) ** float(density)
    return _blend(rgb, (level,) * 3, cover.repeat(rgb.shape[1], 1))


def darkness(rgb: np.ndarray, seed: int = 0) -> np.ndarray:
    return cv2.convertScaleAbs(rgb, alpha=np.random.default_rng(seed).uniform(0.08, 0.25))


def covered(rgb: np.ndarray, seed: int = 0) -> np.ndarray:
    """Something against the lens, with some light through it."""
    tint = np.random.default_rng(seed).uniform(0.6, 1.8) * np.array([0.5, 0.3, 0.2])
    glow = cv2.resize(rgb, (4, 3), interpolation=cv2.INTER_AREA) * tint
    return cv2.resize(glow.astype(np.uint8), rgb.shape[1::-1])


def blurred(rgb: np.ndarray, seed: int = 0) -> np.ndarray:
    """A Gaussian whose deviation is 1% to 2.5% of the width."""
    small = cv2.resize(rgb, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)
    deviation = np.random.default_rng(seed).uniform(0.01, 0.025) * small.shape[1]
    return cv2.resize(cv2.GaussianBlur(small, (0, 0), deviation), rgb.shape[1::-1])


def mud(rgb: np.ndarray, seed: int = 0) -> np.ndarray:
    """It lets up to 8% of the light through."""
    opacity = float(np.random.default_rng([seed, 1]).uniform(0.92, 1))
    cover = opacity * _blot(rgb.shape[:2], seed, 0.25, 0.75)
    return _blend(rgb, MUD_COLOURS[seed % len(MUD_COLOURS)], cover)


def shadow(rgb: np.ndarray, seed: int = 0) -> np.ndarray:
    """It stays put, as the vehicle's own does, and takes 40% to 65% of the light."""
    depth = float(np.random.default_rng([seed, 1]).uniform(0.4, 0.65))
    return _blend(rgb, (0, 0, 0), depth * _blot(rgb.shape[:2], seed, 0.55, 0.9))


Fault = Callable[[np.ndarray, int], np.ndarray]
CAUSES: dict[Fault, str | None] = {
    fog: "fog",
    darkness: "dark",
    covered: "blocked",
    blurred: "blocked",
    mud: "dirty",
    shadow: None,
}
"""What the alarm should say of each."""
