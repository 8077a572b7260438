"""The guide when there is a source: a small head over the encoder, fitted on its labels.

Each domain's mean feature is taken off, as it holds much of what tells the domains apart. The head
is fitted on small pictures and labels larger ones, in which thin things fill a patch.
"""

import hashlib
import math
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from ...cpp_ops import resize
from ...runtime.console import log, progress
from ...runtime.frames import Rgb, Size
from ...runtime.monitor.ranking import evenly
from ...runtime.workers import mapped
from ..data.batches import weighted_choice
from ..data.footage import Picture
from ..data.labelled import MaskSet
from ..data.weighing import frame_weights
from ..losses import class_weights, cross_entropy, folded
from .class_means import ClassMeans
from .encoder import Encoder
from .maps import as_logits, in_scene, label_shape, stretched

_MOST_FRAMES, _MOST_FITTED_FRAMES = 200, 100  # of the source, and of the target
_SOURCE_PATCHES, _TARGET_PATCHES = 900, 2000
_PIXELS_A_PATCH = 64  # of the network's input, at least: a small network gains no finer labels
_MOST_STEPS, _BATCH, _RATE, _CLASS_BALANCE, _DROPOUT = 600, 3, 2e-3, 0.5, 0.8
_LABELS_A_PATCH = 4  # each way
_SAY_OF_MEANS = 1 / 3


def _covering(label_counts: NDArray[np.int64], count: int) -> list[int]:
    """Frames drawn for each class in turn, so that a rare one is seen too."""
    rng, odds = np.random.default_rng(0), np.sqrt(label_counts)
    chosen: list[int] = []
    while len(chosen) < count and (left := np.flatnonzero(odds.any(0))).size:
        chosen.append(weighted_choice(odds[:, left[len(chosen) % len(left)]], rng))
        odds[chosen[-1]] = 0
    return chosen


def _mean_of(seen: Iterable[tuple[Tensor, Picture]]) -> Tensor:
    """Layers x channels x 1 x 1, of pictures' features where their cameras show a scene."""
    means = [
        in_scene(features.flatten(0, 1).float(), picture).mean(0).view(len(features), -1, 1, 1)
        for features, picture in seen
    ]
    return torch.stack(means).nanmean(0)


@dataclass(frozen=True)
class _Example:
    index: int
    features: Tensor
    labels: Tensor


