"""Recognising a set of images with boxes by its folders, and checking every box."""

import glob
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ...cpp_ops.arguments import MAX_CLASSES
from ...runtime.classes import class_key
from ...runtime.console import log
from ...runtime.errors import AdventrtError, reason
from ...runtime.files import StrPath
from ...runtime.media.images import IMAGE_SUFFIXES, image_shape, natural_order
from ...runtime.workers import mapped
from .box_files import CITYSCAPES_THINGS, Drawn, read_coco, read_columns, read_instances, read_voc
from .labelled import IGNORE, Boxes, BoxSet, LabelledFrame, check_same_view
from .layouts import by_stem, public_images, split_words
from .text_files import checked_classes, read_lines, read_text

Found = dict[Path, list[Drawn]]
_SPLIT = re.compile(r"(?<![a-z])(train(ing)?|val(id|idation)?|test(ing)?)(?![a-z])", re.I)
_FOLDERS = (  # of the images and of their labels; the first pair that exists
    ("images/{}", "labels/{}"),
    ("{}/images", "{}/labels"),
    ("{}/image_2", "{}/label_2"),
    ("{}", "{}"),
    ("images", "labels"),
    ("images", "annotations"),
    ("image_2", "label_2"),
    ("JPEGImages", "Annotations"),
    (".", "."),
)
_COCO_FILES = ("annotations/instances_{}.json", "annotations/{}.json", "{}.json", "{}/*.json")
_UNSPLIT_COCO_FILES = ("annotations/*.json", "labels/*.json", "*.json")
_NOT_BOXES = {"classes", "license", "readme"}


def _listed_classes(root: Path) -> list[str]:
    for path in (root / "classes.txt", root / "labels/classes.txt"):
        if path.is_file():
            return list(read_lines(path).values())
    if (path := root / "data.yaml").is_file():
        import yaml

        try:
            names = yaml.load(read_text(path), yaml.BaseLoader)["names"]
            return (
                list(names)
                if isinstance(names, list)
                else [names[str(i)] for i in range(len(names))]
            )
        except (yaml.YAMLError, KeyError, TypeError) as error:
            raise AdventrtError(
                f"{path} has no list of names ({reason(error)}); mend it"
            ) from error
    return []


def _parts_of(root: Path) -> set[str]:
    """The names of the set's splits, such as `train` or `val2017`."""
    places = ("*/", "images/*/", "*.json", "annotations/*.json", "ImageSets/Main/*.txt")
    names = (
        x.stem.removeprefix("instances_")
        for place in places
        for x in root.glob(place)
        if x.is_dir() or "." in place
    )
    return {name for name in names if _SPLIT.match(name)}


def _coco_file(root: Path, part: str | None) -> Path | None:
    for pattern in _COCO_FILES if part else _UNSPLIT_COCO_FILES:
        files = [x for x in root.glob(pattern.format(glob.escape(part or ""))) if x.name[0] != "."]
        if len(files) > 1:
            raise AdventrtError(f"{root} holds several JSON files; give one, such as {min(files)}")
        if files:
            return files[0]
    return None


def _from_coco(path: Path) -> tuple[list[str], Found]:
    """Its images are looked for beside it and one folder up."""
    names, boxes = read_coco(path)
    parts = ("images/" + (own := path.stem.removeprefix("instances_")), own, "images", ".")
    folders = [home / part for home in (path.parent, path.absolute().parents[1]) for part in parts]
    files = {name.replace("\\", "/"): drawn for name, drawn in boxes.items()}
    first = next(iter(files), "")
    folder = next((x for x in folders if (x / first).is_file()), path.parent / "images")
    return names, {folder / name: drawn for name, drawn in files.items()}


def _from_folders(root: Path, part: str | None, listed: Sequence[str]) -> Found:
    """A file for each image. Only YOLO leaves out the file of an image with no box."""
    voc_list = root / f"ImageSets/Main/{part}.txt"
    has_own_folders = part is not None and not voc_list.is_file()
    patterns = (pair for pair in _FOLDERS if ("{}" in pair[0]) == has_own_folders)
    for pair in ([root / folder.format(part) for folder in pattern] for pattern in patterns):
        labels = by_stem(pair[1], {".xml", ".txt"}) if pair[0].is_dir() else {}
        labels = {stem: x for stem, x in labels.items() if stem.name.lower() not in _NOT_BOXES}
        images = by_stem(pair[0], IMAGE_SUFFIXES) if labels else {}
        if labels.keys() & images.keys():
            break
    else:
        return {}
    if voc_list.is_file():
        chosen = set(map(Path, read_lines(voc_list).values()))
        images = {stem: image for stem, image in images.items() if stem in chosen}
    found = {
        image: read_voc(file) if file.suffix.lower() == ".xml" else read_columns(file, listed)
        for stem, image in images.items()
        if (file := labels.get(stem))
    }
    is_yolo = any(box.frame == (1, 1) for boxes in found.values() for box in boxes)
    for image in (image for image in images.values() if image not in found and not is_yolo):
        raise AdventrtError(f"{image} has no labels in {pair[1]}; add them or remove the image")
    return {image: found.get(image, []) for image in images.values()}


