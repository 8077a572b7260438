"""HDR pictures as the ordinary ones that models are trained on."""

from functools import cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ..frames import Rgb

PQ, HLG = 16, 18  # FFmpeg's numbers for the two transfer curves
_WHITE_NITS, _HLG_PEAK_NITS = 203, 1000  # ITU-R BT.2408's reference levels
_KNEE, _HEADROOM = 0.3, 50  # in units of that white
_BT2020_TO_709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
)


@cache
def _tables(transfer: int) -> tuple[NDArray[np.float32], NDArray[np.uint8]]:
    """From 16-bit codes to linear light over `_HEADROOM`, and from its root to 8-bit levels."""
    ramp = np.linspace(0, 1, 65536)
    if transfer == PQ:
        root = ramp ** (1 / 78.84375)
        nits = 1e4 * ((root - 0.8359375).clip(0) / (18.8515625 - 18.6875 * root)) ** (16384 / 2610)
    else:
        bright = (np.exp((ramp - 0.55991073) / 0.17883277) + 0.28466892) / 12
        nits = _HLG_PEAK_NITS * np.where(ramp <= 0.5, ramp**2 / 3, bright) ** 1.2
    linear = nits / _WHITE_NITS / _HEADROOM
    light = ramp**2 * _HEADROOM
    rolled = 1 - (1 - _KNEE) ** 2 / (light + 1 - 2 * _KNEE)
    levels = np.where(light < _KNEE, light, rolled) ** (1 / 2.4)
    return linear.astype(np.float32), np.round(255 * levels).astype(np.uint8)


def tone_mapped(codes: NDArray[Any], transfer: int) -> Rgb:
    """From 16-bit BT.2020 RGB. Shadows and mid-tones keep their light, and highlights roll off."""
    to_linear, to_levels = _tables(transfer)
    light = cv2.transform(to_linear[codes], _BT2020_TO_709).clip(0, 1)
    return to_levels[np.asarray(65535 * np.sqrt(light), np.uint16)]
