"""Faults of a camera's view, added to clean frames."""

from collections.abc import Callable

import cv2
import numpy as np


def fog(rgb: np.ndarray, density: float = 1) -> np.ndarray:
    """Thickest at the horizon and above, where the scene is farthest."""
    nearness = np.linspace(-1.2, 1, len(rgb), dtype=np.float32).clip(0)[:, None, None]
    clarity = (0.25 + 0.4 * nearness) ** density
    return (rgb * clarity + 200 * (1 - clarity)).astype(np.uint8)


def darkness(rgb: np.ndarray) -> np.ndarray:
    return rgb // 4


def covered(rgb: np.ndarray) -> np.ndarray:
    """Something against the lens, with some light through it."""
    blurred = cv2.resize(cv2.resize(rgb, (4, 3), interpolation=cv2.INTER_AREA), rgb.shape[1::-1])
    return (blurred * np.float32([0.5, 0.3, 0.2])).astype(np.uint8)


def mud(rgb: np.ndarray, x: float = 0.3, y: float = 0.55) -> np.ndarray:
    """A soft blot over about a seventh of the picture."""
    rows, columns = np.ogrid[0 : 1 : rgb.shape[0] * 1j, 0 : 1 : rgb.shape[1] * 1j]
    cover = (8 - 8 * np.hypot((columns - x) / 0.2, (rows - y) / 0.28)).clip(0, 1)[..., None]
    return (rgb * (1 - cover) + np.array([70, 55, 40]) * cover).astype(np.uint8)


FAULTS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    fault.__name__: fault for fault in (fog, darkness, covered, mud)
}