@dataclass(frozen=True, kw_only=True)
class FromSource:
    encoder: Encoder
    source: MaskSet
    label_counts: NDArray[np.int64]
    size: Size
    most_frames: int
    most_steps: int
    seed: int

    @cached_property
    def _shares(self) -> NDArray[np.float64]:
        """Of training's views, by the set that a frame came from."""
        totals = np.bincount(self.source.origins, frame_weights(self.source.origins))
        return np.asarray(totals / totals.sum())

    @cached_property
    def _chosen(self) -> list[int]:
        """Each set has its share of the places."""
        most, origins = min(_MOST_FRAMES, self.most_frames), self.source.origins
        return [
            index
            for origin, share in enumerate(self._shares)
            for index in _covering(
                self.label_counts * (origins == origin)[:, None], math.ceil(share * most)
            )
        ]

    def learns_from(self) -> Iterable[bytes]:
        for rgb, mask in mapped(self.source.read, self._chosen):
            yield hashlib.sha256(rgb.tobytes() + mask.tobytes()).digest()

    def _input_size(self, patches: int, aspect: float) -> Size:
        most = max(math.prod(self.size) // _PIXELS_A_PATCH, _SOURCE_PATCHES)
        return self.encoder.input_size(min(patches, most), aspect)

    def _examples(self) -> list[_Example]:
        examples = []
        with progress("Fitting the guide", len(self._chosen)) as advance:
            read = mapped(self.source.read, self._chosen)
            for index, (rgb, mask) in zip(self._chosen, read, strict=True):
                size = self._input_size(_SOURCE_PATCHES, rgb.shape[1] / rgb.shape[0])
                features = self.encoder.features(resize(rgb, size.shape, "bilinear")).half()
                grid = [side * _LABELS_A_PATCH for side in reversed(features.shape[2:])]
                labels = cv2.resize(mask, grid, interpolation=cv2.INTER_NEAREST_EXACT)
                examples.append(_Example(index, features, torch.tensor(labels).to(features.device)))
                advance()
        return examples

    def _centres(self, examples: Sequence[_Example], target: Tensor) -> dict[int, Tensor]:
        """By set: the largest set's mean feature, or the target's if that is nearer its own."""
        origins, frames = self.source.origins, self.source.frames
        means = {
            origin: _mean_of(
                (x.features, Picture.of(frames[x.index].image, frames[x.index].camera))
                for x in examples
                if origins[x.index] == origin
            )
            for origin in {origins[x.index] for x in examples}
        }
        largest = means[max(means, key=np.bincount(origins).__getitem__)]
        return {
            origin: largest if mean.dist(largest) <= mean.dist(target) else target
            for origin, mean in means.items()
        }

    def _loss(self, logits: Tensor, example: _Example, weights: Tensor) -> Tensor:
        shape, background = example.labels.shape, self.source.background
        predicted = F.interpolate(logits.contiguous(), shape, mode="bilinear").log_softmax(1)
        if background is not None and (lacking := self.source.lacking(example.index)).any():
            predicted = folded(predicted, torch.tensor(lacking[None]).to(logits.device), background)
        return cross_entropy(predicted, example.labels[None], weights)

    def _fitted_head(self, target_centre: Tensor) -> nn.Module:
        examples, device = self._examples(), self.encoder.device
        centres, origins = self._centres(examples, target_centre), self.source.origins[self._chosen]
        odds = torch.tensor(self._shares[origins] / np.bincount(origins)[origins])
        torch.manual_seed(self.seed)
        head = nn.Sequential(
            nn.Dropout2d(_DROPOUT),
            nn.Conv2d(target_centre.numel(), 128, 1),
            nn.ReLU(),
            nn.Conv2d(128, len(self.source.classes), 3, padding=1),
        ).to(device)
        weights = class_weights(self.label_counts.sum(0), _CLASS_BALANCE).to(device)
        optimizer = torch.optim.AdamW(head.parameters(), _RATE, weight_decay=0.05, fused=True)
        steps = min(_MOST_STEPS, self.most_steps)
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)
        for drawn in odds.multinomial(steps * _BATCH, replacement=True).view(steps, -1).tolist():
            optimizer.zero_grad()
            for place in drawn:
                centred = examples[place].features - centres[origins[place]]
                self._loss(head(centred.flatten(0, 1)[None]), examples[place], weights).backward()
            optimizer.step()
            schedule.step()
        return head.eval().requires_grad_(False)

    def _features(self, pictures: Sequence[Picture]) -> Generator[Tensor, None, None]:
        def read(picture: Picture) -> Rgb:
            return picture.read(self._input_size(_TARGET_PATCHES, picture.aspect), "bilinear")

        with progress("Labelling", len(pictures)) as advance:
            for rgb in mapped(read, pictures):
                yield self.encoder.features(rgb).half()
                advance()

    def logits(self, pictures: Sequence[Picture]) -> Iterator[Tensor]:
        log.info(f"Guide: {self.encoder.name} labels {len(pictures)} target frames")
        self._input_size(_TARGET_PATCHES, 1)  # loads the encoder before any thread asks for it
        sampled = evenly(range(len(pictures)), _MOST_FITTED_FRAMES)
        early = dict(zip(sampled, self._features([pictures[x] for x in sampled]), strict=True))
        centre = _mean_of((x, pictures[index]) for index, x in early.items())
        head = self._fitted_head(centre)

        def beliefs(features: Tensor) -> Tensor:
            logits: Tensor = head((features - centre).flatten(0, 1)[None])
            return logits[0].softmax(0).cpu()

        means = ClassMeans.fitted(
            torch.cat([in_scene(x[-1].cpu(), pictures[i]) for i, x in early.items()]).float(),
            torch.cat([in_scene(beliefs(x), pictures[i]) for i, x in early.items()]),
        )
        later = self._features([x for index, x in enumerate(pictures) if index not in early])
        for index in range(len(pictures)):
            features = early.pop(index) if index in early else next(later)
            first = beliefs(features)
            second = means.second_opinion(features[-1].float().cpu(), first)
            logits = as_logits(first).lerp(as_logits(second), _SAY_OF_MEANS)
            yield stretched(logits, label_shape(self.size))
        later.close()
