"""Trained networks in PyTorch: from a run, a bundle or a published ADVENT file."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from ..cpp_ops import resize
from ..runtime.baseline import Baseline
from ..runtime.bundle import DETECT, SEGMENT, Bundle, Interface, is_bundle
from ..runtime.classes import CITYSCAPES, SYNTHIA, class_key
from ..runtime.console import log
from ..runtime.errors import AdventrtError, reason
from ..runtime.files import StrPath, atomic
from ..runtime.frames import Logits, Rgb, Size
from ..runtime.media.images import read_rgb
from ..runtime.monitor.ranking import evenly
from ..runtime.monitor.statistics import measure_baseline
from ..runtime.predictor import parse_device
from .networks import DEEPLAB, build_network
from .networks.graph import GraphNetwork
from .networks.network import Network
from .networks.norms import restore_statistics
from .networks.rebuilding import rebuild
from .runs import CONFIG, WEIGHTS, Run

_BASELINE_FRAMES, _NORM_FRAMES = 64, 16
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
    notice: str = ""
    """Its terms of use, which follow into whatever is made from it."""

    @property
    def interface(self) -> Interface:
        return Interface(
            classes=self.classes,
            input_size=self.size,
            resize_filter=self.network.resize_filter,
            align_corners=self.network.align_corners,
            task=DETECT if self.network.anchor_plan else SEGMENT,
        )

    def _resized(self, rgb: Rgb) -> Rgb:
        return resize(rgb, self.size.shape, self.network.resize_filter)

    def logits(self, rgb: Rgb) -> Logits:
        """What its bundle would give, for a frame of any size."""
        return self.network.answer(self._resized(rgb))

    def baseline(self, images: Sequence[Path]) -> Baseline:
        """Of a few of the images, evenly spread."""
        inputs = [self._resized(read_rgb(image)) for image in evenly(images, _BASELINE_FRAMES)]
        return measure_baseline(inputs, self.logits, self.network.align_corners)

    def check_trainable(self) -> None:
        if isinstance(self.network, GraphNetwork):
            raise AdventrtError("this model is only a graph, which cannot be trained")

    def restore_norms(self, images: Sequence[Path | Rgb]) -> None:
        """Make a bundle's network ready to train on frames like these. No logit changes."""
        if self.network.folded_norms:
            chosen = evenly(images, _NORM_FRAMES)
            frames = (self._resized(read_rgb(x) if isinstance(x, Path) else x) for x in chosen)
            restore_statistics(self.network, map(self.network.batch_of, frames))

    def rows_of(self, classes: Sequence[str]) -> list[int | None]:
        """Where each of `classes` is among its own, by name."""
        rows = {class_key(name): row for row, name in enumerate(self.classes)}
        return [rows.get(class_key(name)) for name in classes]

    def with_classes(self, classes: Sequence[str]) -> "Checkpoint":
        """A copy that has these classes, in this order. Those that it knows keep their weights."""
        self.check_trainable()
        network, rows = copy.deepcopy(self.network), self.rows_of(classes)
        if rows != list(range(len(self.classes))):
            network.select_classes(rows, trainable=True)
        return replace(self, network=network, classes=tuple(classes))

    def save(self, folder: Path) -> None:
        """Write a run's weights, which mark it as finished."""
        weights = {name: value.contiguous() for name, value in self.network.state_dict().items()}
        with atomic(folder / WEIGHTS) as file:
            file.write_bytes(save(weights))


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


def untrained_network(run: Run, module: nn.Module | None = None) -> Network:
    """The network that a run's weights fit."""
    return build_network(run.config.arch, len(run.classes), run.config.task)


def _load_run(folder: Path, size: Size | None, module: nn.Module | None) -> Checkpoint:
    if not (folder / WEIGHTS).is_file():
        raise AdventrtError(f"{folder} has not finished; run `adventrt train --resume {folder}`")
    run = Run.open(folder)
    size = size or run.config.size
    run.config.check_sizes(size)
    network = untrained_network(run, module)
    try:
        network.load_state_dict(load_file(folder / WEIGHTS))
    except (SafetensorError, RuntimeError) as error:
        raise AdventrtError(
            f"{folder / WEIGHTS} is damaged ({reason(error)}); "
            f"`adventrt train --resume {folder}` writes it again"
        ) from error
    return Checkpoint(network.eval(), run.config.arch, run.classes, size, getattr(run, "notice", ""))


def load_checkpoint(
    name: StrPath, size: Size | None = None, *, arch: str = "", module: nn.Module | None = None
) -> Checkpoint:
    """Load a run's folder, a published `.pth`, `starter`, or a bundle of one of our networks.

    `size` replaces its input size. `arch` names the architecture of a bundle that does not record
    it. `module` is one like that which a run was trained from; a copy of it gets the weights.

        network = load_checkpoint("starter").with_classes(("road", "sky", "cone")).network
    """
    if is_bundle(name):
        bundle = Bundle.open(name)
        network, arch = rebuild(bundle, arch)
        size = size or bundle.interface.input_size
        return Checkpoint(network, arch, bundle.interface.classes, size, bundle.notice)
    path = Path(name)
    if path.is_file() and path.name != WEIGHTS:
        return _load_published(path, size)
    folder = path.parent if path.name == WEIGHTS else path
    if not (folder / CONFIG).is_file():
        raise AdventrtError(f"{path} is not a run, a bundle or a published .pth; check the path")
    return _load_run(folder, size, module)
