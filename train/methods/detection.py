"""A detector's step: predictions are N x (1 + C) x 1 x anchors, with the background first."""

import math
from functools import cached_property, lru_cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ...cpp_ops.plans import Shape
from ...runtime.compute.boxes import detect
from ..data.batches import padded_boxes
from ..losses import multibox_loss
from ..networks.anchors import AnchorPlan, Anchors
from .step import Step

_DOUBTFUL_SCORE = 0.15
_SMALLEST_STACK = 38  # cells a side, as SSD-300's first map; the discriminator needs 32


@lru_cache(maxsize=8)
def _anchors(plan: AnchorPlan, shape: Shape, device: torch.device) -> Anchors:
    return Anchors(plan, shape).to(device)


class DetectionStep(Step):
    def _anchors_of(self, rgb: Tensor) -> Anchors:
        assert self.network.anchor_plan
        return _anchors(self.network.anchor_plan, (rgb.shape[1], rgb.shape[2]), rgb.device)

    def log_probabilities(
        self, heads: list[Tensor], rgb: Tensor, align_corners: bool
    ) -> list[Tensor]:
        return [self._anchors_of(rgb).flatten(heads)[1].float().log_softmax(1)[:, :, None]]

    @cached_property
    def inside(self) -> Tensor:
        padding = self.batch.target_padding
        x, y = self._anchors_of(padding).boxes[:2].long()
        return ~padding[
            :, None, y.clamp(max=padding.shape[1] - 1), x.clamp(max=padding.shape[2] - 1)
        ]

    def as_map(self, values: Tensor, rgb: Tensor) -> Tensor:
        """The maps are padded with zeros to the first one's size, and stacked by channel."""
        maps = self._anchors_of(rgb).maps
        height, width = (max(side, _SMALLEST_STACK) for side in maps[0][1:])
        parts = zip(values.split(list(map(math.prod, maps)), 3), maps, strict=True)
        padded = [
            F.pad(
                part.reshape(len(part), -1, rows, columns), (0, width - columns, 0, height - rows)
            )
            for part, (_, rows, columns) in parts
        ]
        return torch.cat(padded, 1)

    def _loss(self, heads: list[Tensor], rgb: Tensor, boxes: Tensor) -> Tensor:
        anchors = self._anchors_of(rgb)
        return multibox_loss(*anchors.flatten(heads), *anchors.match(boxes))

    def source_losses(self) -> list[Tensor]:
        return [self._loss(self.source_heads, self.batch.source, self.batch.labels)]

    @cached_property
    def _guesses(self) -> Tensor:
        """The teacher's boxes. Those that it doubts become regions to ignore."""
        assert self.teacher
        views = self.batch.target_clean
        shape = views.shape[1], views.shape[2]
        assert self.teacher.anchor_plan
        reader = _anchors(self.teacher.anchor_plan, shape, views.device)
        boxes = []
        for output in reader([head.float() for head in self.teacher_heads]).cpu().numpy():
            found = detect(output, shape, _DOUBTFUL_SCORE)
            doubted = found.scores < self.config.confidence
            boxes.append(np.column_stack([found.corners, found.labels, doubted]).astype(np.float32))
        self.metrics["trusted_boxes"] = torch.tensor(np.mean([(x[:, 5] == 0).sum() for x in boxes]))
        return torch.from_numpy(padded_boxes(boxes)).to(views.device)

    def taught_loss(self, rgb: Tensor) -> Tensor:
        return self._loss(self.heads(rgb), rgb, self._guesses)

    def mixed_loss(self) -> Tensor:
        """A source view is blended with the target, and the boxes of both count."""
        mixed = (self.batch.source.float() + self.batch.target) / 2
        return self._loss(
            self.heads(mixed), mixed, torch.cat([self.batch.labels, self._guesses], 1)
        )
