"""Recognising a data set by its folders. `PATH@word,word` picks a split, condition or version."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from ...runtime.classes import CITYSCAPES, CITYSCAPES_IDS, SYNTHIA
from ...runtime.errors import AdventrtError
from ...runtime.files import StrPath
from ...runtime.media.images import IMAGE_SUFFIXES, find_files, image_shape, natural_order
from .labelled import LabelledFrame, MaskSet
from .masks import CodedMasks, MaskFile, OwnMasks

_CAMVID = (
    "sky",
    "building",
    "pole",
    "road",
    "sidewalk",
    "vegetation",
    "sign",
    "fence",
    "vehicle",
    "pedestrian",
    "cyclist",
)


def _coded(*codes: int, in_red: bool = False) -> CodedMasks:
    """The set's number for each class in turn; -1 for a class that it lacks."""
    return CodedMasks({code: index for index, code in enumerate(codes) if code >= 0}, in_red)


_LABEL_IDS = _coded(*CITYSCAPES_IDS)
_TRAIN_IDS = _coded(*range(19))
_SYNTHIA_IDS = _coded(3, 4, 2, 21, 5, 7, 15, 9, 6, 1, 10, 17, 8, 19, 12, 11, in_red=True)
_OLD_CARLA = CodedMasks(_coded(7, 8, 1, 11, 2, 5, 18, 12, 9, 22, 13, 4, -1, 10).ids | {6: 0}, True)
_NEW_CARLA = CodedMasks(_coded(*range(1, 20)).ids | {24: 0}, True)  # 6 and 24 are road lines
_SPLITS: dict[str, tuple[str, ...]] = {"split": ("train", "val", "test")}


@dataclass(frozen=True)
class Layout:
    name: str
    marker: str
    """A path that exists in this layout."""
    images: str
    """A glob, with a field for each of `options`."""
    mask: tuple[str, str]
    """A substitution that turns an image's path into its mask's."""
    read_mask: CodedMasks
    classes: tuple[str, ...] = tuple(CITYSCAPES)
    options: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The words for each field; the first is its default."""
    word: str = ""
    """The word that picks this layout, where another could match."""
    bad_stems: tuple[str, ...] = ()

    def mask_of(self, root: Path, image: Path) -> Path:
        return root / re.sub(*self.mask, image.relative_to(root).as_posix())


_SAME_STEM = (r"images/(.*)\.\w+", r"labels/\1.png")
LAYOUTS = (
    Layout(
        "Cityscapes",
        "leftImg8bit",
        "leftImg8bit/{split}/*/*_leftImg8bit.png",
        (r"leftImg8bit/(.*)_leftImg8bit\.png", r"gtFine/\1_gtFine_labelIds.png"),
        _LABEL_IDS,
        options=_SPLITS,
    ),
    Layout(
        "Foggy Cityscapes",
        "leftImg8bit_foggy",
        "leftImg8bit_foggy/{split}/*/*_leftImg8bit_foggy_beta_{beta}.png",
        (r"leftImg8bit_foggy/(.*)_leftImg8bit_foggy.*", r"gtFine/\1_gtFine_labelIds.png"),
        _LABEL_IDS,
        options=_SPLITS | {"beta": ("0.02", "0.01", "0.005")},
        word="foggy",
    ),
    Layout("SYNTHIA", "RGB", "RGB/*.png", (r"RGB/(.*)", r"GT/LABELS/\1"), _SYNTHIA_IDS, SYNTHIA),
    Layout(
        "ACDC",
        "rgb_anon",
        "rgb_anon/{condition}/{split}/*/*_rgb_anon.png",
        (r"rgb_anon/(.*)_rgb_anon\.png", r"gt/\1_gt_labelTrainIds.png"),
        _TRAIN_IDS,
        options=_SPLITS | {"condition": ("*", "fog", "night", "rain", "snow")},
    ),
    Layout(
        "BDD100K",
        "images/10k",
        "images/10k/{split}/*.jpg",
        (r"images/10k/(.*)\.jpg", r"labels/sem_seg/masks/\1.png"),
        _TRAIN_IDS,
        options=_SPLITS,
    ),
    Layout(
        "CamVid",
        "trainannot",
        "{split}/*.png",
        (r"(\w+)/(.*)", r"\1annot/\2"),
        _coded(*range(11)),
        _CAMVID,
        _SPLITS,
    ),
    Layout(
        "GTA5",
        "labels",
        "images/*.png",
        _SAME_STEM,
        _LABEL_IDS,
        word="gta5",
        bad_stems=("15188", "17705"),
    ),
    Layout("CARLA", "labels", "images/**/*.*", _SAME_STEM, _OLD_CARLA, word="carla-0.9.13"),
    Layout("CARLA", "labels", "images/**/*.*", _SAME_STEM, _NEW_CARLA, word="carla-0.9.14"),
)


def _is_gta5(root: Path) -> bool:
    """Its folders are a user's own without classes.txt, so its names and size must fit too."""
    first = root / "images/00001.png"
    return first.is_file() and image_shape(first) == (1052, 1914)


