"""The banner that the overlay carries while the shift alarm stands."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from ..compute.lettering import lettering
from ..monitor.alarm import MEANINGS
from .encoding import Encoded

_RED_Y, _RED_U, _RED_V, _WHITE_Y = 74, 111, 202, 235  # limited-range BT.709
_SMALLEST_TEXT, _WIDTH_IN_LETTERS = 11, 56


@lru_cache(maxsize=32)
def _strip(cause: str, width: int) -> NDArray[np.uint8]:
    """The banner's luma. Its height is even, so that it covers whole rows of chroma."""
    size = max(width // _WIDTH_IN_LETTERS, _SMALLEST_TEXT)
    letters = lettering(f"ALARM {cause}: {MEANINGS[cause]}", size)[:, : width - size]
    strip = np.full((len(letters) // 2 * 2 + 4, width), _RED_Y, np.uint8)
    ink = _RED_Y + (_WHITE_Y - _RED_Y) / 255 * letters
    strip[2 : 2 + len(letters), size // 2 :][:, : letters.shape[1]] = ink
    return strip


def draw_banner(planes: NDArray[np.uint8], cause: str) -> None:
    """Across the top of YUV 4:2:0 `planes`, in place."""
    height, width = len(planes) * 2 // 3, planes.shape[1]
    strip = _strip(cause, width)[:height]
    planes[: len(strip)] = strip
    u, v = planes[height:].reshape(2, height // 2, width // 2)[:, : len(strip) // 2]
    u[:], v[:] = _RED_U, _RED_V


class Banner:
    """It draws on the overlay, so it comes after `EventLog` and before the sinks that show it."""

    def write(self, encoded: Encoded) -> None:
        cause, overlay = encoded.line.get("alarm"), encoded.result.overlay
        if cause and overlay is not None:
            draw_banner(overlay, cause)

    def close(self) -> None:
        """It holds nothing."""
