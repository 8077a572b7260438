"""SSD's anchors: where they lie, which box each one answers for, and the coding of its offsets."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn
from torchvision.ops import box_area, box_convert, box_iou

from ...cpp_ops.plans import Shape
from ...runtime.bundle import CORNER_ROWS
from ..data.labelled import IGNORE

_CENTRE_VARIANCE, _SIZE_VARIANCE = 0.1, 0.2
_MATCH_IOU = 0.5
_LARGEST_LOG_GROWTH = math.log(64)


@dataclass(frozen=True)
class AnchorPlan:
    """By feature map, in pixels. `sides` has one more entry, which ends the last map's range."""

    steps: tuple[int, ...]
    sides: tuple[int, ...]
    per_cell: tuple[int, ...]


class Anchors(nn.Module):
    """For one input shape. They are ordered by map, then by kind, row and column."""

    boxes: Tensor
    """4 x A: centre x, centre y, width and height."""

    def __init__(self, plan: AnchorPlan, shape: Shape) -> None:
        super().__init__()
        self.maps = [
            (kinds, -(-shape[0] // step), -(-shape[1] // step))
            for kinds, step in zip(plan.per_cell, plan.steps, strict=True)
        ]
        columns = []
        for (kinds, *cells), step, (side, next_side) in zip(
            self.maps, plan.steps, pairwise(plan.sides), strict=True
        ):
            y, x = torch.meshgrid([(torch.arange(n) + 0.5) * step for n in cells], indexing="ij")
            sizes = [(float(side),) * 2, (math.sqrt(side * next_side),) * 2]
            sizes += [(side * ratio**0.5, side / ratio**0.5) for ratio in (2, 1 / 2, 3, 1 / 3)]
            columns += [
                torch.stack([x, y, 0 * x + w, 0 * x + h]).flatten(1) for w, h in sizes[:kinds]
            ]
        self.register_buffer("boxes", torch.cat(columns, 1), persistent=False)

    def flatten(self, maps: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """The network's maps as N x 4 x A offsets and N x (1 + C) x A logits, background first."""
        rows = torch.cat(
            [x.reshape(len(x), -1, math.prod(n)) for x, n in zip(maps, self.maps, strict=True)], 2
        )
        return rows[:, :CORNER_ROWS], rows[:, CORNER_ROWS:]

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        """What a bundle gives: N x (5 + C) x 1 x A, the boxes' corners and then the logits."""
        offsets, logits = self.flatten(maps)
        centre = self.boxes[:2] + offsets[:, :2] * (_CENTRE_VARIANCE * self.boxes[2:])
        growth = (offsets[:, 2:] * _SIZE_VARIANCE).clamp(max=_LARGEST_LOG_GROWTH).exp()
        half = growth * (self.boxes[2:] / 2)
        return torch.cat([centre - half, centre + half, logits], 1)[:, :, None]

    def match(self, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """From N x M x 6 boxes: N x A labels, with 0 for background, and N x 4 x A offsets.

        A box takes the anchors that overlap it by half, and its best one in any case. Other
        anchors that lie mostly on a region to ignore get IGNORE.
        """
        anchors, corners = box_convert(self.boxes.T, "cxcywh", "xyxy"), boxes[..., :4]
        flat = corners.flatten(0, 1)
        iou = box_iou(flat, anchors)
        cover = iou / (1 + iou) * (1 + box_area(flat)[:, None] / box_area(anchors))
        iou, cover = (x.unflatten(0, boxes.shape[:2]) for x in (iou, cover))
        region = boxes[..., 5:] > 0
        ignored = (region & (cover > _MATCH_IOU)).any(1)
        iou = iou * ~region
        best, best_anchor = iou.max(2, keepdim=True)
        overlap, owner = iou.scatter(2, best_anchor, (best > 0) + best).max(1)
        own = boxes.gather(1, owner[..., None].expand(-1, -1, boxes.shape[2]))
        labels = torch.where(overlap >= _MATCH_IOU, own[..., 4].long() + 1, ignored * IGNORE)
        return labels, self.offsets_to(own[..., :4])

    def offsets_to(self, corners: Tensor) -> Tensor:
        """From a box for each anchor, N x A x 4, to the N x 4 x A offsets that give those boxes."""
        wanted = box_convert(corners, "xyxy", "cxcywh").transpose(1, 2)
        shift = (wanted[:, :2] - self.boxes[:2]) / self.boxes[2:] / _CENTRE_VARIANCE
        growth = (wanted[:, 2:].clamp(min=0.1) / self.boxes[2:]).log() / _SIZE_VARIANCE
        return torch.cat([shift, growth], 1)
