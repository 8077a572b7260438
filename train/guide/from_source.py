"""The guide when there is a source: a small head over the encoder, fitted on its labels."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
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
from ...runtime.workers import mapped
from ..data.batches import weighted_choice
from ..data.footage import Picture
from ..data.labelled import MaskSet
from ..losses import class_weights, cross_entropy, folded
from .encoder import Encoder

_MOST_FRAMES = 200
_MOST_STEPS, _BATCH, _RATE, _CLASS_BALANCE = 600, 3, 2e-3, 0.5
_LABELS_A_PATCH = 4  # each way


def _covering(label_counts: NDArray[np.int64], count: int) -> list[int]:
    """Frames drawn for each class in turn, so that a rare one is seen too."""
    rng, odds = np.random.default_rng(0), np.sqrt(label_counts)
    chosen: list[int] = []
    while len(chosen) < count and (left := np.flatnonzero(odds.any(0))).size:
        chosen.append(weighted_choice(odds[:, left[len(chosen) % len(left)]], rng))
        odds[chosen[-1]] = 0
    return chosen


@dataclass(frozen=True, kw_only=True)
class FromSource:
    encoder: Encoder
    source: MaskSet
    label_counts: NDArray[np.int64]
    source_size: Size
    size: Size
    most_frames: int
    most_steps: int
    seed: int

    @cached_property
    def _chosen(self) -> list[int]:
        return _covering(self.label_counts, min(_MOST_FRAMES, self.most_frames))

    def learns_from(self) -> Iterable[bytes]:
        for rgb, mask in mapped(self.source.read, self._chosen):
            yield hashlib.sha256(rgb.tobytes() + mask.tobytes()).digest()

    def _examples(self) -> tuple[list[Tensor], list[Tensor]]:
        """The chosen frames' features and labels."""
        grid = self.encoder.grid(self.source_size)
        shape, label_size = self.encoder.input_size(grid).shape, np.flip(grid) * _LABELS_A_PATCH

        def read(index: int) -> tuple[Rgb, NDArray[np.generic]]:
            rgb, mask = self.source.read(index)
            small = cv2.resize(mask, label_size.tolist(), interpolation=cv2.INTER_NEAREST_EXACT)
            return resize(rgb, shape, "bilinear", threads=1), small

        features, labels = [], []
        with progress("Fitting the guide", len(self._chosen)) as advance:
            for rgb, mask in mapped(read, self._chosen):
                features.append(self.encoder.features(rgb))
                labels.append(torch.tensor(mask, device=self.encoder.device))
                advance()
        return features, labels

    def _fitted_head(self) -> nn.Module:
        (features, labels), device = self._examples(), self.encoder.device
        lacking = torch.tensor(np.array([self.source.lacking(x) for x in self._chosen])).to(device)
        background = self.source.background if lacking.any() else None
        torch.manual_seed(self.seed)
        head = nn.Sequential(
            nn.Dropout2d(0.5),
            nn.Conv2d(features[0].shape[1], 128, 1),
            nn.ReLU(),
            nn.Conv2d(128, len(self.source.classes), 3, padding=1),
        ).to(device)
        weights = class_weights(self.label_counts.sum(0), _CLASS_BALANCE).to(device)
        optimizer = torch.optim.AdamW(head.parameters(), _RATE, weight_decay=0.05, fused=True)
        steps = min(_MOST_STEPS, self.most_steps)
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)
        for drawn in torch.randint(len(labels), (steps, _BATCH)).tolist():
            logits = head(torch.cat([features[index] for index in drawn])).contiguous()
            predicted = F.interpolate(logits, labels[0].shape, mode="bilinear").log_softmax(1)
            if background is not None:
                predicted = folded(predicted, lacking[drawn], background)
            optimizer.zero_grad()
            cross_entropy(predicted, torch.stack([labels[x] for x in drawn]), weights).backward()
            optimizer.step()
            schedule.step()
        return head.eval().requires_grad_(False)

    def logits(self, pictures: Sequence[Picture]) -> Iterator[Tensor]:
        size = self.encoder.input_size(self.encoder.grid(self.size))
        log.info(f"Guide: {self.encoder.name} labels {len(pictures)} target frames")
        head = self._fitted_head()
        with progress("Labelling", len(pictures)) as advance:
            for rgb in mapped(lambda picture: picture.read(size, "bilinear"), pictures):
                yield head(self.encoder.features(rgb))[0]
                advance()
