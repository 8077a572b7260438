"""Training batches. A batch depends on the seed and its step alone, so a resume is exact."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from numpy.random import Generator, default_rng
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import Dataset

from ...cpp_ops import resize
from ...cpp_ops.plans import Filter
from ...runtime.errors import AdventrtError
from ...runtime.frames import Rgb, Size
from ...runtime.media.images import read_rgb
from ..config import TrainConfig
from .augment import STRENGTH, View, random_look, random_view
from .labelled import IGNORE, Boxes, BoxSet, Mask, MaskSet

_SOURCE, _TARGET, _ORDER = range(3)  # separate streams of chance
_FRAMES_TO_TRUST = 20


class Batch(NamedTuple):
    """Images are NxHxWx3 uint8 and masks NxHxW. What the method does not use is empty."""

    source: Tensor
    labels: Tensor
    """Masks, or N x M x 6 boxes."""
    target: Tensor
    target_clean: Tensor
    """The same views without the change of look."""
    target_padding: Tensor
    """True where a view reaches past its frame."""
    guide: Tensor = torch.empty(0)
    """The guide's logits for the target views, NxCxHxW at stride 4."""


def padded_boxes(boxes: Sequence[Boxes]) -> Boxes:
    """N x M x 6. The padding has no area, so it matches no anchor."""
    most = max(1, *map(len, boxes))
    return np.stack([np.pad(x, ((0, most - len(x)), (0, 0))) for x in boxes])


@lru_cache(maxsize=4)
def _shuffled(seed: int, stream: int, epoch: int, count: int) -> NDArray[np.int64]:
    return default_rng((seed, _ORDER, stream, epoch)).permutation(count)


def weighted_choice(odds: NDArray[Any], rng: Generator) -> int:
    return int(rng.choice(len(odds), p=odds / odds.sum()))


def _place_on(
    labels: NDArray[Any], wanted: int | None, size: Size, rng: Generator
) -> tuple[float, float] | None:
    """A random (x, y) on a class, in a frame of `size`."""
    if wanted is None or not (places := np.flatnonzero(labels == wanted)).size:
        return None
    row, column = divmod(int(rng.choice(places)), labels.shape[1])
    return column * size.width / labels.shape[1], row * size.height / labels.shape[0]


class Batches(Dataset[list[Batch] | AdventrtError]):
    def __init__(
        self,
        config: TrainConfig,
        source: MaskSet | BoxSet,
        label_counts: NDArray[np.int64],
        target: list[Path],
        resize_filter: Filter,
        rank: int = 0,
        ranks: int = 1,
        guide: NDArray[np.float16] | None = None,
    ) -> None:
        """`guide` has logits for each of `target`."""
        self.rank, self.ranks, self.guide = rank, ranks, guide
        self.config, self.source, self.target = config, source, target
        self.label_counts, self.resize_filter = label_counts, resize_filter
        self.strength = STRENGTH[config.augment]
        totals = label_counts.sum(0)
        rarity = np.where(totals > 0, np.maximum(totals, 1) ** -0.5, 0)
        self._counts, self._rarity = {_SOURCE: label_counts}, {_SOURCE: rarity}
        if guide is not None:
            counts = np.array([np.bincount(x.argmax(0).ravel(), minlength=len(x)) for x in guide])
            # A class that the guide finds in few frames may be its mistake.
            trust = np.minimum(np.count_nonzero(counts, axis=0) / _FRAMES_TO_TRUST, 1)
            self._counts[_TARGET], self._rarity[_TARGET] = counts, rarity * trust

    def __getitem__(self, step: int) -> list[Batch] | AdventrtError:
        """This rank's batches for one step, whose gradients are accumulated.

        A bad file's error is returned, as a loader would bury a raised one in its traceback.
        """
        count = self.config.accumulate
        first = (step * self.ranks + self.rank) * count
        with_target = bool(self.config.terms_at(step))
        try:
            return [self._batch(index, with_target) for index in range(first, first + count)]
        except AdventrtError as error:
            return error

    def _batch(self, index: int, with_target: bool) -> Batch:
        numbers = range(index * self.config.batch, (index + 1) * self.config.batch)
        views, labels = zip(*map(self._source_sample, numbers), strict=True)
        source = views, padded_boxes(labels) if isinstance(self.source, BoxSet) else labels
        target = zip(*map(self._target_sample, numbers), strict=True) if with_target else [[]] * 3
        return Batch(*(torch.from_numpy(np.array(part)) for part in (*source, *target)))

    def _draw(self, stream: int, number: int, count: int) -> tuple[int, int | None, Generator]:
        """A frame, and the rare class that it was drawn for, if any."""
        rng = default_rng((self.config.seed, stream, number))
        if stream in self._counts and rng.random() < self.config.rare_class_crops:
            rare = weighted_choice(self._rarity[stream], rng)
            return weighted_choice(np.sqrt(self._counts[stream][:, rare]), rng), rare, rng
        order = _shuffled(self.config.seed, stream, number // count, count)
        return int(order[number % count]), None, rng

    def _view(
        self, rgb: Rgb, size: Size, rng: Generator, focus: tuple[float, float] | None = None
    ) -> tuple[Rgb, View]:
        view = random_view(size, self.config.view_of(size), self.strength, rng, focus)
        return view.of_image(resize(rgb, size.shape, self.resize_filter, threads=1)), view

    def _source_sample(self, number: int) -> tuple[Rgb, Mask | Boxes]:
        index, rare, rng = self._draw(_SOURCE, number, len(self.source))
        size, focus = self.config.source_size or self.config.size, None
        if isinstance(self.source, BoxSet):
            rgb, boxes = self.source.read(index)
            boxes = boxes * np.array([*np.divide(size, rgb.shape[1::-1])] * 2 + [1, 1], np.float32)
            wanted = boxes[(boxes[:, 5] == 0) & ((boxes[:, 4] == rare) | (rare is None))]
            if len(wanted):  # most of a street holds no box
                focus = tuple(rng.choice(wanted)[:4].reshape(2, 2).mean(0))
            rgb, view = self._view(rgb, size, rng, focus)
            return random_look(rgb, None, self.strength, rng), view.of_boxes(boxes)
        rgb, mask = self.source.read(index)
        mask = np.asarray(cv2.resize(mask, size, interpolation=cv2.INTER_NEAREST_EXACT), np.uint8)
        rgb, view = self._view(rgb, size, rng, _place_on(mask, rare, size, rng))
        mask = view.of_mask(mask)
        return random_look(rgb, mask, self.strength, rng), mask

    def _target_sample(self, number: int) -> tuple[NDArray[Any], ...]:
        index, rare, rng = self._draw(_TARGET, number, len(self.target))
        size, logits = self.config.size, None if self.guide is None else self.guide[index]
        focus = None
        if logits is not None and rare is not None:
            focus = _place_on(logits.argmax(0), rare, size, rng)
        clean, view = self._view(read_rgb(self.target[index]), size, rng, focus)
        padding = view.of_mask(np.zeros(size.shape, np.uint8)) == IGNORE
        sample = random_look(clean, None, self.strength, rng), clean, padding
        return sample if logits is None else (*sample, view.of_logits(logits, size))
