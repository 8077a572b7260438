"""Training batches. A batch depends on the seed and its step alone, so a resume is exact."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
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
from ..config import ViewSettings
from .augment import STRENGTH, View, random_look, random_view
from .footage import Picture
from .labelled import IGNORE, Boxes, BoxSet, Mask, MaskSet
from .weighing import frame_weights

_SOURCE, _TARGET, _ORDER = range(3)  # separate streams of chance
_FRAMES_TO_TRUST = 20
_UNUSED = torch.empty(0)
Sample = dict[str, NDArray[Any]]
"""One view's share of each of a batch's fields."""


class Batch(NamedTuple):
    """Images are NxHxWx3 uint8 and masks NxHxW. What the method does not use is empty."""

    source: Tensor = _UNUSED
    labels: Tensor = _UNUSED
    """Masks, or N x M x 6 boxes."""
    target: Tensor = _UNUSED
    target_clean: Tensor = _UNUSED
    """The same views without the change of look."""
    target_padding: Tensor = _UNUSED
    """True where a view reaches past its frame, or its camera's mask covers it."""
    guide: Tensor = _UNUSED
    """The guide's logits for the target views, NxCxHxW at stride 4."""
    source_masked: Tensor = _UNUSED
    """True where a camera's mask covers a view. Empty unless one of the source's has a mask."""
    target_masked: Tensor = _UNUSED
    lacking: Tensor = _UNUSED
    """N x C: the classes that a source view's own set does not label. Empty if all label all."""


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


def _place_on_a_box(boxes: Boxes, wanted: int | None, rng: Generator) -> tuple[float, float] | None:
    """The middle of a random box, of any class if none is wanted: most of a street holds none."""
    found = boxes[(boxes[:, 5] == 0) & ((boxes[:, 4] == wanted) | (wanted is None))]
    return tuple(rng.choice(found)[:4].reshape(2, 2).mean(0)) if len(found) else None


def _guided_labels(logits: NDArray[Any], picture: Picture) -> NDArray[np.int64]:
    labels: NDArray[np.int64] = logits.argmax(0)
    scene = picture.scene(logits.shape[1:])
    return labels if scene is None else np.where(scene, labels, IGNORE)


def count_guesses(logits: Iterable[NDArray[Any]], pictures: Sequence[Picture]) -> NDArray[np.int64]:
    """By picture and class, the places in its scene that its CxHxW logits give to the class."""
    return np.array(
        [
            np.bincount(_guided_labels(x, picture).ravel(), minlength=IGNORE)[: len(x)]
            for x, picture in zip(logits, pictures, strict=True)
        ]
    )


def _rarity(counts: NDArray[np.int64]) -> NDArray[np.float64]:
    totals = counts.sum(0)
    return np.where(totals > 0, np.maximum(totals, 1) ** -0.5, 0)


def _has_a_mask(frames: Sequence[Any]) -> bool:
    return any(frame.camera and frame.camera.mask is not None for frame in frames)


def _masked(picture: Picture, size: Size, view: View) -> NDArray[np.bool_]:
    scene = picture.scene(size.shape)
    if scene is None:
        return np.zeros(view.crop.shape, bool)
    return np.asarray(view.of_mask(scene.astype(np.uint8)) == 0)


