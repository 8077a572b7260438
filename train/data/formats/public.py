"""The public sets, each with its own folders and its own ids."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ....runtime.bundle import DETECT
from ....runtime.classes import CITYSCAPES, CITYSCAPES_IDS, SYNTHIA
from ....runtime.errors import AdventrtError
from ....runtime.frames import Size
from ....runtime.media.images import IMAGE_SUFFIXES, image_shape, natural_order, open_image
from ..class_lists import Entry
from ..labelled import OBJECT, REGION
from ..legends import Legend, find_list, named
from ..shapes import Drawing, Shape
from ..turning import UPRIGHT
from .listing import Listing, Request

_CAMVID = "sky building pole road sidewalk vegetation sign fence vehicle pedestrian cyclist"
_THINGS = dict(list(zip(CITYSCAPES_IDS, CITYSCAPES, strict=True))[11:])


def _coded(
    codes: Sequence[int | None],
    classes: Sequence[str] = tuple(CITYSCAPES),
    *,
    road_line: int | None = None,
    in_red: bool = False,
) -> Legend:
    """The set's number for each class in turn; None for a class that it lacks."""
    entries = [Entry(name, code) for name, code in zip(classes, codes, strict=True)]
    if road_line:
        entries.append(Entry("road", road_line))
    return Legend("the public set", tuple(entries), ignores_other_ids=True, in_red=in_red)


_LABEL_IDS = _coded(CITYSCAPES_IDS)
_TRAIN_IDS = _coded(range(19))
_SYNTHIA_IDS = _coded((3, 4, 2, 21, 5, 7, 15, 9, 6, 1, 10, 17, 8, 19, 12, 11), SYNTHIA, in_red=True)
_OLD_CARLA = _coded(
    (7, 8, 1, 11, 2, 5, 18, 12, 9, 22, 13, 4, None, 10, *[None] * 5), road_line=6, in_red=True
)
_NEW_CARLA = _coded(range(1, 20), road_line=24, in_red=True)
_SPLITS = {"split": ("train", "val", "test")}


@dataclass(frozen=True)
class Public:
    name: str
    marker: str
    """A glob that finds a folder in this layout."""
    images: str
    """A glob, with a field for each of `options`."""
    mask: tuple[str, str]
    """A substitution that turns an image's path into its mask's."""
    legend: Legend
    options: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The words for each field; the first is its default."""
    word: str = ""
    """The word that picks this layout, where another could match."""
    needs_word: bool = False
    """True if its folders are like a user's own."""
    first_image: tuple[str, Size] | None = None
    """A file and its size, which show the layout without the word."""
    scored_split: str = "val"
    has_instances: bool = False
    bad_stems: tuple[str, ...] = ()

    def sign(self, task: str) -> str | None:
        if task == DETECT and not self.has_instances:
            return None
        return (
            f"{self.name} (PATH@{self.word})"
            if self.needs_word
            else f"{self.name} ({self.marker}/)"
        )

    def find(self, request: Request) -> Listing | None:
        if not self._is_meant(request):
            return None
        root, pattern = request.root, self.images.format(**self._fields(request))
        images = [
            path
            for path in sorted(root.glob(pattern), key=natural_order)
            if path.suffix.lower() in IMAGE_SUFFIXES
            and path.name[0] != "."
            and path.stem not in self.bad_stems
        ]
        if not images:
            raise AdventrtError(
                f"{request.name} looks like {self.name} and has no {pattern}; "
                f"pick a part, as in {request.name}@{self.scored_split}"
            )
        masks = {x: re.sub(*self.mask, x.relative_to(root).as_posix()) for x in images}
        legend = self.legend
        if request.task == DETECT:
            masks = {x: mask.replace("_labelIds.", "_instanceIds.") for x, mask in masks.items()}
            legend = named(self.name, _THINGS.values())
        return Listing(self.name, {x: root / mask for x, mask in masks.items()}, legend, UPRIGHT)

    def _fits(self, root: Path) -> bool:
        return any(path.is_dir() for path in root.glob(self.marker))

    def _is_meant(self, request: Request) -> bool:
        root = request.root
        if not self._fits(root) or (request.task == DETECT and not self.has_instances):
            return False
        if asked := [x for x in PUBLIC_SETS if x.word in request.words and x._fits(root)]:
            return asked[0] is self
        if find_list([root]):
            return False
        if self.first_image:
            file, size = root / self.first_image[0], self.first_image[1]
            return file.is_file() and image_shape(file) == size.shape
        return not self.needs_word

    def _fields(self, request: Request) -> dict[str, str]:
        field_of = {
            word: key for key, words in self.options.items() for word in words if word != "*"
        }
        if unknown := [word for word in request.words if word not in (*field_of, self.word)]:
            others = (x.word for x in PUBLIC_SETS if x.word and x._fits(request.root))
            choices = sorted({*field_of, *others})
            raise AdventrtError(f"{request.name}: unknown {unknown[0]!r}; choose from {choices}")
        fields = {key: words[0] for key, words in self.options.items()}
        fields["split"] = self.scored_split if request.split == "val" else request.split
        return fields | {field_of[word]: word for word in request.words if word in field_of}