def split_words(name: StrPath) -> tuple[Path, list[str]]:
    root, at, words = str(name).rpartition("@")
    if not at or Path(name).exists() or not Path(root).is_dir():
        return Path(name), []
    return Path(root), words.lower().replace(" ", "").split(",")


def _recognised(root: Path, words: list[str]) -> Layout | None:
    fitting = [layout for layout in LAYOUTS if (root / layout.marker).is_dir()]
    named = [layout for layout in fitting if layout.word in words]
    if named or (root / "classes.txt").exists():
        return named[0] if named else None
    guessed = (x for x in fitting if x.marker != "labels" or (x.name == "GTA5" and _is_gta5(root)))
    return next(guessed, None)


def public_images(name: StrPath, split: str) -> tuple[Layout, Path, list[Path]] | None:
    """A public set's layout, root and images; or None for anything else. No label is opened."""
    root, words = split_words(name)
    layout = _recognised(root, words)
    options = layout.options if layout else {}
    known = {word for choices in options.values() for word in choices} - {"*"}
    for word in set(words) - known - {layout.word if layout else None}:
        fitting = (x.word for x in LAYOUTS if x.word and (root / x.marker).is_dir())
        raise AdventrtError(f"{name}: unknown {word!r}; choose from {sorted({*known, *fitting})}")
    if layout is None:
        return None
    fields = {key: choices[0] for key, choices in options.items()} | {"split": split}
    fields |= {key: word for key, choices in options.items() for word in words if word in choices}
    pattern = layout.images.format(**fields)
    images = [
        path
        for path in sorted(root.glob(pattern), key=natural_order)
        if path.suffix.lower() in IMAGE_SUFFIXES
        and path.name[0] != "."
        and path.stem not in layout.bad_stems
    ]
    if not images:
        raise AdventrtError(
            f"{root} looks like {layout.name} and has no {pattern}; pick a part, as in {root}@val"
        )
    return layout, root, images


def by_stem(folder: Path, suffixes: set[str]) -> dict[Path, Path]:
    found: dict[Path, Path] = {}
    for path in find_files(folder, suffixes):
        other = found.setdefault(path.relative_to(folder).with_suffix(""), path)
        if other != path:
            raise AdventrtError(f"{other} and {path} have the same stem; rename or remove one")
    return found


def _set(
    name: str, classes: tuple[str, ...], pairs: list[tuple[Path, Path]], read: OwnMasks | CodedMasks
) -> MaskSet:
    return MaskSet(name, classes, [LabelledFrame(x, MaskFile(y, read), classes) for x, y in pairs])


def _own_folder(root: Path) -> MaskSet:
    for part in ("", "images", "labels", "classes.txt"):
        if not (root / part).exists():
            raise AdventrtError(
                f"{root / part} does not exist; labelled data is images/, labels/ and classes.txt, "
                "or a public set (name some, as in PATH@gta5 or PATH@carla-0.9.14)"
            )
    masks, read_mask = by_stem(root / "labels", {".png"}), OwnMasks.from_file(root / "classes.txt")
    pairs = [
        (image, masks.get(stem) or root / "labels" / f"{stem}.png")
        for stem, image in by_stem(root / "images", IMAGE_SUFFIXES).items()
    ]
    return _set(str(root), read_mask.classes, pairs, read_mask)


def open_labelled(name: StrPath, split: str = "val", only: str = "*") -> MaskSet:
    """`split` applies if the set has splits and `name` picks none. `only` is a glob for images."""
    if public := public_images(name, split):
        layout, root, images = public
        pairs = [(image, layout.mask_of(root, image)) for image in images]
        found = _set(str(name), layout.classes, pairs, layout.read_mask)
    else:
        found = _own_folder(Path(name))
    pairs = [pair for pair in found.pairs if only == "*" or pair[0].match(only)]
    if not pairs:
        raise AdventrtError(f"{name} holds no images that match {only!r}")
    for image, mask in pairs:
        if not mask.is_file():
            raise AdventrtError(f"{image} has no labels at {mask}; add them or remove the image")
    return replace(found, frames=[x for x in found.frames if only == "*" or x.image.match(only)])
