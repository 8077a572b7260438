"""`train`: check the request, own the folder, run the loop, and save and score its end."""

import errno
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ..runtime.baseline import Baseline, Statistics
from ..runtime.bundle import SEGMENT
from ..runtime.console import log
from ..runtime.errors import AdventrtError, reason
from ..runtime.files import (
    StrPath,
    check_output,
    claimed,
    clear_output,
    new_folder,
    remove,
    write_json,
)
from ..runtime.interrupts import terminate_as_interrupt
from ..runtime.monitor.ranking import evenly
from ..runtime.monitor.statistics import THUMBNAIL, measure
from . import runs
from .checkpoints import Checkpoint, pick_device
from .config import TrainConfig
from .data.footage import Picture
from .defaults import chosen_settings, with_defaults
from .evaluation import score
from .inputs import Inputs, absolute, generated_streets, open_inputs, with_absolute_paths
from .loop import fit
from .methods.method import Method
from .networks import MODULE
from .preparing import Prepared, prepare, source_pictures
from .process import training_settings
from .ranks import Ranks, joined
from .runs import Run
from .starting import MODULE_KEYS, first_to_resume, new_run, open_first, own_module

Report = dict[str, Any]
_BASELINE_FRAMES = 64
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def train(
    *,
    recipe: StrPath | None = None,
    out: StrPath | None = None,
    resume: StrPath | None = None,
    overwrite: bool = False,
    device: str = "auto",
    **settings: Any,
) -> Report:
    """Train a segmenter or a detector, adapt it to unlabelled footage, or resume a run.

        train(source="labelled", target=["fog.mp4", "night"], val="labelled-fog")
        train(init="starter", target="fog.mp4")  # with no labels at all

    recipe: a TOML file of settings, or the name of a shipped one.
    out: the run's folder; by default a new one under `runs/`.
    resume: a stopped run to go on with. It has its settings already.
    overwrite: replace an earlier run in `out`.
    device: `auto`, `cpu`, `cuda` or `cuda:N`.
    settings: any of a recipe's keys, which `adventrt.train.config` explains. The main ones are
        `source`, `target`, `val`, `init`, `teacher`, `task`, `method`, `arch`, `size` and `steps`.

    `init` may also be an `nn.Module` that maps images to logits. A copy of it is trained, which
    `trained_module` gives back. It needs `classes`, `mean`, `std` and `size`, and takes `bgr`,
    `resize` and `output`, all as `checkpoints.wrap_module` explains them. A run holds no code, so
    to resume one, give the module again.

        train(init=unet, classes=("other", "road"), mean=0, std=255, size="640x352", target="a.mp4")
        train(resume="runs/module-guide+minent", init=unet)

    The report has `run`, `steps`, `collapses`, and `val`'s scores. Under `torchrun`, ranks other
    than the first return an empty one.
    """
    module = settings.pop("init") if isinstance(settings.get("init"), nn.Module) else None
    with ExitStack() as owner:
        owner.enter_context(terminate_as_interrupt())
        ranks = owner.enter_context(joined(pick_device(device)))
        owner.enter_context(training_settings(ranks.device))
        if resume:
            if settings or recipe or out:
                raise AdventrtError(
                    "--resume takes its settings from the run; give it only --device"
                )
            run = Run.open(Path(resume))
            ranks.from_leader(lambda: owner.enter_context(claimed(run.path)))
            with _room_in(run.path):
                return _resume(run, module, ranks)
        config, first = _request(recipe, settings, module)
        path = ranks.from_leader(partial(_own_folder, owner, config, out, overwrite=overwrite))
        with _room_in(path):
            return _begin(path, config, first, ranks)


def _request(
    recipe: StrPath | None, flags: dict[str, Any], module: nn.Module | None
) -> tuple[TrainConfig, Checkpoint | None]:
    """A new run's settings, and the model that it starts from."""
    if module is None:
        chosen = chosen_settings(recipe, flags)
        first = open_first(chosen["init"], chosen.get("arch", "")) if chosen.get("init") else None
    else:
        stated = {key: flags.pop(key) for key in MODULE_KEYS if key in flags}
        chosen = chosen_settings(recipe, flags | {"init": MODULE})
        first = own_module(module, chosen.get("size"), stated)
    return _checked(with_defaults(chosen, first)), first


def _checked(config: TrainConfig) -> TrainConfig:
    """With absolute paths, so that the run resumes from any folder."""
    data, start, method = config.data, config.start, config.adaptation.method
    if not data.source and not config.is_source_free and (data.target or data.val):
        raise AdventrtError(
            "there is nothing to learn from; add --source, or give --target and a model to adapt "
            "with --init"
        )
    terms = Method.of(config).names
    if data.source and terms and not data.target:
        raise AdventrtError(f"--method {method} adapts to unlabelled frames; add --target")
    if config.is_source_free and not terms:
        raise AdventrtError(f"--method {method} learns from labelled frames alone; add --source")

    def model(name: str) -> str:
        return name if name == "starter" else absolute(name)

    init = start.init if config.arch == MODULE else model(start.init)
    return replace(
        config,
        data=with_absolute_paths(data),
        start=replace(start, init=init, weights=absolute(start.weights)),
        adaptation=replace(config.adaptation, teacher=model(config.adaptation.teacher)),
        guide=replace(config.guide, guide_weights=absolute(config.guide.guide_weights)),
    )


