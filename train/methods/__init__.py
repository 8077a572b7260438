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
from ..teachers import Teacher
from .detection import DetectionStep
from .method import TERMS, Method
from .remembering import Remembering
from .segmentation import SegmentationStep
from .step import Step
from .term import Context, Needs, Term


class Objective(nn.Module):
    """Every pass of a step is inside one `forward`, so DDP sees one forward for each backward."""

    class_weights: Tensor
    untaught: Tensor | None

    def __init__(
        self,
        config: TrainConfig,
        network: Network,
        label_totals: NDArray[np.int64],
        teacher: Teacher | None = None,
        *,
        remembering: Remembering | None = None,
        background: int | None = None,
    ) -> None:
        """With no `teacher` or guide, terms that need one get a moving average of the network."""
        super().__init__()
        self.network, self.method = network, Method.of(config)
        self.remembering, self._background = remembering, background
        self._settings, self._momentum = config.losses, config.adaptation.teacher_momentum
        network.set_up(config.network)

        is_taught = bool(self.method.needing(Needs.TEACHER))
        self._averaging = is_taught and not teacher and not self.method.is_guided
        self.teacher = teacher.network if teacher else None
        if self._averaging:
            self.teacher = copy.deepcopy(network).requires_grad_(False)
        untaught = None
        if teacher and teacher.lacks:
            untaught = torch.tensor([name in teacher.lacks for name in teacher.classes])
        elif remembering and self.method.is_guided:  # the guide knows only the source's classes
            untaught = remembering.kept.clone()
        self.register_buffer("untaught", untaught, persistent=False)

        weights = class_weights(label_totals, config.losses.class_balance)
        self.register_buffer("class_weights", weights, persistent=False)
        shares = torch.tensor(label_totals / label_totals.sum(), dtype=torch.float32)
        context = Context(config.terms, network, shares, self.method.names)
        self._terms: dict[str, Term] = {name: TERMS[name](context) for name in self.method.names}
        self.terms = nn.ModuleDict(self._terms)

    def optimizers(self) -> list[torch.optim.Optimizer]:
        return [optimizer for term in self._terms.values() for optimizer in term.optimizers()]

    def step(self, batch: Batch) -> Step:
        kind = DetectionStep if self.network.anchor_plan else SegmentationStep
        return kind(
            settings=self._settings,
            network=self.network,
            teacher=self.teacher,
            batch=batch,
            class_weights=self.class_weights,
            background=self._background,
            kept=self.remembering.kept if self.remembering else None,
            untaught=self.untaught,
        )

    def forward(self, batch: Batch, step_index: int) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss, and the step's metrics."""
        terms = [self._terms[name] for name in self.method.at(step_index)]
        for term in terms:
            batch = term.prepared(batch)
        step, losses = self.step(batch), []
        if batch.source.numel():
            main, *auxiliary = step.source_losses()
            step.metrics["source_loss"] = main
            losses += [main, *(self._settings.auxiliary_source_weight * x for x in auxiliary)]
        losses += [loss for term in terms if (loss := term.loss(step)) is not None]
        if self.remembering:
            losses.append(self.remembering.loss(step))
        total = sum(losses[1:], losses[0])
        metrics = {"loss": total, **step.metrics, **_target_metrics(step)}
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
            get_ema_multi_avg_fn(self._momentum)(teacher, student, None)


def _target_metrics(step: Step) -> dict[str, Tensor]:
    seen = step.target_prediction()
    if seen is None:
        return {}
    seen, inside = seen[..., ::2, ::2], step.inside[:, None, ::2, ::2]
    count = inside.sum().clamp(min=1)
    metrics = {"target_entropy": (self_information(seen) * inside).sum() / count}
    if isinstance(step, SegmentationStep):
        winners = (seen == seen.amax(1, keepdim=True)) & inside
        metrics["target_shares"] = winners.sum((0, 2, 3)) / count
    return metrics
