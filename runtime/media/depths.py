"""Deep and floating-point pictures as the 8-bit ones that models take, on one scale a source."""

import threading
from collections.abc import Callable, Generator
from contextlib import closing
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..console import log
from ..errors import AdventrtError

_UNIT_OVERSHOOT = 1.5  # by which sharpening may take a picture of 0 to 1 past its ends
_DARKEST_PEAK = 32  # below this, floats from 0 to 255 cannot be told from linear light

Survey = Callable[["Scale"], Generator[object, None, None]]
"""Reads each picture of a source with the scale that it is given, and yields after each."""


class Scale:
    """How many bits a source's pictures use, where their files do not say.

    Cameras put 10, 12 or 14 bits in 16. Taken for 16 they are near black, and taken one by one a
    dark frame would be brightened. So the first picture that leaves a doubt starts the `survey`.
    A source that cannot be read twice has none, and goes by its brightest picture so far.
    """

    def __init__(self, name: object = None, survey: Survey | None = None) -> None:
        """With no `name`, nothing is told."""
        self._name, self._survey = name, survey
        self._bits: dict[str, int] = {}  # by NumPy's type of sample
        self._lock = threading.Lock()

    def in_8_bits(
        self, levels: NDArray[Any], origin: object, stated_bits: int | None = None
    ) -> NDArray[np.uint8]:
        """Floats run from 0 to 1, or count in levels. `origin` is for messages."""
        if levels.dtype == np.uint8:
            return levels
        low, high = levels.min().item(), levels.max().item()
        is_float = levels.dtype.kind == "f"
        if not (low >= -0.05 and high < 2**32):
            raise _unknown_range(origin, low, high)
        if is_float:
            bits = self._shared(levels.dtype, _bits_for(high) if high >= _DARKEST_PEAK else 0)
        elif stated_bits and high < 2**stated_bits - 1:  # else it may be this picture's own peak
            bits = stated_bits
        else:
            bits = self._shared(levels.dtype, _bits_used(levels, stated_bits))
        if bits:
            whole = np.rint(levels).astype(np.uint64) if is_float else levels
            return np.asarray(whole >> (bits - 8), np.uint8)
        if high > _UNIT_OVERSHOOT:
            raise _unknown_range(origin, low, high)
        return np.asarray(levels.clip(0, 1) * np.float32(255) + 0.5, np.uint8)

    def _shared(self, sample: np.dtype[Any], needed: int) -> int:
        """The source's bits, given what one picture needs. 0 for floats that run to 1."""
        with self._lock:
            before = self._bits.get(sample.name)
            if before is None and self._survey and needed < 8 * sample.itemsize:
                log.info(f"{self._name} does not state its white; reading it through to find that")
                needed = max(needed, _surveyed(self._survey, sample))
            bits = self._bits[sample.name] = max(before or 0, needed)
        if self._name and bits != before and bits not in (0, 16):
            log.warning(f"{self._name} has no level above {2**bits - 1}; reading it as {bits}-bit")
        return bits


def _surveyed(survey: Survey, sample: np.dtype[Any]) -> int:
    so_far = Scale()
    with closing(survey(so_far)) as pictures:
        for _ in pictures:
            if so_far._shared(sample, 0) == 8 * sample.itemsize:
                break
    return so_far._shared(sample, 0)


def _unknown_range(origin: object, low: float, high: float) -> AdventrtError:
    return AdventrtError(
        f"{origin} has values from {low:g} to {high:g}, so its black and white are not known; "
        "save it in 8 or 16 bits"
    )


def _bits_for(high: float) -> int:
    bits = round(high).bit_length()
    return max(bits + bits % 2, 8)


def _bits_used(levels: NDArray[Any], stated_bits: int | None) -> int:
    high = int(levels.max())
    if stated_bits and high.bit_length() == stated_bits:
        return stated_bits
    bits = _bits_for(high)
    if 8 < bits < 16 and (is_widened(levels, 8) or _is_in_the_high_bits(levels, high)):
        return 16
    return bits


def _is_in_the_high_bits(levels: NDArray[Any], high: int) -> bool:
    """Other cameras shift their 10 to 14 bits up, which leaves the low ones at zero."""
    used = int(np.bitwise_or.reduce(levels, axis=None))
    step = used & -used
    return step >= 4 and high // step > 255 and is_widened(levels, 14)


def is_widened(levels: NDArray[Any], bits: int) -> bool:
    """Whether so many bits were spread over 16, which leaves gaps between the levels.

    A nearly blank picture has gaps in any case, and so does not count.
    """
    gaps = np.diff(np.unique(levels[::4, ::4]))
    return len(gaps) > 8 and int(gaps.min()) >= 2 ** (16 - bits)
