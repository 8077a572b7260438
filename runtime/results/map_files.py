"""`labels/` and `entropy/`: a PNG for each frame."""

from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from ..files import atomic
from ..media.pngs import labels_png, quick_png
from ..result_files import ENTROPY, LABELS
from .encoding import Encoded, Plan


def map_name(index: int) -> str:
    return f"{index:06d}.png"


def is_as_we_encode(path: Path) -> bool:
    """Whether encoding a map's pixels gives its very bytes. An editor's PNG has others."""
    with suppress(OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        with Image.open(path) as image:
            values, palette = np.asarray(image), image.getpalette() or []
        colours = list(zip(palette[::3], palette[1::3], palette[2::3], strict=True))
        return path.read_bytes() == (labels_png(values, colours) if colours else quick_png(values))
    return False


class LabelMaps:
    kind = LABELS

    def __init__(self, folder: Path, plan: Plan) -> None:
        self._folder = folder / self.kind
        self._folder.mkdir()

    def write(self, encoded: Encoded) -> None:
        with atomic(self._folder / map_name(encoded.result.index)) as file:
            file.write_bytes(encoded.pngs[self.kind])

    def close(self) -> None:
        """No file stays open between frames."""


class EntropyMaps(LabelMaps):
    kind = ENTROPY
