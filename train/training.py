"""`train`: check the data, run the loop, and keep the run's folder resumable."""

import ctypes
import platform
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from safetensors.torch import save
from torch.utils.data import DataLoader

from ..cpp_ops.cpu import usable_cores
from ..runtime.classes import class_key
from ..runtime.console import log, progress
from ..runtime.errors import AdventrtError, reason
from ..runtime.files import atomic, check_output, clear_output, unused_path, write_json
from ..runtime.interrupts import deferred_interrupts
from ..runtime.sources import StrPath
from . import runs
from .checkpoints import Checkpoint, load_checkpoint, pick_device
from .config import TrainConfig, resolve_config
from .data.batches import Batches
from .data.footage import gather_footage
from .data.labelled import LabelledFolder
from .data.streets import write_streets
from .evaluation import score
from .history import History
from .networks import build_segmenter
from .networks.segmenter import Segmenter
from .runs import Run
from .trainer import Trainer

_LOG_EVERY = 50


def train(
    *,
    recipe: StrPath | None = None,
    out: StrPath | None = None,
    resume: StrPath | None = None,
    overwrite: bool = False,
    device: str = "auto",
    **settings: Any,
) -> dict[str, Any]:
    """Train or resume a run. `settings` are the fields of `TrainConfig`."""
    chosen = pick_device(device)
    if resume:
        if settings or recipe or out:
            raise AdventrtError("--resume takes its settings from the run; give it only --device")
        path, config = Path(resume), Run.open(Path(resume)).config
    else:
        config = _checked(resolve_config(recipe, settings))
        path = Path(out) if out else unused_path(runs.RUNS, f"{config.arch}-{config.method}")
        check_output(path, runs.CONTENTS, overwrite=overwrite)
        if config.init and Path(config.init).resolve().is_relative_to(path.resolve()):
            raise AdventrtError(f"--init is inside {path}; choose another --out")
    log.info(f"Model: {config.arch} at {config.size} | method: {config.method} | device: {chosen}")

    with TemporaryDirectory(prefix="adventrt-") as scratch:
        data = config if config.source else _with_streets(config, Path(scratch))
        source = LabelledFolder(data.source)
        pixel_counts = source.count_pixels()
        val = LabelledFolder(data.val) if data.val else None
        if val:
            val.ids_in(source.classes)
            val.count_pixels()
        if resume and Run.open(path).classes != source.classes:
            raise AdventrtError(f"{data.source}'s classes have changed since {path} began")
        resumed = bool(resume) and (path / runs.STATE).exists()
        network = _first_network(config, source.classes, load_weights=not resumed)
        target = gather_footage(
            data.target if config.method != "source" else (),
            Path(scratch) / "frames",
            size=config.size,
            resize_filter=network.resize_filter,
            fps=config.target_fps,
        )
        log.info(f"{len(source)} labelled frames, {len(target)} target frames, into {path}")

        trainer = Trainer(config, network, pixel_counts.sum(0), chosen)
        if resumed:
            _load_state(trainer, path / runs.STATE)
        elif not resume:
            clear_output(path, runs.CONTENTS)
            Run(path, config, source.classes).save()
        _fit(trainer, Batches(config, source, pixel_counts, target, network.resize_filter), path)

        weights = {name: value.contiguous() for name, value in network.state_dict().items()}
        with atomic(path / runs.WEIGHTS) as file:
            file.write_bytes(save(weights))
        report: dict[str, Any] = {"run": str(path), "steps": trainer.step}
        if val:
            checkpoint = Checkpoint(network, config.arch, source.classes, config.size)
            report["val"] = score([checkpoint], val)
            write_json(path / runs.SCORES, report["val"], runs.FORMAT)
        return report


def _checked(config: TrainConfig) -> TrainConfig:
    """With absolute paths, so that the run resumes from any folder."""
    if not config.source and (config.target or config.val):
        raise AdventrtError("--target and --val need labelled frames too; add --source")
    if config.source and config.method != "source" and not config.target:
        raise AdventrtError(f"--method {config.method} adapts to unlabelled frames; add --target")
    if config.method == "mix" and config.source_size not in (None, config.size):
        raise AdventrtError(
            "--method mix pastes source into target; give both one size with --size"
        )

    def absolute(name: str) -> str:
        return name and str(Path(name).absolute())

    return replace(
        config,
        source=absolute(config.source),
        target=tuple(map(absolute, config.target)),
        val=absolute(config.val),
        init=absolute(config.init),
    )


def _with_streets(config: TrainConfig, folder: Path) -> TrainConfig:
    log.info("No --source given: using generated street scenes, clear to fog")
    clear, fog, val = (str(folder / name) for name in ("clear", "fog", "val"))
    frames = min(config.steps * config.batch, 200)
    write_streets(Path(clear), frames, config.size, fog=False, seed=0)
    write_streets(Path(fog), frames, config.size, fog=True, seed=1)
    write_streets(Path(val), min(frames, 40), config.size, fog=True, seed=2)
    return replace(config, source=clear, target=(fog,), val=val)


def _first_network(
    config: TrainConfig, classes: tuple[str, ...], *, load_weights: bool
) -> Segmenter:
    torch.manual_seed(config.seed)
    if not (config.init and load_weights):
        pretrained = config.pretrained and load_weights
        return build_segmenter(config.arch, len(classes), pretrained=pretrained)
    start = load_checkpoint(config.init)
    if start.arch != config.arch:
        raise AdventrtError(f"--init {config.init} is a {start.arch}; add --arch {start.arch}")
    if list(map(class_key, start.classes)) != list(map(class_key, classes)):
        raise AdventrtError(
            f"--init {config.init} has the classes {', '.join(start.classes)}; "
            "the source's classes.txt must list the same, in that order"
        )
    return start.network


def _load_state(trainer: Trainer, file: Path) -> None:
    try:
        trainer.load_state_dict(torch.load(file, map_location="cpu", weights_only=True))
    except Exception as error:  # a damaged archive can raise anything
        raise AdventrtError(
            f"{file} is damaged ({reason(error)}); delete it to start the run again"
        ) from error


def _keep_freed_memory() -> None:
    """glibc unmaps each large tensor and faults it in again, which costs a third of a CPU step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(mmap_max, 0)
        mallopt(trim_threshold, 2**31 - 1)


def _fit(trainer: Trainer, batches: Batches, path: Path) -> None:
    config, on_gpu = trainer.config, trainer.device.type == "cuda"
    if not on_gpu:
        _keep_freed_memory()
    loader = DataLoader(
        batches,
        batch_size=None,
        sampler=range(trainer.step, config.steps),
        num_workers=min(usable_cores() - 1, 8) if on_gpu else 0,
        pin_memory=on_gpu,
    )
    with (
        closing(History(path, trainer.step)) as history,
        progress("Training", config.steps, trainer.step) as advance,
        deferred_interrupts() as interrupted,
    ):
        for batch in loader:
            history.add(trainer.train_step(batch))
            advance()
            stopping = interrupted() or trainer.step == config.steps
            if stopping or trainer.step % _LOG_EVERY == 0:
                means = ", ".join(f"{k} {v:.3g}" for k, v in history.flush(trainer.step).items())
                log.info(f"Step {trainer.step} of {config.steps}: {means}")
            if stopping or trainer.step % config.save_every == 0:
                with atomic(path / runs.STATE) as file:
                    torch.save(trainer.state_dict(), file)
            if stopping:
                break
    if trainer.step < config.steps:
        log.warning(f"Stopped at step {trainer.step}; go on with `adventrt train --resume {path}`")
        raise KeyboardInterrupt
