"""`train`: check the request and the data, set the run up, and save and score its end."""

import shutil
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from safetensors.torch import save

from ..runtime.bundle import DETECT
from ..runtime.classes import class_key
from ..runtime.console import log
from ..runtime.errors import AdventrtError
from ..runtime.files import StrPath, atomic, check_output, clear_output, new_folder, write_json
from ..runtime.media.addresses import check_not_live
from . import runs
from .checkpoints import Checkpoint, load_checkpoint, pick_device
from .config import TrainConfig, resolve_config
from .data import open_data
from .data.batches import Batches
from .data.checking import count_labels
from .data.footage import gather_footage
from .data.labelled import MaskSet
from .data.streets import write_streets
from .evaluation import score
from .guide import Guide
from .loop import fit, load_state
from .methods import Objective
from .networks import build_network
from .networks.network import Network
from .ranks import Ranks, joined
from .runs import Run
from .trainer import Trainer


def train(
    *,
    recipe: StrPath | None = None,
    out: StrPath | None = None,
    resume: StrPath | None = None,
    overwrite: bool = False,
    device: str = "auto",
    **settings: Any,
) -> dict[str, Any]:
    """Train or resume a run. `settings` are the fields of `TrainConfig`.

    Under `torchrun`, ranks other than the first return an empty report.
    """
    with ExitStack() as owner:
        ranks = owner.enter_context(joined(pick_device(device)))
        scratch = owner.enter_context(TemporaryDirectory(prefix="adventrt-"))
        if resume:
            if settings or recipe or out:
                raise AdventrtError(
                    "--resume takes its settings from the run; give it only --device"
                )
            path, config = Path(resume), Run.open(Path(resume)).config
        else:
            config = _checked(resolve_config(recipe, settings))
            if not out and ranks.leads:
                name = f"{config.arch.rpartition('/')[2]}-{config.method}"
                out = owner.enter_context(new_folder(runs.RUNS, name))
            path = ranks.from_leader(Path(out or ""))
            check_output(path, runs.CONTENTS, overwrite=overwrite)
            for model in filter(None, (config.init, config.teacher)):
                if Path(model).resolve().is_relative_to(path.resolve()):
                    raise AdventrtError(f"{model} is inside {path}; choose another --out")
        return _run(config, path, ranks, Path(scratch), resume=bool(resume))


