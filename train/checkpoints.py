"""Trained networks in PyTorch: from a run, a bundle, a published file or an `nn.Module`."""

import copy
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, cast, get_args

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import nn

from ..cpp_ops import resize
from ..cpp_ops.arguments import MAX_CLASSES
from ..cpp_ops.plans import Filter
from ..runtime.bundle import DETECT, SEGMENT, Bundle, Interface, is_bundle
from ..runtime.classes import class_key
from ..runtime.console import log
from ..runtime.errors import AdventrtError, reason
from ..runtime.files import StrPath, atomic
from ..runtime.frames import Logits, Rgb, Size
from ..runtime.media.images import read_rgb
from ..runtime.monitor.ranking import evenly
from ..runtime.predictor import parse_device
from .networks import DEEPLAB, MODULE, build_network
from .networks.graph import GraphNetwork, needs_module
from .networks.network import Network
from .networks.norms import restore_statistics
from .networks.published import PUBLISHED_SIZE, load_published
from .networks.rebuilding import rebuild
from .networks.tracing import traced
from .networks.wrapped import Description, Wrapped, bare, layout_of
from .normalisation import Stated, in_levels
from .runs import CONFIG, GRAPH, WEIGHTS, Run

_NORM_FRAMES = 16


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

    @property
    def module(self) -> dict[str, Any] | None:
        """What a run must keep of the `nn.Module` that this is, if it is one."""
        if not isinstance(self.network, Wrapped):
            return None
        return asdict(self.network.description) | {"align_corners": self.network.align_corners}

    def _resized(self, rgb: Rgb) -> Rgb:
        return resize(rgb, self.size.shape, self.network.resize_filter)

    def logits(self, rgb: Rgb) -> Logits:
        """What its bundle would give, for a frame of any size."""
        return self.network.answer(self._resized(rgb))

    def check_trainable(self) -> None:
        if isinstance(self.network, GraphNetwork):
            raise needs_module("training it further")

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
        """Write a run's weights, which mark it as finished.

        An `nn.Module`'s graph goes beside them, so that the run opens without the module's code.
        """
        if isinstance(self.network, Wrapped):
            try:
                graph = traced(copy.deepcopy(self.network).cpu(), self.size)
                with atomic(folder / GRAPH) as file:
                    file.write_bytes(graph.SerializeToString())
            except AdventrtError as error:  # the weights are worth keeping all the same
                log.warning(f"This run will open only with its module: {error}")
        weights = {
            name: value.clone(memory_format=torch.contiguous_format)  # tied ones too
            for name, value in self.network.state_dict().items()
        }
        with atomic(folder / WEIGHTS) as file:
            file.write_bytes(save(weights))


def wrap_module(
    module: nn.Module,
    *,
    classes: Sequence[str] | None,
    mean: Stated,
    std: Stated,
    size: Size | str | None,
    bgr: bool = False,
    resize: str = "bilinear",
    output: str | int | None = None,
) -> Checkpoint:
    """A copy of someone's own segmenter, which takes `(image - mean) / std` as Nx3xHxW.

    `classes` name its channels of logits; a lone channel has two, the background first. `mean` and
    `std` are in levels from 0 to 255, in RGB order even if it takes its input as `bgr`. Frames are
    brought to `size` with the filter `resize`. `output` is the key or the index of the logits among
    what it returns, if that is not a usual one.

        model = wrap_module(unet, classes=("other", "road"), mean=0, std=255, size="640x352")
    """
    if not classes or isinstance(classes, str) or not size:
        raise AdventrtError(
            "an nn.Module does not say what it takes or gives; add `classes`, a list of names, "
            "and `size`, as WxH"
        )
    size, names = Size.parse(size), tuple(map(str, classes))
    if len(set(map(class_key, names))) < len(names):
        raise AdventrtError(f"`classes` has a name twice ({', '.join(names)}); rename one")
    if not 2 <= len(names) <= MAX_CLASSES:
        raise AdventrtError(f"`classes` must have from 2 to {MAX_CLASSES} names, not {len(names)}")
    if resize not in get_args(Filter):
        raise AdventrtError(f"unknown resize {resize!r}; choose from {', '.join(get_args(Filter))}")
    means, spreads = in_levels(mean, std)
    description = Description(
        name=type(bare(module)).__name__,
        layout=layout_of(module),
        classes=names,
        mean=means,
        std=spreads,
        bgr=bool(bgr),
        resize=cast(Filter, resize),
        output=output,
    )
    return Checkpoint(Wrapped(module, description, size).eval(), MODULE, names, size)


