"""The models that a run starts from and learns from, and the classes that follow from them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..runtime.classes import BACKGROUND, class_key
from ..runtime.console import log
from ..runtime.errors import AdventrtError
from .checkpoints import Checkpoint, untrained_network
from .config import TrainConfig
from .data.text_files import checked_classes
from .inputs import Inputs
from .methods.remembering import Remembering
from .networks import build_network
from .runs import Run
from .teachers import Teacher, load_teacher


def _among(names: Iterable[str], others: Iterable[str]) -> NDArray[np.bool_]:
    keys = set(map(class_key, others))
    return np.array([class_key(name) in keys for name in names], bool)


def open_teacher(config: TrainConfig, classes: Sequence[str] | None) -> Teacher | None:
    """With `classes`, or else with its own."""
    if not (name := config.adaptation.teacher):
        return None
    teacher = load_teacher(name, classes, config.size)
    if teacher.interface.task != config.task:
        raise AdventrtError(
            f"{name} is for --task {teacher.interface.task}; add that, or give another"
        )
    return teacher


def new_run(path: Path, config: TrainConfig, inputs: Inputs, first: Checkpoint | None) -> Run:
    """Its classes are those that it has labels of, and then the first model's others."""
    teacher = open_teacher(config, None)
    labeller = inputs.source or teacher or first
    assert labeller
    classes = labelled = labeller.classes
    if inputs.source:
        totals = inputs.label_counts.sum(0)
        labelled = tuple(name for name, total in zip(classes, totals, strict=True) if total)
    kept: tuple[str, ...] = ()
    if first and config.start.keep_classes:
        lacked = [name for name in first.classes if not _among([name], labelled)[0]]
        classes += tuple(name for name in lacked if not _among([name], classes)[0])
        kept = tuple(name for name in classes if _among([name], lacked)[0])
        checked_classes(classes, "the labels, with --init's model,", fewest=1)
    if kept:
        log.info(
            f"Keeping {', '.join(kept)} from --init's model, as the labels have none; "
            "set `keep_classes = false` in a recipe to drop them"
        )
    notices = dict.fromkeys(model.notice for model in (first, teacher) if model and model.notice)
    module = getattr(first, "module", None)
    return Run(path, config, classes, "; ".join(notices), kept, module)


def first_model(run: Run, first: Checkpoint | None, *, has_state: bool) -> Checkpoint:
    """The model to train, with the run's classes and size."""
    config = run.config
    if first:
        return replace(first.with_classes(run.classes), size=config.size, notice=run.notice)
    if has_state:
        network = untrained_network(run)
    else:
        weights = config.start.weights or config.start.pretrained
        network = build_network(config.arch, len(run.classes), config.task, pretrained=weights)
    return Checkpoint(network, config.arch, run.classes, config.size, run.notice)


def remembering(run: Run, model: Checkpoint, known: Sequence[str]) -> Remembering:
    """`known` are the first model's classes. A background says nothing against a kept class."""
    new = ~_among(run.classes, [*known, BACKGROUND])
    return Remembering(model.network, _among(run.classes, run.kept).tolist(), new.tolist())
