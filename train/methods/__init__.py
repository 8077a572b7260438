"""The training objective: the source's loss, plus the terms that `--method` names."""

import copy
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from ..config import TrainConfig
from ..data.batches import Batch
from ..losses import class_weights, self_information
from ..networks.network import Network
from .detection import DetectionStep
from .entropy import AdvEnt, ClassPrior, MinEnt
from .restyling import restyled
from .segmentation import SegmentationStep
from .self_training import Distillation, MaskedImages, MixedImages, PseudoLabels, TaughtLabels
from .step import Step, Term

TERMS: dict[str, type[Term]] = {
    "minent": MinEnt,
    "cp": ClassPrior,
    "advent": AdvEnt,
    "pseudo": PseudoLabels,
    "teach": TaughtLabels,
    "guide": TaughtLabels,
    "mix": MixedImages,
    "mic": MaskedImages,
    "distill": Distillation,
}


class Objective(nn.Module):
    """Every pass of a step is inside one `forward`, so DDP sees one forward for each backward."""

    class_weights: Tensor

    def __init__(
        self,
        config: TrainConfig,
        network: Network,
        label_totals: NDArray[np.int64],
        teacher: Network | None = None,
    ) -> None:
        """With no `teacher` or guide, terms that need one get a moving average of the network."""
        super().__init__()
        self.config, self.network = config, network
        network.set_up(config)
        self._averaging = teacher is None and config.teaches_itself
        self.teacher = copy.deepcopy(network) if self._averaging else teacher
        if self.teacher:
            self.teacher.requires_grad_(False)
        weights = class_weights(label_totals, config.class_balance)
        self.register_buffer("class_weights", weights, persistent=False)
        shares = torch.tensor(label_totals / label_totals.sum(), dtype=torch.float32)
        self.terms = nn.ModuleDict(
            {n: TERMS[n](config, shares, network) for n in config.terms if n in TERMS}
        )

    def _term(self, name: str) -> Term:
        term = self.terms[name]
        assert isinstance(term, Term)
        return term

    def optimizers(self) -> list[torch.optim.Optimizer]:
        return [optimizer for name in self.terms for optimizer in self._term(name).optimizers()]

    def step(self, batch: Batch) -> Step:
        kind = DetectionStep if self.network.anchor_plan else SegmentationStep
        return kind(self.config, self.network, self.teacher, batch, self.class_weights)

    def forward(self, batch: Batch, step_index: int) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss, and the step's metrics."""
        active = self.config.terms_at(step_index)
        step = self.step(restyled(batch) if "style" in active else batch)
        main, *auxiliary = step.source_losses()
        losses = [self.config.auxiliary_source_weight * loss for loss in auxiliary]
        losses += [self._term(name).loss(step) for name in self.terms if name in active]
        total = sum(losses, main)
        metrics = {"loss": total, "source_loss": main, **step.metrics}
        if (seen := step.target_prediction()) is not None:
            seen = seen[..., ::2, ::2]
            metrics["target_entropy"] = self_information(seen).sum(1).mean()
            if isinstance(step, SegmentationStep):
                winners = seen == seen.amax(1, keepdim=True)
                metrics["target_shares"] = winners.float().mean((0, 2, 3))
        return total, {name: value.detach() for name, value in metrics.items()}

    @cached_property
    def _teacher_and_student(self) -> list[list[Tensor]]:
        assert self.teacher
        return [
            [value for value in model.state_dict().values() if value.is_floating_point()]
            for model in (self.teacher, self.network)
        ]

    def update_teacher(self) -> None:
        if self._averaging:
            teacher, student = self._teacher_and_student
            get_ema_multi_avg_fn(self.config.teacher_momentum)(teacher, student, None)
