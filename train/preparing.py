"""All that comes before the first step. It writes only under the run's `PREPARED` folder."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from ..runtime.console import log
from ..runtime.errors import AdventrtError
from ..runtime.monitor.ranking import evenly
from . import guide, runs
from .checkpoints import Checkpoint
from .config import NO_ENCODER
from .data.batches import Batches, count_guesses
from .data.footage import Footage, Picture
from .data.labelled import MaskSet
from .guide.encoder import Encoder
from .guide.from_model import FromModel
from .guide.from_source import FromSource
from .inputs import Inputs
from .methods import Objective
from .methods.method import Method
from .ranks import Ranks
from .runs import Run
from .starting import first_model, open_teacher, remembering
from .state import State, blaming, read_state
from .trainer import Trainer

_SAMPLED_FRAMES = 16  # to learn a domain's statistics from


@dataclass(frozen=True)
class Prepared:
    model: Checkpoint
    trainer: Trainer
    batches: Batches
    label_totals: NDArray[np.int64]
    """By class: the source's, or else those of the first labels for the target."""
    target: list[Picture]


def source_pictures(inputs: Inputs, most: int) -> list[Picture]:
    frames = (
        [(frame.image, frame.camera) for frame in inputs.source.frames] if inputs.source else []
    )
    return [Picture.of(image, camera) for image, camera in evenly(frames, most)]


def _state(run: Run, ranks: Ranks) -> State | None:
    file = run.path / runs.STATE
    if ranks.from_leader(file.exists) != file.exists():
        raise AdventrtError(f"every machine must see the same {run.path}; put it on a shared drive")
    return read_state(file) if file.exists() else None


def _target(run: Run, inputs: Inputs, model: Checkpoint) -> list[Picture]:
    footage = Footage(
        folder=run.path.absolute() / runs.PREPARED,
        size=model.size,
        resize_filter=model.network.resize_filter,
        fps=run.config.data.target_fps,
    )
    return [x for name, camera in inputs.target for x in footage.pictures(name, camera)]


def _labeller(run: Run, inputs: Inputs, model: Checkpoint, ranks: Ranks) -> guide.Labeller:
    config, encoder = run.config, Encoder(run.config.guide, ranks.device)
    if isinstance(inputs.source, MaskSet):
        return FromSource(
            encoder=encoder,
            source=inputs.source,
            label_counts=inputs.label_counts,
            size=config.size,
            most_frames=guide.most_frames(config, ranks.count),
            most_steps=config.schedule.steps,
            seed=config.seed,
        )
    return FromModel(
        model=model,
        encoder=None if encoder.name == NO_ENCODER else encoder,
        mirrors=config.views.augment != "none",
        reshapes=config.views.crop is not None,
    )


def _guided(
    batches: Batches, run: Run, labeller: guide.Labeller, ranks: Ranks, *, resume: bool
) -> Batches:
    """From only the pictures that the guide labels, and with its logits."""
    target = batches.target
    drawn = evenly(target, guide.most_frames(run.config, ranks.count))

    def label() -> Path:
        earlier = resume and guide.earlier_labels(target, len(drawn), run.path / runs.EARLIER_GUIDE)
        with torch.random.fork_rng([]):
            return earlier or guide.label(labeller, drawn, run.path / runs.PREPARED)

    return replace(batches, target=drawn, guide=guide.open_labels(ranks.from_leader(label)))


def _label_totals(batches: Batches, labeller: Checkpoint) -> NDArray[np.int64]:
    if batches.source:
        counts = batches.label_counts
    elif batches.guide is not None:
        counts = count_guesses(batches.guide, batches.target)
    elif labeller.network.anchor_plan:  # nothing weighs a detector's classes
        counts = np.ones((1, len(labeller.classes)), np.int64)
    else:
        pictures = evenly(batches.target, _SAMPLED_FRAMES)
        frames = (x.read(labeller.size, labeller.network.resize_filter) for x in pictures)
        counts = count_guesses(map(labeller.logits, frames), pictures)
    return np.asarray(counts.sum(0))


def _batches(
    run: Run, inputs: Inputs, model: Checkpoint, target: list[Picture], ranks: Ranks
) -> Batches:
    config, method = run.config, Method.of(run.config)
    return Batches(
        settings=config.views,
        size=config.size,
        resize_filter=model.network.resize_filter,
        seed=config.seed,
        source=inputs.source,
        label_counts=inputs.label_counts,
        target=target,
        first_target_step=min(map(method.start_of, method.names), default=0),
        rank=ranks.index,
        ranks=ranks.count,
    )


def prepare(
    run: Run, inputs: Inputs, first: Checkpoint | None, ranks: Ranks, *, resume: bool
) -> Prepared:
    """`first` is `--init`'s model."""
    config, method = run.config, Method.of(run.config)
    state = _state(run, ranks) if resume else None
    torch.manual_seed(config.seed)
    model = first_model(run, first, has_state=state is not None)
    teacher = open_teacher(config, run.classes)
    target = ranks.from_leader(partial(_target, run, inputs, model)) if method.names else []
    labelled = len(inputs.source or ())
    log.info(f"{labelled} labelled frames, {len(target)} target frames, into {run.path}")
    if model.network.folded_norms:
        seen = source_pictures(inputs, _SAMPLED_FRAMES) + evenly(target, _SAMPLED_FRAMES)
        model.restore_norms([x.read(model.size, model.network.resize_filter) for x in seen])
    model.network.to(ranks.device)

    batches = _batches(run, inputs, model, target, ranks)
    if method.is_guided and not (state and state["step"] >= config.schedule.steps):
        batches = _guided(batches, run, _labeller(run, inputs, model, ranks), ranks, resume=resume)
    totals = _label_totals(batches, teacher or model)
    objective = Objective(
        config,
        model.network,
        totals,
        teacher,
        remembering=remembering(run, model, first.classes) if first and run.kept else None,
        background=inputs.source.background if isinstance(inputs.source, MaskSet) else None,
    )
    trainer = Trainer(config, objective, ranks)
    if state:
        with blaming(run.path / runs.STATE):
            trainer.load_state_dict(state)
    return Prepared(model, trainer, batches, totals, target)
