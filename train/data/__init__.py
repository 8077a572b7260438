"""Labelled sets, unlabelled footage, and the batches that are drawn from them."""

from ...runtime.bundle import DETECT
from ...runtime.files import StrPath
from .box_layouts import open_boxes
from .labelled import BoxSet, MaskSet
from .layouts import open_labelled


def open_data(task: str, name: StrPath, split: str, only: str = "*") -> MaskSet | BoxSet:
    return (open_boxes if task == DETECT else open_labelled)(name, split, only)