def _description(run: Run) -> tuple[Description, bool]:
    """Of the module that a run was trained from; and the rule by which its logits are upsampled."""
    try:
        stored = dict(run.module or {})
        align_corners = bool(stored.pop("align_corners"))
        stored |= {key: tuple(stored[key]) for key in ("classes", "mean", "std")}
        return Description(**stored), align_corners
    except (KeyError, TypeError, ValueError) as error:
        raise AdventrtError(f"{run.path / CONFIG} is damaged ({reason(error)})") from error


def untrained_network(run: Run, module: nn.Module | None = None) -> Network:
    """The network that a run's weights fit. `module` is for a run that was trained from one."""
    if run.config.arch != MODULE:
        if module is not None:
            raise AdventrtError(f"{run.path} is a {run.config.arch}; leave the nn.Module out")
        return build_network(run.config.arch, len(run.classes), run.config.task)
    description, _ = _description(run)
    if module is None or layout_of(module) != description.layout:
        raise AdventrtError(
            f"{run.path} was trained from a {description.name}, and holds none of its code; give "
            "one that is built as that one was, in Python, as in `train(resume=RUN, init=module)`"
        )
    first = Checkpoint(
        Wrapped(module, description, run.config.size), MODULE, description.classes, run.config.size
    )
    return first.with_classes(run.classes).network


def _saved_graph(run: Run, size: Size) -> GraphNetwork:
    file = run.path / GRAPH
    if size != run.config.size:
        raise needs_module(f"{run.path} was traced at {run.config.size}; another size")
    if not file.is_file():
        raise needs_module(f"{file} is missing; this")
    description, align_corners = _description(run)
    try:
        interface = Interface(
            classes=run.classes,
            input_size=size,
            resize_filter=description.resize,
            align_corners=align_corners,
        )
    except ValueError as error:
        raise AdventrtError(f"{run.path / CONFIG} is damaged ({reason(error)})") from error
    return GraphNetwork(file.read_bytes(), interface, str(file))


def _load_run(folder: Path, size: Size | None, module: nn.Module | None) -> Checkpoint:
    if not (folder / WEIGHTS).is_file():
        raise AdventrtError(f"{folder} has not finished; run `adventrt train --resume {folder}`")
    run = Run.open(folder)
    size = size or run.config.size
    run.config.check_sizes(size)
    if run.config.arch == MODULE and module is None:
        return Checkpoint(_saved_graph(run, size), MODULE, run.classes, size, run.notice)
    network = untrained_network(run, module)
    try:
        network.load_state_dict(load_file(folder / WEIGHTS))
    except (SafetensorError, RuntimeError) as error:
        raise AdventrtError(
            f"{folder / WEIGHTS} is damaged ({reason(error)}); "
            f"`adventrt train --resume {folder}` writes it again"
        ) from error
    return Checkpoint(network.eval(), run.config.arch, run.classes, size, run.notice)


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
        network, classes = load_published(path)
        return Checkpoint(network, DEEPLAB, classes, size or PUBLISHED_SIZE)
    folder = path.parent if path.name == WEIGHTS else path
    if not (folder / CONFIG).is_file():
        raise AdventrtError(f"{path} is not a run, a bundle or a published .pth; check the path")
    return _load_run(folder, size, module)


def trained_module(run: StrPath, module: nn.Module) -> nn.Module:
    """A copy of `module` with the weights that a run learnt, and with the run's classes.

    `module` is built as the one that the run was trained from was; its own weights do not matter.

        adapted = trained_module("runs/fog", smp.Unet("resnet18", classes=11))
    """
    network = load_checkpoint(run, module=module).network
    if not isinstance(network, Wrapped):
        raise AdventrtError(f"{run} is not the run of an nn.Module; give the folder of one")
    return network.module
