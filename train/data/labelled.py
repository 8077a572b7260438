"""A labelled folder: `images/`, `labels/` with the same stems, and `classes.txt`."""

from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from ...cpp_ops.arguments import MAX_CLASSES
from ...runtime.classes import class_key
from ...runtime.errors import AdventrtError
from ...runtime.frames import Rgb
from ...runtime.images import IMAGE_SUFFIXES, find_files, open_image, read_rgb
from ...runtime.sources import StrPath

IGNORE = 255
Mask = NDArray[np.uint8]


def read_classes(path: Path) -> tuple[str, ...]:
    """One name a line, in the order of the ids."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise AdventrtError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    names = tuple(" ".join(line.split()) for line in lines if line.strip())
    if not 2 <= len(names) <= MAX_CLASSES:
        raise AdventrtError(
            f"{path} names {len(names)} classes; list 2 to {MAX_CLASSES}, one a line"
        )
    name, count = Counter(map(class_key, names)).most_common(1)[0]
    if count > 1:
        raise AdventrtError(f"{path} names {name!r} {count} times; give each id its own name")
    return names


def _by_stem(folder: Path, suffixes: set[str]) -> dict[Path, Path]:
    found: dict[Path, Path] = {}
    for path in find_files(folder, suffixes):
        other = found.setdefault(path.relative_to(folder).with_suffix(""), path)
        if other != path:
            raise AdventrtError(f"{other} and {path} have the same stem; rename or remove one")
    return found


class LabelledFolder:
    def __init__(self, path: StrPath, only: str = "*") -> None:
        """`only` keeps the images whose names match that glob."""
        self.path = Path(path)
        for part in ("", "images", "labels", "classes.txt"):
            if not (self.path / part).exists():
                raise AdventrtError(
                    f"{self.path / part} does not exist; labelled data is a folder with "
                    "images/, labels/ and classes.txt"
                )
        self.classes = read_classes(self.path / "classes.txt")
        masks = _by_stem(self.path / "labels", {".png"})
        self.pairs: list[tuple[Path, Path]] = []
        for stem, image in _by_stem(self.path / "images", IMAGE_SUFFIXES).items():
            if not image.match(only):
                continue
            if stem not in masks:
                raise AdventrtError(f"{image} has no labels/{stem}.png; add it or remove the image")
            self.pairs.append((image, masks[stem]))
        if not self.pairs:
            raise AdventrtError(f"{self.path / 'images'} holds no images that match {only!r}")

    def __len__(self) -> int:
        return len(self.pairs)

    def mask(self, index: int) -> Mask:
        path = self.pairs[index][1]
        with open_image(path) as image:
            ids = np.asarray(image)  # a palette image gives its indices
        if ids.ndim == 3:
            colour = ids[..., :3] if ids.shape[2] > 2 else ids[..., :1]
            mixed = colour[(colour != colour[..., :1]).any(axis=2)]
            if len(mixed):
                raise AdventrtError(
                    f"{path} holds colours such as {tuple(mixed[0].tolist())}; save class ids "
                    f"(0 to {len(self.classes) - 1}, or {IGNORE} to ignore) in grey or a palette"
                )
            ids = ids[..., 0]
        stray = ids[(ids >= len(self.classes)) & (ids != IGNORE)]
        if stray.size:
            raise AdventrtError(
                f"{path} holds the id {stray[0]}; classes.txt allows 0 to "
                f"{len(self.classes) - 1}, and {IGNORE} to ignore"
            )
        return ids.astype(np.uint8)

    def read(self, index: int) -> tuple[Rgb, Mask]:
        """The image and its mask. They may differ in size, but not in shape."""
        rgb, mask = read_rgb(self.pairs[index][0]), self.mask(index)
        if abs(np.log(rgb.shape[1] * mask.shape[0] / (rgb.shape[0] * mask.shape[1]))) > 0.05:
            raise AdventrtError(
                f"{self.pairs[index][0]} is {rgb.shape[1]}x{rgb.shape[0]} and its labels are "
                f"{mask.shape[1]}x{mask.shape[0]}; they must show the same view"
            )
        return rgb, mask

    def count_pixels(self) -> NDArray[np.int64]:
        """Pixels by image and class. Every file is read, so a bad one is found here."""

        def count(index: int) -> NDArray[np.int64]:
            histogram = cv2.calcHist([self.read(index)[1]], [0], None, [256], [0, 256])
            return histogram.ravel()[: len(self.classes)].astype(np.int64)

        with ThreadPoolExecutor() as pool:
            counts = np.stack(list(pool.map(count, range(len(self)))))
        if not counts.any():
            raise AdventrtError(f"every pixel in {self.path / 'labels'} is {IGNORE} (ignored)")
        return counts

    def ids_in(self, classes: Sequence[str]) -> Mask:
        """A table from this folder's ids to positions in `classes`, by name; others are ignored."""
        position = {class_key(name): index for index, name in enumerate(classes)}
        table = np.full(256, IGNORE, np.uint8)
        table[: len(self.classes)] = [position.get(class_key(n), IGNORE) for n in self.classes]
        if (table == IGNORE).all():
            raise AdventrtError(
                f"{self.path / 'classes.txt'} shares no name with the model's classes "
                f"({', '.join(classes)}); rename those that are the same"
            )
        return table
