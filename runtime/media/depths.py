"""Deep and floating-point pictures as the 8-bit ones that models take."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..console import log
from ..errors import AdventrtError

_UNIT_OVERSHOOT = 1.5  # by which sharpening may take a picture of 0 to 1 past its ends
_DARKEST_PEAK = 32  # below this, floats from 0 to 255 cannot be told from linear light
_told_depths: set[int] = set()


def in_8_bits(levels: NDArray[Any], origin: object) -> NDArray[np.uint8]:
    """Floats run from 0 to 1, or count in levels. `origin` is for messages."""
    if levels.dtype == np.uint8:
        return levels
    low, high = levels.min().item(), levels.max().item()
    is_float = levels.dtype.kind == "f"
    if is_float and low >= -0.05 and high <= _UNIT_OVERSHOOT:
        return np.asarray(levels.clip(0, 1) * np.float32(255) + 0.5, np.uint8)
    if not (low >= 0 and high < 2**32) or (is_float and high < _DARKEST_PEAK):
        raise AdventrtError(
            f"{origin} has values from {low:g} to {high:g}, so its black and white are not known; "
            "save it in 8 or 16 bits"
        )
    whole = np.rint(levels).astype(np.uint64) if is_float else levels
    bits = _bits_used(whole, round(high))
    if bits != 16 and high and bits not in _told_depths:
        _told_depths.add(bits)
        log.warning(f"{origin} has no level above {high:g}; reading it and its like as {bits}-bit")
    return np.asarray(whole >> (bits - 8), np.uint8)


def _bits_used(levels: NDArray[Any], high: int) -> int:
    """Cameras put 10, 12 or 14 bits in 16 and do not say so. Taken for 16, they are near black."""
    bits = max(high.bit_length() + high.bit_length() % 2, 8)
    if 8 < bits < 16:
        sample = levels[::4, ::4]
        is_widened_from_8 = not (sample % 256).any() or not (sample % 257).any()
        return 16 if is_widened_from_8 and sample.any() else bits
    return bits
