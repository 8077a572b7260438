"""What every network here has in common."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from ...cpp_ops.plans import Filter, Shape
from ...runtime.bundle import CORNER_ROWS
from ...runtime.frames import Logits, Rgb
from ..config import NetworkSettings
from .anchors import AnchorPlan, Anchors

ABSENT_LOGIT = -1000.0
"""What a teacher answers for a class that it lacks."""
BACKGROUND_LEAD = 5.0
"""In logits, over a detector's new class, so that the first steps are not spent learning it."""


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
    takes_any_size = True
    folded_norms: tuple[str, ...] = ()
    """The BatchNorm layers that came from a bundle, and have no statistics of their own yet."""
    settings = NetworkSettings(encoder_rate=1.0, freeze_encoder_norms=False)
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

    def set_up(self, settings: NetworkSettings) -> None:
        """Take a run's settings. Those that do not concern this kind of network do nothing."""
        self.settings = settings

    def pretrained_parts(self) -> list[nn.Module]:
        """What `freeze_encoder_norms` keeps in evaluation mode."""
        return []

    def train(self, mode: bool = True) -> "Network":
        super().train(mode)
        frozen = self.pretrained_parts() if self.settings.freeze_encoder_norms else []
        if self.settings.freeze_norms:
            frozen += [part for part in self.modules() if isinstance(part, _BatchNorm)]
        for part in frozen:
            part.eval()
        return self

    def forward(self, rgb: Tensor) -> list[Tensor]:
        if self.training and self.folded_norms:
            raise RuntimeError("call Checkpoint.restore_norms before training a bundle's network")
        normalised = (rgb - self.mean) / self.std
        auxiliary = self.training and self.head_count > 1
        return self.heads(normalised.flip(1) if self.bgr else normalised, auxiliary=auxiliary)

    def heads(self, normalised: Tensor, *, auxiliary: bool) -> list[Tensor]:
        raise NotImplementedError

    def batch_of(self, frame: Rgb) -> Tensor:
        return torch.tensor(frame, device=self.mean.device)[None].permute(0, 3, 1, 2).float()

    @torch.no_grad()
    def answer(self, frame: Rgb) -> Logits:
        """What its bundle would give, for a frame that has the input's size already."""
        output = self.reader(frame.shape[:2])(self.eval()(self.batch_of(frame)))
        return np.ascontiguousarray(output[0].cpu().numpy())

    def class_layers(self) -> list[nn.Conv2d]:
        """The convolutions that give the logits. A detector has one for each map."""
        raise NotImplementedError

    @torch.no_grad()
    def select_classes(self, rows: Sequence[int | None], *, trainable: bool) -> None:
        """Keep the classes at `rows`, in that order. None stands for a class that it never learnt.

        If that is `trainable`, it starts as the mean of the others, and so wins no pixel at first.
        """
        plan, layers = self.anchor_plan, self.class_layers()
        first, lead = (CORNER_ROWS + 1, BACKGROUND_LEAD) if plan else (0, 0.0)

        def selected(values: Tensor, kinds: int, start: float) -> nn.Parameter:
            by_row = values.unflatten(0, (-1, kinds))
            classes = by_row[first:]
            new = (classes.mean(0) if trainable else torch.zeros_like(classes[0])) + start
            chosen = [*by_row[:first], *(new if row is None else classes[row] for row in rows)]
            return nn.Parameter(torch.cat(chosen))

        for layer, kinds in zip(layers, plan.per_cell if plan else [1] * len(layers), strict=True):
            bias = layer.weight.new_zeros(len(layer.weight)) if layer.bias is None else layer.bias
            layer.weight = selected(layer.weight, kinds, 0)
            layer.bias = selected(bias, kinds, -lead if trainable else ABSENT_LOGIT)
            layer.out_channels = len(layer.weight)

    def parameter_groups(self) -> list[tuple[list[nn.Parameter], float]]:
        """Trained parameters, each group with its multiple of the learning rate."""
        raise NotImplementedError
