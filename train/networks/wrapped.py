"""Someone else's `nn.Module` as one of our networks."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.parallel import DistributedDataParallel

from ...cpp_ops.plans import Filter
from ...runtime.bundle import sha256
from ...runtime.errors import AdventrtError, reason
from ...runtime.frames import Size
from ..normalisation import Levels
from .layers import convolutions_in
from .network import Network
from .outputs import ARGMAX, RESIZE, SQUASH, LastSteps, Step, pick_output


@dataclass(frozen=True, kw_only=True)
class Description:
    """What its owner said of a module. A run keeps this, and never the module's code."""

    name: str
    layout: str
    """A hash of its weights' names and shapes."""
    classes: tuple[str, ...]
    mean: Levels
    std: Levels
    bgr: bool
    resize: Filter
    output: str | int | None


def bare(module: nn.Module) -> nn.Module:
    """Without the wrappers of `torch.compile` and of training on several GPUs."""
    if isinstance(module, nn.DataParallel | DistributedDataParallel):
        return bare(module.module)
    return bare(module.get_submodule("_orig_mod")) if hasattr(module, "_orig_mod") else module


def layout_of(module: nn.Module) -> str:
    shapes = [(name, tuple(x.shape)) for name, x in bare(module).state_dict().items()]
    return sha256(ascii(shapes).encode())[:16]


