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
from ..data.labelled import IGNORE
from ..losses import folded, multibox_loss
from ..networks.anchors import AnchorPlan, Anchors
from .step import Step

_DOUBTFUL_SCORE = 0.15
_SMALLEST_STACK = 38  # cells a side, as SSD-300's first map; the discriminator needs 32


@lru_cache(maxsize=8)
def _anchors(plan: AnchorPlan, shape: Shape, device: torch.device) -> Anchors:
    return Anchors(plan, shape).to(device)


class DetectionStep(Step):
    first_class = 1

    def _anchors_of(self, rgb: Tensor) -> Anchors:
        assert self.network.anchor_plan
        return _anchors(self.network.anchor_plan, (rgb.shape[1], rgb.shape[2]), rgb.device)

    def log_probabilities(
        self, heads: list[Tensor], rgb: Tensor, align_corners: bool
    ) -> list[Tensor]:
        return [self._anchors_of(rgb).flatten(heads)[1].float().log_softmax(1)[:, :, None]]

    def on_grid(self, pixels: Tensor) -> Tensor:
        x, y = self._anchors_of(pixels).boxes[:2].long()
        return pixels[:, None, y.clamp(max=pixels.shape[1] - 1), x.clamp(max=pixels.shape[2] - 1)]

    @cached_property
    def source_labels(self) -> Tensor:
        return self._anchors_of(self.batch.source).match(self.batch.labels)[0][:, None]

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

    def _loss(
        self, heads: list[Tensor], rgb: Tensor, boxes: Tensor, *, source: bool, target: bool
    ) -> Tensor:
        """`source` and `target` say whose views are in `rgb`, and whose labels are in `boxes`."""
        anchors, batch = self._anchors_of(rgb), self.batch
        (offsets, logits), (labels, wanted) = anchors.flatten(heads), anchors.match(boxes)
        masks: list[Tensor] = []
        unlabelled: list[Tensor | None] = []
        if source:
            masks.append(batch.source_masked)
            unlabelled += [batch.lacking, self.kept]
        if target:
            masks.append(batch.target_masked)
            unlabelled.append(self.untaught)
        for masked in masks:
            if masked.numel():
                labels = labels.masked_fill(self.on_grid(masked)[:, 0], IGNORE)
        for classes in unlabelled:
            if classes is not None and classes.numel():  # those may be in the background
                as_background = folded(logits.float(), F.pad(classes, (1, 0)), 0)
                logits = torch.where(labels[:, None] == 0, as_background, logits)
        return multibox_loss(offsets, logits, labels, wanted)

    def source_losses(self) -> list[Tensor]:
        views, boxes = self.batch.source, self.batch.labels
        return [self._loss(self.source_heads, views, boxes, source=True, target=False)]

    def drift_loss(
        self, divergence: Tensor, found: Tensor, rgb: Tensor, heads: list[Tensor], old: list[Tensor]
    ) -> Tensor:
        """The kept classes' boxes must stay in place too."""
        now, before = (self._anchors_of(rgb).flatten(x)[0].float() for x in (heads, old))
        shifts = F.smooth_l1_loss(now, before, reduction="none").sum(1, keepdim=True)
        return (divergence + found * shifts).sum() / found.sum().clamp(min=len(rgb))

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
            doubted = found.scores < self.settings.confidence
            boxes.append(np.column_stack([found.corners, found.labels, doubted]).astype(np.float32))
        self.metrics["trusted_boxes"] = torch.tensor(np.mean([(x[:, 5] == 0).sum() for x in boxes]))
        return torch.from_numpy(padded_boxes(boxes)).to(views.device)

    def taught_loss(self, rgb: Tensor) -> Tensor:
        return self._loss(self.heads(rgb), rgb, self._guesses, source=False, target=True)

    def mixed_loss(self) -> Tensor:
        """A source view is blended with the target, and the boxes of both count."""
        mixed = (self.batch.source.float() + self.batch.target) / 2
        boxes = torch.cat([self.batch.labels, self._guesses], 1)
        return self._loss(self.heads(mixed), mixed, boxes, source=True, target=True)
