"""The models that a run starts from and learns from, and the classes that follow from them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import nn

from ..cpp_ops.arguments import MAX_CLASSES
from ..runtime.classes import BACKGROUND, class_key
from ..runtime.console import log
from ..runtime.errors import AdventrtError
from ..runtime.frames import Size
from .checkpoints import Checkpoint, load_checkpoint, untrained_network, wrap_module
from .config import TrainConfig
from .inputs import Inputs
from .methods.remembering import Remembering
from .networks import MODULE, build_network
from .runs import STATE, Run
from .teachers import Teacher, load_teacher

MODULE_KEYS = ("classes", "mean", "std", "bgr", "resize", "output")
"""What `train` is told about an `nn.Module`."""


def _among(names: Iterable[str], others: Iterable[str]) -> NDArray[np.bool_]:
    keys = set(map(class_key, others))
    return np.array([class_key(name) in keys for name in names], bool)


def open_first(name: str, arch: str) -> Checkpoint:
    model = load_checkpoint(name, arch=arch)
    model.check_trainable()
    return model


def own_module(module: nn.Module, size: Size | None, stated: dict[str, Any]) -> Checkpoint:
    unstated: dict[str, Any] = dict.fromkeys(("classes", "mean", "std"))  # it says what is missing
    return wrap_module(module, size=size, **unstated | stated)


def first_to_resume(run: Run, module: nn.Module | None) -> Checkpoint | None:
    """`--init`'s model, unless the saved state holds all that the run still needs of it."""
    config = run.config
    if module is not None or config.arch == MODULE:
        untrained_network(run, module)  # refuses a module that is missing, or not the run's
        assert module is not None and run.module
        return own_module(module, config.size, {key: run.module[key] for key in MODULE_KEYS})
    still_teaches = config.is_source_free or run.kept
    if config.start.init and (still_teaches or not (run.path / STATE).exists()):
        return open_first(config.start.init, config.arch)
    return None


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
    if len(classes) > MAX_CLASSES:
        raise AdventrtError(
            f"the labels and --init's model have {len(classes)} classes together, and the limit "
            f"is {MAX_CLASSES}; set `keep_classes = false` in a recipe"
        )
    if kept:
        log.info(
            f"Keeping {', '.join(kept)} from --init's model, as the labels have none. The source "
            "or the target must show them; `keep_classes = false` in a recipe drops them"
        )
    notices = dict.fromkeys(model.notice for model in (first, teacher) if model and model.notice)
    module = first.module if first else None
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
