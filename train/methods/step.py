"""What the terms of one step share. Each forward pass is made once, when first asked for."""

from dataclasses import dataclass, field
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..config import TrainConfig
from ..data.batches import Batch
from ..networks.segmenter import Segmenter


@dataclass
class Step:
    """Predictions are float32 log-probabilities, by head, at one pixel in `loss_stride`."""

    network: Segmenter
    teacher: Segmenter | None
    batch: Batch
    loss_stride: int
    class_weights: Tensor | None = None
    metrics: dict[str, Tensor] = field(default_factory=dict)

    def predict(self, rgb: Tensor, network: Segmenter | None = None) -> list[Tensor]:
        """For NxHxWx3 images."""
        network = network or self.network
        size = [-(-side // self.loss_stride) for side in rgb.shape[1:3]]
        return [
            F.interpolate(
                logits.float().contiguous(),
                size,
                mode="bilinear",
                align_corners=network.align_corners,
            ).log_softmax(1)
            for logits in network(rgb.permute(0, 3, 1, 2).float())
        ]

    def on_loss_grid(self, mask: Tensor) -> Tensor:
        return mask[:, :: self.loss_stride, :: self.loss_stride]

    @cached_property
    def source(self) -> list[Tensor]:
        return self.predict(self.batch.source)

    @cached_property
    def target(self) -> list[Tensor]:
        return self.predict(self.batch.target)

    @cached_property
    def taught(self) -> Tensor:
        """The teacher's main head, on the target views without their change of look."""
        assert self.teacher
        with torch.no_grad():
            return self.predict(self.batch.target_clean, self.teacher.eval())[0]

    @cached_property
    def inside(self) -> Tensor:
        """The target's pixels that are not padding."""
        return ~self.on_loss_grid(self.batch.target_padding)

    def mean_inside(self, values: Tensor) -> Tensor:
        return (values * self.inside).sum() / self.inside.sum()

    def target_prediction(self) -> Tensor | None:
        """Whichever prediction on the target has been made already."""
        made = vars(self)
        return made["target"][0].detach() if "target" in made else made.get("taught")


class Term(nn.Module):
    """One part of the target's loss. One that has parameters also brings their optimiser."""

    def __init__(self, config: TrainConfig, source_shares: Tensor, heads: int) -> None:
        super().__init__()
        self.config = config
        self.head_weights = (config.target_weight, config.auxiliary_target_weight)[:heads]

    def loss(self, step: Step) -> Tensor:
        raise NotImplementedError

    def optimizers(self) -> list[torch.optim.Optimizer]:
        return []