def _run(
    config: TrainConfig, path: Path, ranks: Ranks, scratch: Path, *, resume: bool
) -> dict[str, Any]:
    where = f"{ranks.device}" + f", 1 of {ranks.count}" * (ranks.count > 1)
    log.info(f"Model: {config.arch} at {config.size} | method: {config.method} | device: {where}")
    data = config if config.source else _with_streets(config, scratch)
    source = open_data(config.task, data.source, "train")
    label_counts = count_labels(source)
    val = open_data(config.task, data.val, "val") if data.val else None
    if val:
        val.ids_in(source.classes)
        count_labels(val)
    run = Run(path, config, source.classes)
    if resume and Run.open(path).classes != run.classes:
        raise AdventrtError(f"{data.source}'s classes have changed since {path} began")
    has_state = resume and (path / runs.STATE).exists()
    if ranks.from_leader(has_state) != has_state:
        raise AdventrtError(f"every machine must see the same {path}; put it on a shared drive")

    torch.manual_seed(config.seed)
    network = _first_network(run, load_weights=not has_state)
    teacher = _with_classes(config.teacher, run).network if config.teacher else None
    target = gather_footage(
        data.target if config.terms else (),
        scratch / "frames",
        size=config.size,
        resize_filter=network.resize_filter,
        fps=config.target_fps,
    )
    guide = Guide(config, ranks.device, ranks.count) if "guide" in config.terms else None
    log.info(f"{len(source)} labelled frames, {len(target)} target frames, into {path}")
    trainer = Trainer(Objective(config, network, label_counts.sum(0), teacher), ranks)
    if has_state:
        load_state(trainer, path / runs.STATE)
    elif ranks.leads and not resume:
        if guide:
            guide.load()  # so that a failed download leaves an earlier run whole
        clear_output(path, runs.CONTENTS)
        run.save()
    drawn, logits = target, None
    if guide and isinstance(source, MaskSet) and trainer.step < config.steps:
        drawn = guide.frames_of(target)
        made = guide.label(source, label_counts, drawn, path / runs.GUIDE) if ranks.leads else path
        logits = np.load(path / runs.GUIDE / ranks.from_leader(made).name, mmap_mode="r")
    del guide  # its encoder's memory
    batches = Batches(
        config, source, label_counts, drawn, network.resize_filter, ranks.index, ranks.count, logits
    )
    collapses = fit(trainer, batches, run)
    if not ranks.leads:
        return {}

    model = Checkpoint(network, config.arch, run.classes, config.size)
    report: dict[str, Any] = {"run": str(path), "steps": trainer.step, "collapses": collapses}
    with torch.compiler.set_stance("force_eager"):
        if isinstance(source, MaskSet):
            run.save_baseline(model.baseline(target or [image for image, _ in source.pairs]))
        weights = {name: value.contiguous() for name, value in network.state_dict().items()}
        with atomic(path / runs.WEIGHTS) as file:
            file.write_bytes(save(weights))
        if "guide" in config.terms:  # NFS would refuse, as the file is still mapped
            shutil.rmtree(path / runs.GUIDE, ignore_errors=True)
        if val:
            report["val"] = score([model], val)
            write_json(path / runs.SCORES, report["val"], runs.FORMAT)
    return report


def _checked(config: TrainConfig) -> TrainConfig:
    """With absolute paths, so that the run resumes from any folder."""
    if not config.source and (config.target or config.val):
        raise AdventrtError("--target and --val need labelled frames too; add --source")
    if config.source and config.terms and not config.target:
        raise AdventrtError(f"--method {config.method} adapts to unlabelled frames; add --target")

    def absolute(name: str) -> str:
        check_not_live(name)
        return name and str(Path(name).absolute())

    keys = "source", "val", "init", "teacher", "weights", "guide_weights"
    paths = {key: absolute(getattr(config, key)) for key in keys}
    return replace(config, target=tuple(map(absolute, config.target)), **paths)  # type: ignore[arg-type]


def _with_streets(config: TrainConfig, folder: Path) -> TrainConfig:
    log.info("No --source given: using generated street scenes, clear to fog")
    clear, fog, val = (str(folder / name) for name in ("clear", "fog", "val"))
    frames = min(config.steps * config.batch, 200)
    write = partial(write_streets, size=config.size, boxes=config.task == DETECT)
    write(Path(clear), frames, fog=False, seed=0)
    write(Path(fog), frames, fog=True, seed=1)
    write(Path(val), min(frames, 40), fog=True, seed=2)
    return replace(config, source=clear, target=(fog,), val=val)


def _with_classes(name: str, run: Run) -> Checkpoint:
    model = load_checkpoint(name)
    if model.interface.task != run.config.task:
        raise AdventrtError(
            f"{name} is for --task {model.interface.task}; add that, or give another"
        )
    if list(map(class_key, model.classes)) != list(map(class_key, run.classes)):
        raise AdventrtError(
            f"{name} has the classes {', '.join(model.classes)}; "
            "the source must have the same, in that order"
        )
    return model


def _first_network(run: Run, *, load_weights: bool) -> Network:
    config = run.config
    if not (config.init and load_weights):
        start = (config.weights or config.pretrained) if load_weights else False
        return build_network(config.arch, len(run.classes), config.task, pretrained=start)
    model = _with_classes(config.init, run)
    if model.arch != config.arch:
        raise AdventrtError(f"--init {config.init} is a {model.arch}; add --arch {model.arch}")
    return model.network
