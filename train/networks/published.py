"""The DeepLab-v2 files that ADVENT's authors published, and AdaptSegNet's, which look the same."""

from pathlib import Path

import torch
from torch import Tensor

from ...runtime.classes import CITYSCAPES, SYNTHIA
from ...runtime.console import log
from ...runtime.errors import AdventrtError, reason
from ...runtime.frames import Size
from . import DEEPLAB, build_network
from .network import Network

PUBLISHED_SIZE = Size(1024, 512)
_CLASSES = {19: tuple(CITYSCAPES), 16: SYNTHIA}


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


def load_published(path: Path) -> tuple[Network, tuple[str, ...]]:
    """The network and its classes."""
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
    classes = _CLASSES.get(count, tuple(f"class {index}" for index in range(count)))
    return network.eval(), classes
