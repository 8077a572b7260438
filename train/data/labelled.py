"""Images with masks of class ids, or with boxes, whatever layout they came from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ...runtime.classes import class_key
from ...runtime.errors import AdventrtError
from ...runtime.frames import Rgb
from ...runtime.media.images import read_rgb

IGNORE = 255
Mask = NDArray[np.uint8]
Boxes = NDArray[np.float32]
"""N x 6: left, top, right and bottom in pixels, the class, and 1 for a region to ignore.

A region whose class is IGNORE excuses every class.
"""


def check_same_view(image: Path, shape: Sequence[int], mask_shape: Sequence[int]) -> None:
    """An image and its mask may differ in size, as some of GTA5's do, but not in aspect."""
    if abs(np.log(shape[1] * mask_shape[0] / (shape[0] * mask_shape[1]))) > 0.05:
        raise AdventrtError(
            f"{image} is {shape[1]}x{shape[0]} and its labels are "
            f"{mask_shape[1]}x{mask_shape[0]}; they must show the same view"
        )


@dataclass(frozen=True)
class LabelledSet:
    name: str
    classes: tuple[str, ...]

    def ids_in(self, classes: Sequence[str]) -> Mask:
        """A table from this set's ids to positions in `classes`, by name; others are ignored."""
        position = {class_key(name): index for index, name in enumerate(classes)}
        table = np.full(256, IGNORE, np.uint8)
        table[: len(self.classes)] = [position.get(class_key(n), IGNORE) for n in self.classes]
        if (table == IGNORE).all():
            raise AdventrtError(
                f"{self.name} shares no name with the model's classes ({', '.join(classes)}); "
                "rename those that are the same in classes.txt"
            )
        return table


@dataclass(frozen=True)
class MaskSet(LabelledSet):
    pairs: list[tuple[Path, Path]]
    read_mask: Callable[[Path], Mask]
    """Gives positions in `classes`, and IGNORE. Its repr must say how, as it keys a cache."""

    def __len__(self) -> int:
        return len(self.pairs)

    def read(self, index: int) -> tuple[Rgb, Mask]:
        image, mask_file = self.pairs[index]
        rgb, mask = read_rgb(image), self.read_mask(mask_file)
        check_same_view(image, rgb.shape, mask.shape)
        return rgb, mask


@dataclass(frozen=True)
class BoxSet(LabelledSet):
    images: list[Path]
    boxes: list[Boxes]

    def __len__(self) -> int:
        return len(self.images)

    def read(self, index: int) -> tuple[Rgb, Boxes]:
        return read_rgb(self.images[index]), self.boxes[index]
