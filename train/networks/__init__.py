"""The architectures, by name."""

from collections.abc import Callable
from functools import partial

from ...runtime.errors import AdventrtError, reason
from .deeplab import DeepLabV2
from .pretrained import Pretrained
from .realtime import RealTimeSegmenter
from .segmenter import Segmenter
from .vgg import DeepLabVgg

DEEPLAB, ANY_ENCODER = "deeplabv2-resnet101", "timm/"
ARCHITECTURES: dict[str, Callable[..., Segmenter]] = {
    "mobilenetv3": partial(RealTimeSegmenter, "mobilenetv3_large_100.ra_in1k"),
    "resnet18": partial(RealTimeSegmenter, "resnet18.tv_in1k"),
    DEEPLAB: DeepLabV2,
    "deeplabv2-vgg16": DeepLabVgg,
}


def build_segmenter(arch: str, classes: int, *, pretrained: Pretrained = False) -> Segmenter:
    if arch.startswith(ANY_ENCODER):
        build: Callable[..., Segmenter] = partial(RealTimeSegmenter, arch.removeprefix(ANY_ENCODER))
    elif arch in ARCHITECTURES:
        build = ARCHITECTURES[arch]
    else:
        raise AdventrtError(
            f"unknown --arch {arch!r}; choose from {', '.join(ARCHITECTURES)}, or timm/ENCODER"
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