class Wrapped(Network):
    """A copy of the module, which ends at its smallest logits."""

    takes_any_size = False

    def __init__(self, module: nn.Module, description: Description, size: Size) -> None:
        super().__init__()
        self.description, self.resize_filter, self._size = description, description.resize, size
        self.set_normalisation(description.mean, description.std, bgr=description.bgr)
        try:
            self.module = copy.deepcopy(bare(module)).to("cpu", torch.float32).eval()
        except Exception as error:  # it may hold anything
            raise AdventrtError(
                f"{description.name} cannot be copied ({reason(error)}); "
                "give one that `copy.deepcopy` takes"
            ) from error
        if not any(parameter.requires_grad for parameter in self.parameters()):
            self.requires_grad_(True)  # it was frozen for inference
        self._trained_norms = [
            name
            for name, norm in self.named_modules()
            if isinstance(norm, _BatchNorm)
            and norm.running_var is not None
            and (norm.running_var != 1).any()
        ]
        self._cut: set[str] = set()
        self._find_logits()

    def _probe(self) -> Tensor:
        return torch.rand(1, 3, *self._size.shape, generator=torch.Generator().manual_seed(0))

    @torch.no_grad()
    def _find_logits(self) -> None:
        """Decide which of the module's last steps to leave out, and check what is left."""
        with LastSteps() as noted:
            output = self._call((255 * self._probe() - self.mean) / self.std)
        last = noted.behind(output, (RESIZE, SQUASH, ARGMAX))
        steps = list(takewhile(Step.is_ours_to_do, last))
        self._cut = {step.kind for step in steps}
        self.align_corners = any(step.kwargs.get("align_corners") for step in steps)
        logits, name = steps[-1].source if steps else output, self.description.name
        if not logits.is_floating_point() or logits.ndim not in (3, 4) or len(logits) != 1:
            raise AdventrtError(
                f"{name} gives {logits.dtype} of shape {tuple(logits.shape)} for one image; "
                "it must give logits of shape NxCxHxW"
            )
        squashed = SQUASH not in self._cut and any(step.kind == SQUASH for step in noted.steps)
        channels, classes = logits.shape[1] if logits.ndim == 4 else 1, self.description.classes
        if squashed and _are_probabilities(logits, channels):
            raise AdventrtError(
                f"{name} gives probabilities, and the logits behind them cannot be found; "
                "take its last softmax or sigmoid off"
            )
        if max(channels, 2) != len(classes):
            cure = "name its background and its class" if channels == 1 else "give a name for each"
            raise AdventrtError(
                f"{name} gives {channels} channel{'s' if channels > 1 else ''} of logits, as "
                f"{tuple(logits.shape)}, and `classes` has {len(classes)} names; {cure}"
            )

    def _call(self, normalised: Tensor) -> Tensor:
        try:
            returned = self.module(normalised.contiguous())
        except Exception as error:  # its code may raise anything
            count, _, height, width = normalised.shape
            cure = "give a `size` that it takes"
            if (height, width) != self._size.shape:
                cure = f'if it takes only {self._size}, train it with crop="none"'
            elif self.training:
                cure = "check that it can train on a batch of that size"
            raise AdventrtError(
                f"{self.description.name} fails on a batch of {count} at {width}x{height} "
                f"({type(error).__name__}: {reason(error)}); {cure}"
            ) from error
        return pick_output(returned, self.description.output)

    def heads(self, normalised: Tensor, *, auxiliary: bool) -> list[Tensor]:
        if self._cut:
            with LastSteps() as noted:
                logits = self._call(normalised)
            steps = noted.behind(logits, self._cut)
            logits = steps[-1].source if steps else logits
        else:
            logits = self._call(normalised)
        if logits.ndim == 3:
            logits = logits[:, None]
        if logits.shape[1] == 1:  # a sigmoid of x is a softmax of 0 and x
            logits = torch.cat([logits * 0, logits], 1)
        return [logits]

    def class_layers(self) -> list[nn.Conv2d]:
        """Going by their width, which `select_classes` then checks."""
        widths = [len(self.eval()(self._probe())[0][0])]
        if widths == [2]:
            widths.append(1)
        layers = [layer for layer in convolutions_in(self.module) if layer.groups == 1]
        by_width = ([layer for layer in layers if layer.out_channels == n] for n in widths)
        return next(filter(None, by_width), [])

    @torch.no_grad()
    def select_classes(self, rows: Sequence[int | None], *, trainable: bool) -> None:
        rgb = 255 * self._probe()
        (before,) = self.eval()(rgb)
        for layer in self.class_layers():
            if layer.out_channels == 1:
                for name, value in list(layer.named_parameters()):
                    setattr(layer, name, nn.Parameter(torch.cat([value * 0, value])))
                layer.out_channels = 2
        super().select_classes(rows, trainable=trainable)
        try:
            (after,) = self(rgb)
        except AdventrtError:
            after = before[:, :0]
        if after.shape[1] != len(rows) or not all(
            torch.allclose(after[:, new], before[:, old], rtol=1e-3, atol=1e-4)
            for new, old in enumerate(rows)
            if old is not None
        ):
            raise AdventrtError(
                f"the classes of {self.description.name} cannot be changed, as its logits do not "
                "come straight from convolutions; build it with the classes that it is to learn"
            )

    def pretrained_parts(self) -> list[nn.Module]:
        """A norm that had never seen data has no statistics to keep."""
        return list(map(self.get_submodule, self._trained_norms))

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """Never channels last, as the module's own code may `view` its features."""
        return super()._apply(lambda tensor: fn(tensor).contiguous(), recurse)  # type: ignore[no-untyped-call]

    def parameter_groups(self) -> list[tuple[list[nn.Parameter], float]]:
        """All but the last layer counts as its encoder."""
        last = [p for layer in convolutions_in(self.module)[-1:] for p in layer.parameters()]
        others = [p for p in self.parameters() if not any(p is other for other in last)]
        return [(others, self.settings.encoder_rate), (last, 1.0)]


def _are_probabilities(values: Tensor, channels: int) -> bool:
    """Several channels may be scaled, or summed over views: each pixel still has the same total."""
    if channels == 1:
        return bool(values.min() >= 0 and values.max() <= 1)
    totals = values.sum(1)
    return bool(values.min() >= 0 and torch.allclose(totals, totals.mean(), rtol=1e-3))
