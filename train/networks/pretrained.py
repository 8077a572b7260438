"""timm's networks, with weights from the hub, from a file, or none."""

import logging
from typing import Any

import timm

Pretrained = bool | str
"""True for the hub's weights, or the path of a file of them."""

IMAGENET_MEAN, IMAGENET_STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)  # RGB levels


def timm_model(name: str, pretrained: Pretrained, **options: Any) -> Any:
    # timm warns of the classifier's weights, which an encoder has no use for.
    logging.getLogger("timm.models._builder").setLevel(logging.ERROR)
    overlay = {"file": pretrained} if isinstance(pretrained, str) else None
    return timm.create_model(name, bool(pretrained), pretrained_cfg_overlay=overlay, **options)


def normalisation_of(encoder: Any) -> list[tuple[float, ...]]:
    """The mean and spread that a timm network was trained with, in RGB levels."""
    return [tuple(255 * value for value in encoder.pretrained_cfg[key]) for key in ("mean", "std")]
