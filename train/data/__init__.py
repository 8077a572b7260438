"""Labelled sets, unlabelled footage, and the batches that are drawn from them."""

import os
from collections.abc import Sequence
from pathlib import Path

from ...runtime.bundle import DETECT
from ...runtime.camera import Camera
from ...runtime.errors import AdventrtError
from ...runtime.files import StrPath
from .labelled import AnySet, BoxSet, MaskSet
from .layouts import find_listing
from .merging import merged
from .reading import read_box_set, read_mask_set

Names = StrPath | Sequence[StrPath]
Cameras = Sequence[Camera | None]


def open_data(
    task: str, names: Names, split: str = "val", only: str = "*", cameras: Cameras = ()
) -> MaskSet | BoxSet:
    """One labelled set, or several merged by class name, with the labels that `task` needs.

    `split` applies to a set that has splits, unless its name picks one, as `PATH@test` does.
    `only` is a glob for the images. `cameras` has a profile or None for each name.

    >>> data = open_data("segment", ["cityscapes", "corrected.zip"], "train")
    >>> rgb, mask = data.read(0)
    """
    return (open_boxes if task == DETECT else open_masks)(names, split, only, cameras)


def open_masks(names: Names, split: str = "val", only: str = "*", cameras: Cameras = ()) -> MaskSet:
    """`open_data` for a segmenter."""
    return _together([read_mask_set(name, split, only) for name in _listed(names)], cameras)


def open_boxes(names: Names, split: str = "val", only: str = "*", cameras: Cameras = ()) -> BoxSet:
    """`open_data` for a detector."""
    return _together([read_box_set(name, split, only) for name in _listed(names)], cameras)


def target_images(name: StrPath, split: str = "train") -> list[Path] | None:
    """The images of a data set's split, as unlabelled footage; None if `name` is no data set."""
    listing = find_listing(name, None, split)
    return list(listing.labels) if listing else None


def _listed(names: Names) -> Sequence[StrPath]:
    if isinstance(names, str | os.PathLike):
        return [names]
    if not names:
        raise AdventrtError("no labelled set was named; give one or more")
    return names


def _together(sets: list[AnySet], cameras: Cameras) -> AnySet:
    if cameras:
        sets = [data.with_camera(camera) for data, camera in zip(sets, cameras, strict=True)]
    return merged(sets)