def _own_folder(
    owner: ExitStack, config: TrainConfig, out: StrPath | None, *, overwrite: bool
) -> Path:
    if not out:
        name = f"{config.arch.rpartition('/')[2]}-{config.adaptation.method}"
        out = owner.enter_context(new_folder(runs.RUNS, name))
    path = owner.enter_context(claimed(Path(out)))
    check_output(path, runs.CONTENTS, overwrite=overwrite)
    for model in (config.start.init, config.adaptation.teacher):
        if Path(model).is_absolute() and Path(model).resolve().is_relative_to(path.resolve()):
            raise AdventrtError(f"{model} is inside {path}; choose another --out")
    return path


@contextmanager
def _room_in(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        has_begun = (path / runs.CONFIG).exists() and (path / runs.PREPARED).exists()
        then = f"run `adventrt train --resume {path}`" if has_begun else "try again"
        raise AdventrtError(
            f"there is no room to write in {path} ({reason(error)}); free some, and {then}"
        ) from error


def _open_inputs(path: Path, config: TrainConfig, ranks: Ranks) -> Inputs:
    where = f"{ranks.device}, 1 of {ranks.count}" if ranks.count > 1 else ranks.device
    method = config.adaptation.method
    log.info(f"Model: {config.arch} at {config.size} | method: {method} | device: {where}")
    ranks.from_leader(partial((path / runs.PREPARED).mkdir, exist_ok=True))
    data = config.data
    if not data.source and not config.is_source_free:
        folder = path.absolute() / runs.PREPARED / "streets"
        data = ranks.from_leader(partial(generated_streets, config, folder))
    return open_inputs(data, config.task)


def _begin(path: Path, config: TrainConfig, first: Checkpoint | None, ranks: Ranks) -> Report:
    """An earlier run in the folder stays whole until this one is ready for its first step."""
    ranks.from_leader(partial(remove, path / runs.PREPARED))
    try:
        inputs = _open_inputs(path, config, ranks)
        run = new_run(path, config, inputs, first)
        inputs = inputs.in_classes(run.classes)
        prepared = prepare(run, inputs, first, ranks, resume=False)
        if ranks.leads:
            clear_output(path, runs.CONTENTS)
            run.save()
    except BaseException:
        if ranks.leads:
            shutil.rmtree(path / runs.PREPARED, ignore_errors=True)
        raise
    return _run(run, inputs, prepared, ranks)


def _resume(run: Run, module: nn.Module | None, ranks: Ranks) -> Report:
    first = first_to_resume(run, module)
    inputs = _open_inputs(run.path, run.config, ranks)
    if inputs.source:
        own = inputs.source.classes
        if own != run.classes[: len(own)] or not set(run.classes[len(own) :]) <= set(run.kept):
            raise AdventrtError(
                f"{inputs.source.name}'s classes have changed since {run.path} began"
            )
    inputs = inputs.in_classes(run.classes)
    return _run(run, inputs, prepare(run, inputs, first, ranks, resume=True), ranks)


def _run(run: Run, inputs: Inputs, prepared: Prepared, ranks: Ranks) -> Report:
    model, trainer = prepared.model, prepared.trainer
    collapses = fit(trainer, prepared.batches, run, prepared.label_totals)
    if not ranks.leads:
        return {}
    report: Report = {"run": str(run.path), "steps": trainer.step, "collapses": collapses}
    with torch.compiler.set_stance("force_eager"):
        if run.config.task == SEGMENT:
            pictures = prepared.target or source_pictures(inputs, _BASELINE_FRAMES)
            statistics = (_statistics(model, x) for x in evenly(pictures, _BASELINE_FRAMES))
            run.save_baseline(Baseline.of_statistics(statistics))
        model.save(run.path)
        if inputs.val:
            report["val"] = score([model], inputs.val)
            write_json(run.path / runs.SCORES, report["val"], runs.FORMAT)
    for name in (runs.PREPARED, runs.EARLIER_GUIDE):
        shutil.rmtree(run.path / name, ignore_errors=True)  # NFS refuses while a file is mapped
    return report


def _statistics(model: Checkpoint, picture: Picture) -> Statistics:
    rgb = picture.read(model.size, model.network.resize_filter)
    return measure(rgb, model.logits(rgb), model.network.align_corners, picture.scene(THUMBNAIL))