def _from_cityscapes(name: StrPath, split: str) -> Found:
    public = public_images(name, split)
    assert public
    layout, root, images = public
    masks = (layout.mask_of(root, image) for image in images)
    files = (mask.with_name(mask.name.replace("_labelIds.", "_instanceIds.")) for mask in masks)
    return dict(zip(images, mapped(read_instances, files), strict=True))


def _find(name: StrPath, split: str) -> tuple[list[str], Found]:
    root, words = split_words(name)
    if root.is_file():
        names, found = _from_coco(root)
        return _listed_classes(root.parent) or names, found
    if any(root.glob("leftImg8bit*/")) and not (root / "classes.txt").exists():
        return list(CITYSCAPES_THINGS.values()), _from_cityscapes(name, split)
    listed, parts = _listed_classes(root), _parts_of(root)
    fitting = words or sorted(part for part in parts if part.lower().startswith(split))
    if parts and len(fitting) != 1:  # never all of them, which would train on what is scored
        raise AdventrtError(
            f"{root} has the parts {', '.join(sorted(parts))}; pick one, as in {root}@{min(parts)}"
        )
    part = fitting[0] if fitting else None
    if found := _from_folders(root, part, listed):
        return listed, found
    if file := _coco_file(root, part):
        names, found = _from_coco(file)
        return listed or names, found
    raise AdventrtError(
        f"found no boxes in {root}{f'@{part}' if part else ''}; give images/ with labels/ in VOC, "
        "YOLO or KITTI files of the same stems, a COCO file, or Cityscapes"
    )


def _in_pixels(image: Path, drawn: list[Drawn], ids: dict[str, int], empty: list[str]) -> Boxes:
    """Checked, and clipped to the image. The places of boxes with no area go into `empty`."""
    height, width = image_shape(image)
    rows = []
    for name, corners, place, ignored, frame in drawn:
        if name is not None and class_key(name) not in ids:
            raise AdventrtError(
                f"{place} has the class {name!r}; add it to classes.txt, or add `ignore {name}`"
            )
        if not (
            np.isfinite(corners).all() and corners[0] <= corners[2] and corners[1] <= corners[3]
        ):
            shown = ", ".join(f"{value:g}" for value in corners)
            raise AdventrtError(
                f"{place} is reversed or not finite (left, top, right, bottom: {shown}); mend it"
            )
        if frame and frame != (1, 1):
            check_same_view(image, (height, width), (round(frame[1]), round(frame[0])))
        scale = np.divide((width, height), frame or (width, height))
        box = np.clip(np.reshape(corners, (2, 2)) * scale, 0, (width, height))
        label = IGNORE if name is None else ids[class_key(name)]
        if (box[1] > box[0]).all():
            rows.append([*box.ravel(), label, ignored or label == IGNORE])
        else:
            empty.append(place)
    return np.array(rows, np.float32).reshape(-1, 6)


def open_boxes(name: StrPath, split: str = "val", only: str = "*") -> BoxSet:
    """`split` applies if the set has splits and `name` picks none. `only` is a glob for images."""
    listed, found = _find(name, split)
    if not listed:
        met = {class_key(x.name): x.name for boxes in found.values() for x in boxes if x.name}
        listed = [met[key] for key in sorted(met)]
    skipped = [line for line in listed if line.lower().startswith("ignore ")]
    classes = checked_classes([x for x in listed if x not in skipped], name, 1, MAX_CLASSES - 1)
    ids = {class_key(line): IGNORE for line in skipped}  # as YOLO's ids name them
    ids |= {key.removeprefix("ignore "): IGNORE for key in ids}
    ids |= {class_key(x): index for index, x in enumerate(classes)}
    images = sorted((x for x in found if only == "*" or x.match(only)), key=natural_order)
    if not images:
        raise AdventrtError(f"{name} holds no images that match {only!r}")
    empty: list[str] = []
    boxes = [_in_pixels(image, found[image], ids, empty) for image in images]
    if empty:
        log.warning(
            f"Left out {len(empty)} boxes with no area in their image: {'; '.join(empty[:5])}"
        )
    frames = [LabelledFrame(*pair, classes) for pair in zip(images, boxes, strict=True)]
    return BoxSet(str(name), classes, frames)
