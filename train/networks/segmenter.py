"""What every segmentation network here has in common."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from ...cpp_ops.plans import Filter


class Segmenter(nn.Module):
    """Maps Nx3xHxW RGB in 0..255 to stride-8 logits: the main head's, then any auxiliary head's."""

    align_corners: ClassVar[bool]
    resize_filter: ClassVar[Filter]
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

    def use_heads(self, count: int) -> None:
        """Train with at most this many heads."""

    def forward(self, rgb: Tensor) -> list[Tensor]:
        normalised = (rgb - self.mean) / self.std
        auxiliary = self.training and self.head_count > 1
        return self.heads(normalised.flip(1) if self.bgr else normalised, auxiliary=auxiliary)

    def heads(self, normalised: Tensor, *, auxiliary: bool) -> list[Tensor]:
        raise NotImplementedError

    def parameter_groups(self) -> list[tuple[list[nn.Parameter], float]]:
        """Trained parameters, each group with its multiple of the learning rate."""
        raise NotImplementedError