@dataclass(kw_only=True, eq=False)
class Batches(Dataset[list[Batch] | AdventrtError]):
    settings: ViewSettings
    size: Size
    resize_filter: Filter
    seed: int = 0
    source: MaskSet | BoxSet | None = None
    label_counts: NDArray[np.int64]
    """The source's, by frame and class."""
    target: Sequence[Picture] = ()
    guide: NDArray[np.float16] | None = None
    """Logits for each of `target`."""
    first_target_step: float = 0
    rank: int = 0
    ranks: int = 1

    def __post_init__(self) -> None:
        self._strength = STRENGTH[self.settings.augment]
        frames = self.source.frames if self.source else ()
        self._weights = frame_weights(self.source.origins) if self.source else np.ones(0)
        self._source_is_masked = _has_a_mask(frames)
        self._target_is_masked = _has_a_mask(self.target)

    @cached_property
    def _lacks_classes(self) -> bool:
        assert self.source
        return any(self.source.lacking(index).any() for index in range(len(self.source)))

    @cached_property
    def _odds(self) -> dict[int, tuple[NDArray[np.int64], NDArray[np.float64]]]:
        """For each stream that has labels: their counts, and how much each class is favoured."""
        odds = {_SOURCE: (self.label_counts, _rarity(self.label_counts))} if self.source else {}
        if self.guide is not None:
            counts = count_guesses(self.guide, self.target)
            # A class that the guide finds in few frames may be its mistake.
            trust = np.minimum(np.count_nonzero(counts, axis=0) / _FRAMES_TO_TRUST, 1)
            rarity = trust * _rarity(self.label_counts if self.source else counts)
            if rarity.any():
                odds[_TARGET] = counts, rarity
        return odds

    def __getitem__(self, step: int) -> list[Batch] | AdventrtError:
        """This rank's batches for one step, whose gradients are accumulated.

        A bad file's error is returned, as a loader would bury a raised one in its traceback.
        """
        count = self.settings.accumulate
        first = (step * self.ranks + self.rank) * count
        with_target = bool(self.target) and step >= self.first_target_step
        try:
            return [self._batch(index, with_target) for index in range(first, first + count)]
        except AdventrtError as error:
            return error

    def _batch(self, index: int, with_target: bool) -> Batch:
        samples = [
            self._source_sample(number) | (self._target_sample(number) if with_target else {})
            for number in range(index * self.settings.batch, (index + 1) * self.settings.batch)
        ]
        parts: dict[str, Any] = {name: [x[name] for x in samples] for name in samples[0]}
        if isinstance(self.source, BoxSet):
            parts["labels"] = padded_boxes(parts["labels"])
        return Batch(**{name: torch.from_numpy(np.array(part)) for name, part in parts.items()})

    def _draw(self, stream: int, number: int, count: int) -> tuple[int, int | None, Generator]:
        """A frame, and the rare class that it was drawn for, if any."""
        rng = default_rng((self.seed, stream, number))
        is_weighted = stream == _SOURCE and self._weights.max() > 1
        if stream in self._odds and rng.random() < self.settings.rare_class_crops:
            counts, rarity = self._odds[stream]
            rare = weighted_choice(rarity, rng)
            odds = np.sqrt(counts[:, rare]) * (self._weights if is_weighted else 1)
            return weighted_choice(odds, rng), rare, rng
        if is_weighted:
            return weighted_choice(self._weights, rng), None, rng
        order = _shuffled(self.seed, stream, number // count, count)
        return int(order[number % count]), None, rng

    def _view(self, size: Size, rng: Generator, focus: tuple[float, float] | None) -> View:
        return random_view(size, self.settings.view_of(size), self._strength, rng, focus)

    def _source_sample(self, number: int) -> Sample:
        if self.source is None:
            return {}
        index, rare, rng = self._draw(_SOURCE, number, len(self.source))
        size = self.settings.source_size or self.size
        rgb, truth = self.source.read(index)
        mask: Mask | None = None
        if isinstance(self.source, BoxSet):
            scales = np.array([*np.divide(size, rgb.shape[1::-1])] * 2 + [1, 1], np.float32)
            boxes = truth.astype(np.float32) * scales
            view = self._view(size, rng, _place_on_a_box(boxes, rare, rng))
            sample: Sample = {"labels": view.of_boxes(boxes)}
        else:
            whole = cv2.resize(truth, size, interpolation=cv2.INTER_NEAREST_EXACT).astype(np.uint8)
            view = self._view(size, rng, _place_on(whole, rare, size, rng))
            mask = view.of_mask(whole)
            sample = {"labels": mask}
        seen = view.of_image(resize(rgb, size.shape, self.resize_filter, threads=1))
        sample["source"] = random_look(seen, mask, self._strength, rng)
        if self._source_is_masked:
            frame = self.source.frames[index]
            sample["source_masked"] = _masked(Picture.of(frame.image, frame.camera), size, view)
        if self._lacks_classes:
            sample["lacking"] = self.source.lacking(index)
        return sample

    def _target_sample(self, number: int) -> Sample:
        index, rare, rng = self._draw(_TARGET, number, len(self.target))
        picture, focus = self.target[index], None
        if self.guide is not None and rare is not None:
            focus = _place_on(_guided_labels(self.guide[index], picture), rare, self.size, rng)
        view = self._view(self.size, rng, focus)
        clean: Rgb = view.of_image(picture.read(self.size, self.resize_filter))
        sample: Sample = {
            "target": random_look(clean, None, self._strength, rng),
            "target_clean": clean,
            "target_padding": view.of_mask(np.zeros(self.size.shape, np.uint8)) == IGNORE,
        }
        if self._target_is_masked:
            sample["target_masked"] = _masked(picture, self.size, view)
            sample["target_padding"] |= sample["target_masked"]
        if self.guide is not None:
            sample["guide"] = view.of_logits(self.guide[index], self.size)
        return sample
