"""What every network here has in common."""

import torch
from torch import Tensor, nn

from ...cpp_ops.plans import Filter, Shape
from ..config import TrainConfig
from .anchors import AnchorPlan, Anchors


class _MainHead(nn.Module):
    def forward(self, heads: list[Tensor]) -> Tensor:
        return heads[0]


class Network(nn.Module):
    """Maps Nx3xHxW RGB in 0..255 to a list of heads.

    A segmenter's are stride-8 logits: the main head's, then any auxiliary head's. A detector's are
    its maps of offsets and logits.
    """

    align_corners = False  # the same rule at every size, so that crops train for whole frames
    resize_filter: Filter = "bilinear"
    anchor_plan: AnchorPlan | None = None
    """Only a detector has one."""
    head_count = 1
    mean: Tensor
    std: Tensor
    bgr: bool

    def set_normalisation(
        self, mean: tuple[float, ...], std: tuple[float, ...], *, bgr: bool = False
    ) -> None:
        """`mean` and `std` are in RGB order and in levels, whatever order the weights expect."""
        self.bgr = bgr
        self.register_buffer("mean", torch.tensor(mean).view(1, 3, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(std).view(1, 3, 1, 1), persistent=False)

    def reader(self, shape: Shape) -> nn.Module:
        """Turns the heads for an input of `shape` into the one tensor that a bundle gives."""
        reader = Anchors(self.anchor_plan, shape) if self.anchor_plan else _MainHead()
        return reader.to(self.mean.device)

    def set_up(self, config: TrainConfig) -> None:
        """Take the training settings that concern this kind of network."""

    def forward(self, rgb: Tensor) -> list[Tensor]:
        normalised = (rgb - self.mean) / self.std
        auxiliary = self.training and self.head_count > 1
        return self.heads(normalised.flip(1) if self.bgr else normalised, auxiliary=auxiliary)

    def heads(self, normalised: Tensor, *, auxiliary: bool) -> list[Tensor]:
        raise NotImplementedError

    def parameter_groups(self) -> list[tuple[list[nn.Parameter], float]]:
        """Trained parameters, each group with its multiple of the learning rate."""
        raise NotImplementedError
