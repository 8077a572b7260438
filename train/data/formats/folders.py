"""Layouts with a file of labels for each image, under the same stem."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from ....runtime.bundle import DETECT, SEGMENT
from ....runtime.console import log
from ....runtime.errors import AdventrtError
from ....runtime.media.folders import examples
from ....runtime.media.images import IMAGE_SUFFIXES, find_files
from ..legends import CVAT_LISTS, find_list
from ..masks import MASK_SUFFIXES
from ..text_files import read_lines
from ..turning import UPRIGHT
from .listing import Listing, Request, described, role_of, subfolders, visible
from .voc import published_legend

LABEL_SUFFIXES = {  # by task; the first that an image has is taken
    SEGMENT: (*MASK_SUFFIXES, ".json", ".txt", ".xml"),
    DETECT: (".xml", ".txt", ".json"),
    None: (*MASK_SUFFIXES, ".json", ".txt", ".xml"),
}
_MASK_ENDING = "_mask"  # Roboflow's, for a mask beside its image
_LIST_FOLDERS = {  # by task; lists may also lie at the top, as train.txt and val.txt
    SEGMENT: ("ImageSets/Segmentation", "ImageSets/Main", "splits"),
    DETECT: ("ImageSets/Main", "ImageSets/Segmentation", "splits"),
    None: ("ImageSets/Main", "ImageSets/Segmentation", "splits"),
}
_LIST_NAME = re.compile(r"(autosplit_)?(train|val|valid|validation|trainval|test)(_list)?", re.I)


@dataclass(frozen=True)
class Pair:
    image: Path
    key: str
    """Its path in its folder of images, without the suffix."""
    labels: Path | None
    home: tuple[Path, Path]
    """The folders of images and of labels."""


@dataclass(frozen=True)
class Folders:
    """Splits are folders at any depth, or lists of images."""

    name: str
    images: str
    labels: str
    """A leading `*` stands for each split's folder."""
    masks_only: bool = False
    """Whether it fits only if `labels` holds masks, and not boxes or polygons."""

    def sign(self, task: str) -> str | None:
        if self.images == ".":
            kinds = ".xml, .txt or .json" if task == DETECT else "_mask.png, .json or .txt"
            return f"a {kinds} file beside each image"
        if task == DETECT and self.labels.endswith(("masks", "ann_dir", "SegmentationClass")):
            return None
        return f"{self.images}/ with {self.labels}/"

    def find(self, request: Request) -> Listing | None:
        if self.masks_only and request.task == DETECT:
            return None
        pairs = [pair for home in self._homes(request) for pair in _paired(home, request.task)]
        kinds = {pair.labels.suffix.lower() for pair in pairs if pair.labels}
        if self.masks_only:
            kinds.intersection_update(MASK_SUFFIXES)
        if not kinds and not self._only_splits(request, pairs):
            return None
        lists = self._lists(request)
        by_folder = defaultdict(list)
        for pair in pairs:
            by_folder[self._part_of(pair, request.root)].append(pair)
        parts = lists or by_folder
        picked = request.pick(parts)
        chosen = [
            pair
            for part in picked
            for pair in (_listed(lists[part], pairs) if lists else by_folder[part])
        ]
        description = described(self.name, picked, parts)
        if request.task is None:
            return Listing(description, dict.fromkeys(pair.image for pair in chosen))
        near = dict.fromkeys(x for pair in chosen for x in (*pair.home, pair.image.parent))
        classes = find_list([request.root, *near])
        from_cvat = any((request.root / name).is_file() for name in CVAT_LISTS)
        labels = complete({pair.image: pair.labels for pair in chosen}, request, picked, from_cvat)
        legend = classes or published_legend(request.root, chosen[0].image)
        return Listing(description, labels, legend, UPRIGHT if from_cvat else None)

    def _homes(self, request: Request) -> list[tuple[Path, Path]]:
        root = request.root
        tops = subfolders(root) if self.images.startswith("*") else [root]
        homes = [(x / self.images.lstrip("*/"), x / self.labels.lstrip("*/")) for x in tops]
        homes = [(images, labels) for images, labels in homes if images.is_dir()]
        return homes if any(labels.is_dir() for _, labels in homes) else []

    def _only_splits(self, request: Request, pairs: Collection[Pair]) -> bool:
        """Whether this is a target with no labels, whose images are split all the same.

        Every image must be in a split, or a drive called train_station would stand for them all.
        """
        is_bare = request.task is None and self.images == "."
        return is_bare and bool(pairs) and all(self._part_of(x, request.root) for x in pairs)

    def _part_of(self, pair: Pair, root: Path) -> str:
        folders = pair.image.parent.parts[len(root.parts) :]
        own = folders[0] if self.images.startswith("*") else ""
        return next(filter(role_of, folders), own)

    def _lists(self, request: Request) -> dict[str, Path]:
        if self.images.startswith("*"):
            return {}
        root = request.root
        found = (visible(root / folder, "*.txt") for folder in _LIST_FOLDERS[request.task])
        files = next(filter(None, found), [])
        files = files or [
            file
            for folder in (root / "ImageSets", root)
            for file in visible(folder, "*.txt")
            if _LIST_NAME.fullmatch(file.stem)
        ]
        lists = {file.stem.removeprefix("autosplit_"): file for file in files}
        # Pascal VOC also has a list for each class and split, such as car_train.txt.
        return {
            x: file for x, file in lists.items() if x.rpartition("_")[2] not in set(lists) - {x}
        }


