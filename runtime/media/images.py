"""Finding and reading image files."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from ..errors import AdventrtError, reason
from ..frames import Rgb, check_frame_size

IMAGE_SUFFIXES = {".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}


def natural_order(path: Path) -> list[int | str]:
    """A sort key that puts frame2 before frame10."""
    parts = re.split(r"(\d+)", path.as_posix().casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def find_files(folder: Path, suffixes: set[str]) -> list[Path]:
    """Matching files at any depth, in natural order, without hidden ones such as `._frame.png`."""
    depth = len(folder.parts)
    found = [
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in suffixes
        and not any(part.startswith(".") for part in path.parts[depth:])
    ]
    return sorted(sorted(found), key=natural_order)


@contextmanager
def open_image(path: Path, *, decode: bool = True) -> Iterator[Image.Image]:
    """An upright image. Its size is checked before any pixel is decoded."""
    try:
        with Image.open(path) as image:
            check_frame_size(*image.size, path)
            if decode:
                ImageOps.exif_transpose(image, in_place=True)
            yield image
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise AdventrtError(
            f"{path} is not a readable image ({reason(error)}); replace or remove it"
        ) from error


def _orientation(image: Image.Image) -> int:
    # A PNG without EXIF in its header would be decoded in the search for some.
    exif = image.getexif() if image.format != "PNG" or "exif" in image.info else Image.Exif()
    tag = exif.get(ExifTags.Base.Orientation)
    return int(tag) if tag in range(2, 9) else 1


def exif_orientation(path: Path) -> int:
    """EXIF's number, from the header alone: 1 if the image is stored upright, 5 to 8 if sideways.

    With any but 1, `open_image` and `read_rgb` turn or mirror what is stored.
    """
    with open_image(path, decode=False) as image:
        return _orientation(image)


def image_shape(path: Path) -> tuple[int, int]:
    """The upright height and width, from the header alone."""
    with open_image(path, decode=False) as image:
        return image.size if _orientation(image) >= 5 else (image.height, image.width)


def read_rgb(path: Path) -> Rgb:
    with open_image(path) as image:
        if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip and not scale
            grey = (np.asarray(image) >> 8).astype(np.uint8)
            return np.repeat(grey[..., None], 3, axis=2)
        return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
