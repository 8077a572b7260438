"""The architectures, by name."""

from collections.abc import Callable
from functools import partial

from ...runtime.bundle import DETECT, SEGMENT
from ...runtime.errors import AdventrtError, reason
from .deeplab import DeepLabV2
from .network import Network
from .pretrained import Pretrained
from .realtime import RealTimeSegmenter
from .ssd import LightSsd, SsdVgg
from .vgg import DeepLabVgg

DEEPLAB, ANY_ENCODER = "deeplabv2-resnet101", "timm/"
MODULE = "module"
"""The architecture of a caller's own `nn.Module`, which cannot be built by name."""
ENCODERS = {"mobilenetv3": "mobilenetv3_large_100.ra_in1k", "resnet18": "resnet18.tv_in1k"}
_ON_AN_ENCODER = {SEGMENT: RealTimeSegmenter, DETECT: LightSsd}
_FROM_THE_PAPER: dict[str, dict[str, Callable[..., Network]]] = {
    SEGMENT: {DEEPLAB: DeepLabV2, "deeplabv2-vgg16": DeepLabVgg},
    DETECT: {"ssd300-vgg16": SsdVgg},
}


def build_network(
    arch: str, classes: int, task: str = SEGMENT, *, pretrained: Pretrained = False
) -> Network:
    if arch in _FROM_THE_PAPER[task]:
        build = _FROM_THE_PAPER[task][arch]
    elif arch in ENCODERS or arch.startswith(ANY_ENCODER):
        build = partial(_ON_AN_ENCODER[task], ENCODERS.get(arch, arch.removeprefix(ANY_ENCODER)))
    else:
        names = ", ".join([*ENCODERS, *_FROM_THE_PAPER[task]])
        raise AdventrtError(
            f"unknown --arch {arch!r} for --task {task}; choose from {names}, or timm/ENCODER"
        )
    try:
        return build(classes, pretrained=pretrained)
    except Exception as error:  # timm and the hub's client raise many unrelated types
        origin = {True: " with its weights from huggingface.co", False: ""}
        raise AdventrtError(
            f"could not build {arch}{origin.get(pretrained, f' from {pretrained}')} "  # type: ignore[arg-type]
            f"({reason(error)}); check --arch, give a file with --weights, or set "
            "`pretrained = false` in a recipe"
        ) from error
