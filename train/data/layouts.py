"""The table of layouts, for masks and boxes alike, and finding the one that a set has."""

import os
import re
from dataclasses import replace
from pathlib import Path

from ...runtime.bundle import DETECT
from ...runtime.errors import AdventrtError
from ...runtime.files import StrPath
from ...runtime.media.images import IMAGE_SUFFIXES, find_files
from .archives import unpacked
from .formats.coco import Coco
from .formats.cvat import CvatXml
from .formats.folders import Folders
from .formats.listing import Layout, Listing, Request, role_of, visible
from .formats.public import PUBLIC_SETS
from .formats.yolo import DataYaml
from .turning import STORED, UPRIGHT

LAYOUTS: tuple[Layout, ...] = (  # the first that fits is taken
    *PUBLIC_SETS,
    DataYaml("Ultralytics"),
    Folders("images and labels", "images", "labels", masks_only=True),
    Folders("images and masks", "images", "masks"),
    Folders("images and labels", "images", "labels"),
    Folders("images and annotations", "images", "annotations"),
    Folders("MMSegmentation", "img_dir", "ann_dir"),
    Folders("Pascal VOC", "JPEGImages", "SegmentationClass"),
    Folders("Pascal VOC", "JPEGImages", "Annotations"),
    Folders("KITTI", "image_2", "label_2"),
    Folders("KITTI", "*/image_2", "*/label_2"),
    Folders("images and masks", "*/images", "*/masks"),
    Folders("images and labels", "*/images", "*/labels"),
    Coco("COCO"),
    CvatXml("CVAT's XML"),
    Folders("labels beside the images", ".", "."),  # LabelMe, LabelImg, Darknet and Roboflow
)
_INDEX_SUFFIXES = (".json", ".xml", ".yaml", ".yml")
_DEEPEST_WRAPPER = 3
_NOTES = re.compile("readme|licen[cs]e|__macosx|thumbs.db|desktop.ini", re.I)


def split_words(name: StrPath) -> tuple[Path, list[str]]:
    """`PATH@word,word` picks a split, a condition or a version."""
    root, at, words = str(name).rpartition("@")
    if not at or os.path.lexists(name) or not os.path.lexists(root):
        return Path(name), []
    return Path(root), words.lower().replace(" ", "").split(",")


def _roots(folder: Path) -> list[Path]:
    """The folder and those that it only wraps, as VOCdevkit wraps VOC2012; the deepest first."""
    roots = [folder]
    for _ in range(_DEEPEST_WRAPPER):
        inside = [x for x in visible(roots[0], "*") if not _NOTES.match(x.name)]
        if len(inside) != 1 or not inside[0].is_dir() or role_of(inside[0].name):
            break
        roots.insert(0, inside[0])
    return roots


def find_listing(name: StrPath, task: str | None, split: str) -> Listing | None:
    """A split's images and where their labels are. With no task, only the images are wanted."""
    path, words = split_words(name)
    is_archive = path.suffix.lower() == ".zip" and path.is_file()
    is_index = path.suffix.lower() in _INDEX_SUFFIXES and path.is_file()
    if not (is_archive or is_index or os.path.isdir(path)):  # noqa: PTH112 (a URL may be too long)
        return None
    roots = [path] if is_index else _roots(unpacked(path) if is_archive else path)
    drawn_on = next((word for word in words if word in (UPRIGHT, STORED)), None)
    parts = [word for word in words if word != drawn_on]
    for layout in LAYOUTS:
        for root in roots:
            if found := layout.find(Request(str(path), root, task, split, parts)):
                return replace(found, drawn_on=drawn_on or found.drawn_on)
    if task is None and is_archive and (images := find_files(roots[0], IMAGE_SUFFIXES)):
        return Listing("images", dict.fromkeys(images))
    if task is None and parts:
        raise AdventrtError(f"{name}: unknown {parts[0]!r}, as {path} has no parts; leave it out")
    return None


def labelled_listing(name: StrPath, task: str, split: str) -> Listing:
    if found := find_listing(name, task, split):
        return found
    path, _ = split_words(name)
    if not path.exists():
        raise AdventrtError(f"{name} does not exist; give a labelled set's folder or .zip")
    wanted = "boxes" if task == DETECT else "masks or polygons"
    signs = dict.fromkeys(sign for layout in LAYOUTS if (sign := layout.sign(task)))
    raise AdventrtError(
        f"found no {wanted} in {name}; an export needs its images too (in CVAT, turn on "
        f"Save images), with their labels' stems. Looked for: {'; '.join(signs)}"
    )