_SAME_STEM = (r"images/(.*)\.\w+", r"labels/\1.png")
_ANONYMISED = (r"rgb_anon/(.*)_rgb_anon\.png", r"gt/\1_gt_labelTrainIds.png")
PUBLIC_SETS = (
    Public(
        "Nighttime Driving",
        "gtCoarse_daytime_trainvaltest",
        "leftImg8bit/{split}/night/*_leftImg8bit.png",
        (
            r"leftImg8bit/(.*)_leftImg8bit\.png",
            r"gtCoarse_daytime_trainvaltest/\1_gtCoarse_labelTrainIds.png",
        ),
        _TRAIN_IDS,
        {"split": ("test",)},
        scored_split="test",
    ),
    Public(
        "Cityscapes",
        "leftImg8bit",
        "leftImg8bit/{split}/*/*_leftImg8bit.png",
        (r"leftImg8bit/(.*)_leftImg8bit\.png", r"gtFine/\1_gtFine_labelIds.png"),
        _LABEL_IDS,
        _SPLITS,
        has_instances=True,
    ),
    Public(
        "Foggy Cityscapes",
        "leftImg8bit_foggy",
        "leftImg8bit_foggy/{split}/*/*_leftImg8bit_foggy_beta_{beta}.png",
        (r"leftImg8bit_foggy/(.*)_leftImg8bit_foggy.*", r"gtFine/\1_gtFine_labelIds.png"),
        _LABEL_IDS,
        _SPLITS | {"beta": ("0.02", "0.01", "0.005")},
        word="foggy",
        has_instances=True,
    ),
    Public("SYNTHIA", "GT/LABELS", "RGB/*.png", (r"RGB/(.*)", r"GT/LABELS/\1"), _SYNTHIA_IDS),
    Public(
        "Dark Zurich",
        "rgb_anon/[tv]*",  # its splits come first, and ACDC's conditions
        "rgb_anon/{split}/{condition}/*/*_rgb_anon.png",
        _ANONYMISED,
        _TRAIN_IDS,
        _SPLITS | {"condition": ("night", "twilight", "day")},
    ),
    Public(
        "ACDC",
        "rgb_anon",
        "rgb_anon/{condition}/{split}/*/*_rgb_anon.png",
        _ANONYMISED,
        _TRAIN_IDS,
        _SPLITS | {"condition": ("*", "fog", "night", "rain", "snow")},
    ),
    Public(
        "NightCity",
        "NightCity-images",
        "NightCity-images/images/{split}/*.png",
        (r"NightCity-images/images/(.*)\.png", r"NightCity-label/label/\1_labelIds.png"),
        _LABEL_IDS,
        {"split": ("train", "val")},
    ),
    Public(
        "BDD100K",
        "images/10k",
        "images/10k/{split}/*.jpg",
        (r"images/10k/(.*)\.jpg", r"labels/sem_seg/masks/\1.png"),
        _TRAIN_IDS,
        _SPLITS,
    ),
    Public(
        "CamVid",
        "trainannot",
        "{split}/*.png",
        (r"(\w+)/(.*)", r"\1annot/\2"),
        _coded(range(11), _CAMVID.split()),
        _SPLITS,
    ),
    Public(
        "GTA5",
        "labels",
        "images/*.png",
        _SAME_STEM,
        _LABEL_IDS,
        word="gta5",
        needs_word=True,
        first_image=("images/00001.png", Size(1914, 1052)),
        bad_stems=("15188", "17705"),
    ),
    *(
        Public("CARLA", "labels", "images/**/*.*", _SAME_STEM, legend, word=word, needs_word=True)
        for word, legend in (("carla-0.9.13", _OLD_CARLA), ("carla-0.9.14", _NEW_CARLA))
    ),
)


def read_instances(path: Path) -> Drawing:
    """In Cityscapes, an id from 1000 is one object of label id // 1000; a bare label is a crowd."""
    with open_image(path) as image:
        ids = np.asarray(image)
    # Only the ends of runs along a row can be extremes, and they are few.
    changes = np.diff(ids, axis=1, prepend=0, append=0) != 0
    rows, columns = np.nonzero(changes[:, 1:] | changes[:, :-1])
    found, shapes = ids[rows, columns], []
    for value in np.unique(found).tolist():
        if name := _THINGS.get(value // 1000 or value):
            x, y = columns[found == value], rows[found == value]
            corners = (x.min(), y.min(), x.max() + 1, y.max() + 1)
            shapes.append(Shape(name, corners, str(path), role=REGION if value < 1000 else OBJECT))
    return Drawing(path, shapes, Size(*ids.shape[::-1]))
