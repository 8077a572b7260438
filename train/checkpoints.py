"""Trained networks in PyTorch: from one of our runs, or from a published ADVENT file."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from ..cpp_ops import resize
from ..runtime.baseline import Baseline
from ..runtime.bundle import DETECT, SEGMENT, Interface
from ..runtime.classes import CITYSCAPES, SYNTHIA
from ..runtime.console import log
from ..runtime.errors import AdventrtError, reason
from ..runtime.files import StrPath
from ..runtime.frames import Rgb, Size
from ..runtime.media.images import read_rgb
from ..runtime.monitor.ranking import evenly
from ..runtime.monitor.statistics import measure_baseline
from ..runtime.predictor import parse_device
from .networks import DEEPLAB, build_network
from .networks.network import Network
from .runs import CONFIG, WEIGHTS, Run

_BASELINE_FRAMES = 64
_PUBLISHED_SIZE = Size(1024, 512)
_PUBLISHED_CLASSES = {19: tuple(CITYSCAPES), 16: SYNTHIA}


def pick_device(name: str) -> torch.device:
    kind, ordinal = parse_device(name)
    if kind == "cpu" or (kind == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if ordinal >= torch.cuda.device_count():
        raise AdventrtError(
            f"--device {name}: PyTorch sees {torch.cuda.device_count()} GPUs; use --device cpu"
        )
    return torch.device("cuda", ordinal)


@dataclass(frozen=True)
class Checkpoint:
    network: Network
    arch: str
    classes: tuple[str, ...]
    size: Size

    @property
    def interface(self) -> Interface:
        return Interface(
            classes=self.classes,
            input_size=self.size,
            resize_filter=self.network.resize_filter,
            align_corners=self.network.align_corners,
            task=DETECT if self.network.anchor_plan else SEGMENT,
        )

    @torch.inference_mode()
    def logits(self, rgb: Rgb) -> NDArray[np.float32]:
        """What its bundle would give, for a frame of any size."""
        resized = torch.tensor(resize(rgb, self.size.shape, self.network.resize_filter))
        batch = resized.to(self.network.mean.device)[None].permute(0, 3, 1, 2).float()
        output = self.network.reader(self.size.shape)(self.network.eval()(batch))
        return np.ascontiguousarray(output[0].cpu().numpy())

    def baseline(self, images: Sequence[Path]) -> Baseline:
        """Of a few of the images, evenly spread."""
        chosen = map(read_rgb, evenly(images, _BASELINE_FRAMES))
        inputs = [resize(rgb, self.size.shape, self.network.resize_filter) for rgb in chosen]
        return measure_baseline(inputs, self.logits, self.network.align_corners)


def _drop_untrained_branches(state: dict[str, Tensor], path: Path) -> None:
    """AdaptSegNet's files have ADVENT's keys, but it ran only the first two branches of a head.

    The other two never got a gradient or weight decay, so they still have their initial spread.
    """

    def untouched(branch: int) -> bool:
        return abs(state[f"layer6.conv2d_list.{branch}.weight"].std().item() / 0.01 - 1) < 0.005

    if untouched(2) and untouched(3) and not (untouched(0) and untouched(1)):
        log.warning(f"{path}: two head branches are untrained, as in AdaptSegNet; leaving them out")
        for key, value in state.items():
            if ".conv2d_list.2." in key or ".conv2d_list.3." in key:
                value.zero_()


def _load_published(path: Path, size: Size | None) -> Checkpoint:
    try:
        saved = torch.load(path, map_location="cpu", weights_only=True)
        state = {key.removeprefix("module."): value for key, value in saved.items()}
        count = len(state["layer6.conv2d_list.0.bias"])
        _drop_untrained_branches(state, path)
        network = build_network(DEEPLAB, count)
        network.load_state_dict(state)
    except Exception as error:  # unpickling a stranger's file can raise anything
        raise AdventrtError(
            f"{path} is not an ADVENT DeepLab-v2 ResNet-101 state dict "
            f"({type(error).__name__}: {reason(error)[:80]}); give a run, a bundle or such a .pth"
        ) from error
    classes = _PUBLISHED_CLASSES.get(count, tuple(f"class {index}" for index in range(count)))
    return Checkpoint(network.eval(), DEEPLAB, classes, size or _PUBLISHED_SIZE)


def load_checkpoint(name: StrPath, size: Size | None = None) -> Checkpoint:
    """Load a run's folder or a published `.pth`; `size` replaces its input size."""
    path = Path(name)
    if path.is_file() and path.name != WEIGHTS:
        return _load_published(path, size)
    folder = path.parent if path.name == WEIGHTS else path
    if not (folder / CONFIG).is_file():
        raise AdventrtError(f"{path} is not a run or a published .pth; check the path")
    if not (folder / WEIGHTS).is_file():
        raise AdventrtError(f"{folder} has not finished; run `adventrt train --resume {folder}`")
    run = Run.open(folder)
    run.config.check_sizes(size or run.config.size)
    network = build_network(run.config.arch, len(run.classes), run.config.task)
    try:
        network.load_state_dict(load_file(folder / WEIGHTS))
    except (SafetensorError, RuntimeError) as error:
        raise AdventrtError(
            f"{folder / WEIGHTS} is damaged ({reason(error)}); "
            f"`adventrt train --resume {folder}` writes it again"
        ) from error
    return Checkpoint(network.eval(), run.config.arch, run.classes, size or run.config.size)
