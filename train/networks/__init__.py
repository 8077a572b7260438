"""The architectures, by name."""

import logging
from collections.abc import Callable
from functools import partial

from ...runtime.errors import AdventrtError, reason
from .deeplab import DeepLabV2
from .realtime import RealTimeSegmenter
from .segmenter import Segmenter

DEEPLAB = "deeplabv2-resnet101"
ARCHITECTURES: dict[str, Callable[..., Segmenter]] = {
    "mobilenetv3": partial(RealTimeSegmenter, "mobilenetv3_large_100.ra_in1k"),
    "resnet18": partial(RealTimeSegmenter, "resnet18.tv_in1k"),
    DEEPLAB: DeepLabV2,
}


def build_segmenter(arch: str, classes: int, *, pretrained: bool = False) -> Segmenter:
    if arch not in ARCHITECTURES:
        raise AdventrtError(f"unknown --arch {arch!r}; choose from {', '.join(ARCHITECTURES)}")
    if not pretrained:
        return ARCHITECTURES[arch](classes, pretrained=False)
    # timm warns of the classifier's weights, which an encoder has no use for.
    logging.getLogger("timm.models._builder").setLevel(logging.ERROR)
    try:
        return ARCHITECTURES[arch](classes, pretrained=True)
    except Exception as error:  # the hub's client raises many unrelated types
        raise AdventrtError(
            f"could not fetch {arch}'s ImageNet weights ({reason(error)}); connect to "
            "huggingface.co once, or set `pretrained = false` in a recipe"
        ) from error
