"""The `guide` term's teacher: a small head, fitted on the source, over a frozen foundation model.

Such a model's features differ little between domains, so the head labels the target far better
than the network would itself. It does so once, before the first step, and so cannot drift.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from ..cpp_ops import resize
from ..runtime.bundle import sha256
from ..runtime.console import log, progress
from ..runtime.errors import AdventrtError, reason
from ..runtime.files import atomic
from ..runtime.frames import Rgb, Size
from ..runtime.media.images import read_rgb
from ..runtime.monitor.ranking import evenly
from ..runtime.workers import mapped
from .config import TrainConfig
from .data.batches import weighted_choice
from .data.labelled import MaskSet
from .losses import class_weights, cross_entropy
from .networks.pretrained import normalisation_of, timm_model

_VIEWS_A_FRAME = 8  # of the run's, for each frame labelled: labelling stays its smaller part
_SOURCE_FRAMES, _FEWEST_PATCHES = 200, 800
_STEPS, _BATCH, _RATE, _CLASS_BALANCE = 600, 3, 2e-3, 0.5
_LABELS_A_PATCH = 4  # each way


def _covering(label_counts: NDArray[np.int64], count: int) -> list[int]:
    """Frames drawn for each class in turn, so that a rare one is seen too."""
    rng, odds = np.random.default_rng(0), np.sqrt(label_counts)
    chosen: list[int] = []
    while len(chosen) < count and (left := np.flatnonzero(odds.any(0))).size:
        chosen.append(weighted_choice(odds[:, left[len(chosen) % len(left)]], rng))
        odds[chosen[-1]] = 0
    return chosen


class Guide:
    def __init__(self, config: TrainConfig, device: torch.device, rank_count: int) -> None:
        self._config, self._device = config, device
        views = config.steps * config.batch * config.accumulate * rank_count
        self._most_frames = math.ceil(views / _VIEWS_A_FRAME)
        self._encoder: Any = None

    def load(self) -> None:
        """`label` calls it when it has work to do."""
        config = self._config
        try:
            self._encoder = self._encoder or timm_model(
                config.guide_encoder, config.guide_weights or True, dynamic_img_size=True
            )
            self._patch: int = self._encoder.patch_embed.patch_size[0]
        except Exception as error:  # timm and the hub's client raise many unrelated types
            raise AdventrtError(
                f"could not load the guide, {config.guide_encoder}, from "
                f"{config.guide_weights or 'huggingface.co'} ({reason(error)}); set "
                "`guide_weights` in a recipe, or give a --method without guide"
            ) from error

    def frames_of(self, target: Sequence[Path]) -> list[Path]:
        """Those that it will label, evenly spread."""
        return evenly(target, self._most_frames)

    def _grid(self, size: Size) -> tuple[int, int]:
        scale = max(1 / self._patch, math.sqrt(_FEWEST_PATCHES / math.prod(size)))
        return round(size.height * scale), round(size.width * scale)

    def _pixels(self, rgb: Rgb, grid: tuple[int, int]) -> Tensor:
        return torch.tensor(
            resize(rgb, (grid[0] * self._patch, grid[1] * self._patch), "bilinear", threads=1)
        )

    @torch.no_grad()
    def _features(self, pixels: Iterable[Tensor], title: str, count: int) -> Iterator[Tensor]:
        encoder = self._encoder.to(self._device).eval()
        mean, std = torch.tensor(normalisation_of(encoder), device=self._device)
        with progress(title, count) as advance:
            for rgb in pixels:
                normalised = ((rgb.to(self._device) - mean) / std).permute(2, 0, 1)[None]
                yield from encoder.forward_intermediates(
                    normalised, indices=1, norm=True, intermediates_only=True
                )
                advance()

    def _fitted_head(self, source: MaskSet, label_counts: NDArray[np.int64]) -> nn.Module:
        chosen = _covering(label_counts, min(_SOURCE_FRAMES, self._most_frames))
        grid = self._grid(self._config.source_size or self._config.size)
        label_shape = [_LABELS_A_PATCH * side for side in grid]

        def read(index: int) -> tuple[Tensor, Tensor]:
            rgb, mask = source.read(index)
            small = cv2.resize(mask, label_shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
            return self._pixels(rgb, grid), torch.tensor(small, device=self._device)

        pixels, labels = zip(*mapped(read, chosen), strict=True)
        features = list(self._features(pixels, "Fitting the guide", len(chosen)))
        torch.manual_seed(self._config.seed)
        head = nn.Sequential(
            nn.Dropout2d(0.5),
            nn.Conv2d(features[0].shape[1], 128, 1),
            nn.ReLU(),
            nn.Conv2d(128, len(source.classes), 3, padding=1),
        ).to(self._device)
        weights = class_weights(label_counts.sum(0), _CLASS_BALANCE).to(self._device)
        optimizer = torch.optim.AdamW(head.parameters(), _RATE, weight_decay=0.05, fused=True)
        steps = min(_STEPS, self._config.steps)
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)
        for drawn in torch.randint(len(chosen), (steps, _BATCH)).tolist():
            logits = head(torch.cat([features[index] for index in drawn])).contiguous()
            predicted = F.interpolate(logits, label_shape, mode="bilinear").log_softmax(1)
            optimizer.zero_grad()
            cross_entropy(predicted, torch.stack([labels[x] for x in drawn]), weights).backward()
            optimizer.step()
            schedule.step()
        return head.eval()

    def label(
        self, source: MaskSet, label_counts: NDArray[np.int64], frames: Sequence[Path], folder: Path
    ) -> Path:
        """An .npy file of the frames' logits, by patch. One made for these frames is kept."""
        sizes = [(frame.name, frame.stat().st_size) for frame in frames]
        path = folder / f"{sha256(ascii(sizes).encode())[:16]}.npy"
        if path.exists():
            return path
        self.load()
        log.info(f"Guide: {self._config.guide_encoder} labels {len(frames)} target frames")
        head, grid = self._fitted_head(source, label_counts), self._grid(self._config.size)
        pixels = mapped(lambda frame: self._pixels(read_rgb(frame), grid), frames)
        shape = (len(frames), len(source.classes), *grid)
        folder.mkdir(exist_ok=True)
        with atomic(path) as file, torch.no_grad():
            logits = np.lib.format.open_memmap(file, "w+", np.float16, shape)
            for index, features in enumerate(self._features(pixels, "Labelling", len(frames))):
                logits[index] = head(features)[0].cpu().numpy()
            logits.flush()
        return path
