"""How far a segmenter's confidence can be trusted, from a sample of labelled pixels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..cpp_ops import entropy_map
from ..cpp_ops.plans import neighbours
from ..runtime.frames import Logits, to_levels
from .data.labelled import IGNORE, Mask
from .metrics import auroc

COVERAGES = (0.5, 0.7, 0.8, 0.9, 0.95, 1.0)
_MOST_LOGITS = 6_000_000  # in the whole sample
_CONFIDENCE_BINS = 15
_ROW = 1024  # pixels, so that a sample is a picture for `entropy_map`


class PixelSample:
    """The same number of pixels from each of `frames`, with their upsampled logits."""

    def __init__(self, frames: int, align_corners: bool) -> None:
        self._frames, self._corners = frames, align_corners
        self._rng = np.random.default_rng(0)
        self._logits: list[Logits] = []
        self._truth: list[Mask] = []

    def add(self, truth: Mask, logits: Logits) -> None:
        count = min(max(_MOST_LOGITS // len(logits) // self._frames, 16), truth.size)
        y, x = np.divmod(self._rng.integers(truth.size, size=count), truth.shape[1])
        y, x = y[known := truth[y, x] != IGNORE], x[known]
        (top, bottom, down), (left, right, across) = (
            [table[places] for table in neighbours(inputs, outputs, self._corners)]
            for places, inputs, outputs in zip((y, x), logits.shape[1:], truth.shape, strict=True)
        )
        upper, lower = (
            logits[:, r, left] * (1 - across) + logits[:, r, right] * across for r in (top, bottom)
        )
        mixed = (upper * (1 - down) + lower * down).astype(np.float32)
        finite = np.isfinite(mixed).all(0)
        self._logits.append(mixed[:, finite])
        self._truth.append(truth[y, x][finite])

    def _gaps(self) -> tuple[Logits, Mask]:
        """C x N logits less their pixel's highest, and the true classes."""
        logits = np.hstack(self._logits)
        return logits - logits.max(0), np.hstack(self._truth)

    def __len__(self) -> int:
        return sum(map(len, self._truth))

    def temperature(self) -> float:
        """The divisor of the logits that makes the true classes likeliest, from 1/16 to 16."""
        gaps, truth = self._gaps()
        true_mean = gaps[truth, np.arange(len(truth))].mean()
        low, high = -4.0, 4.0
        for _ in range(14):  # the loss is convex in 1 / T, so its slope has one zero
            powers = np.exp(gaps / np.float32(2 ** (middle := (low + high) / 2)))
            too_sharp = ((powers * gaps).sum(0) / powers.sum(0)).mean() > true_mean
            low, high = (middle, high) if too_sharp else (low, middle)
        return float(2 ** ((low + high) / 2))

    def _judged(self, temperature: float) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        """Entropy, highest probability and wrongness, for each pixel by rising entropy."""
        gaps, truth = self._gaps()
        gaps /= np.float32(temperature)
        picture = np.pad(gaps, ((0, 0), (0, -len(truth) % _ROW))).reshape(len(gaps), -1, _ROW)
        labels, entropy = (x.ravel()[: len(truth)] for x in entropy_map(picture, picture.shape[1:]))
        order = np.argsort(entropy)
        return entropy[order], 1 / np.exp(gaps).sum(0)[order], (labels != truth)[order]

    def threshold(self, temperature: float, error_rate: float) -> tuple[float, float] | None:
        """The highest entropy up to which at most `error_rate` is wrong, and the share it keeps."""
        entropy, _, wrong = self._judged(temperature)
        rates = wrong.cumsum() / np.arange(1, len(wrong) + 1)
        fitting = np.flatnonzero((rates <= error_rate) & (np.diff(entropy, append=2) > 0))
        if not len(fitting) or (coverage := (fitting[-1] + 1) / len(wrong)) < 0.01:
            return None
        return 1.0 if coverage == 1 else float(entropy[fitting[-1]]), float(coverage)

    def report(self, temperature: float = 1) -> dict[str, Any]:
        if not len(self):
            return {}
        entropy, confidence, wrong = self._judged(temperature)

        def finds_errors(doubt: NDArray[Any]) -> float | None:
            levels = to_levels(doubt.clip(0, 1))
            return auroc(*(np.bincount(levels[x], minlength=65536) for x in (wrong, ~wrong)))

        bins = np.minimum((confidence * _CONFIDENCE_BINS).astype(int), _CONFIDENCE_BINS - 1)
        return {
            "error_auroc": finds_errors(entropy),
            "max_probability_auroc": finds_errors(1 - confidence),
            "calibration_error": float(
                np.abs(np.bincount(bins, confidence - ~wrong)).sum() / len(wrong)
            ),
            "accuracy_at_coverage": {
                str(share): float(1 - wrong[: max(round(share * len(wrong)), 1)].mean())
                for share in COVERAGES
            },
        }