def _by_key(folder: Path, suffixes: Collection[str]) -> dict[str, list[Path]]:
    found = defaultdict(list)
    for path in find_files(folder, set(suffixes)) if folder.is_dir() else []:
        found["/".join([*path.parent.parts[len(folder.parts) :], path.stem])].append(path)
    return found


def _paired(home: tuple[Path, Path], task: str | None) -> list[Pair]:
    suffixes = LABEL_SUFFIXES[task]
    images, labels = _by_key(home[0], IMAGE_SUFFIXES), _by_key(home[1], suffixes)
    pairs = []
    for key, files in images.items():
        if key.endswith(_MASK_ENDING) and key.removesuffix(_MASK_ENDING) in images:
            continue
        found = [
            x for x in labels.get(key, []) + labels.get(key + _MASK_ENDING, []) if x not in files
        ]
        best = min(found, key=lambda x: suffixes.index(x.suffix.lower()), default=None)
        if best and task and len(files) > 1:
            raise AdventrtError(
                f"{files[0]} and {files[1]} have the same stem; rename or remove one"
            )
        pairs += [Pair(image, key, best, home) for image in files]
    return pairs


def _listed(file: Path, pairs: Iterable[Pair]) -> list[Pair]:
    """A line is an image's stem or its path, perhaps as another machine had it."""
    by_key = {pair.key: pair for pair in pairs}
    found = []
    for number, line in read_lines(file).items():
        if line.startswith("#"):
            continue
        paths = (PurePosixPath(x.replace("\\", "/").strip('"')) for x in (line, line.split()[0]))
        tails = ("/".join(x.parts[start:]) for x in paths for start in range(len(x.parts)))
        keys = (key for tail in tails for key in (tail, tail.rpartition(".")[0]))
        if (key := next((x for x in keys if x in by_key), None)) is None:
            raise AdventrtError(
                f"{file}, line {number} lists {line}, and there is no such image; "
                "add the image or remove the line"
            )
        found.append(by_key[key])
    return found


def complete(
    labels: Mapping[Path, Path | None], request: Request, parts: list[str], from_cvat: bool = False
) -> dict[Path, Path | None]:
    """Settle the images that have no file of labels, as the tool that wrote the others means it."""
    files = [file for file in labels.values() if file]
    if not files:
        wanted = "boxes" if request.task == DETECT else "masks or polygons"
        raise AdventrtError(
            f"found no {wanted} in {request.name}@{','.join(parts)}; pick a part that has labels"
        )
    if masks := [file for file in files if file.suffix.lower() in MASK_SUFFIXES]:
        files = masks
    kept = set(files)
    bare = [image for image, file in labels.items() if file not in kept]
    suffixes = {file.suffix.lower() for file in files}
    if not bare:
        return dict(labels)
    if suffixes == {".txt"} and _is_yolo(files):
        log.info(
            f"{len(bare)} images have no .txt file, which in YOLO means that they show nothing"
        )
        return dict(labels)
    if suffixes == {".json"} or from_cvat:  # which write no file for an image that nobody labelled
        log.warning(f"Left out {len(bare)} images that have no labels: {examples(bare)}")
        return {image: file for image, file in labels.items() if file in kept}
    raise AdventrtError(
        f"{bare[0]} has no labels, such as {files[0].with_stem(bare[0].stem)}; "
        "add them or remove the image"
    )


def _is_yolo(files: Iterable[Path]) -> bool:
    """KITTI's lines start with a name."""
    lines = (line for file in files for line in read_lines(file).values())
    return next(lines, "0")[0].isdigit()
