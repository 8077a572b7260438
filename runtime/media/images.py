"""Finding and reading image files."""

import io
import os
import re
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from ..errors import AdventrtError, reason
from ..frames import Rgb, check_frame_size
from ..workers import mapped
from .depths import Scale, is_widened

IMAGE_SUFFIXES = {
    *(".avif", ".bmp", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".pnm"),
    *(".ppm", ".tif", ".tiff", ".webp"),
}
_NUMBER = re.compile(r"(\d+)")
_SUBFILE_TYPE, _REDUCED_OR_MASK = 254, 0b101  # a TIFF page's tag, and its bits
_PNG_SIGNATURE_BYTES = 8


def natural_order(path: Path) -> list[int | str]:
    """A sort key that puts frame2 before frame10."""
    parts = _NUMBER.split(path.as_posix().casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def in_natural_order(paths: Iterable[Path]) -> list[Path]:
    return sorted(paths, key=lambda path: (natural_order(path), path))


def walk(folder: Path) -> list[Path]:
    """Files at any depth, in no order, without hidden ones such as `._frame.png`.

    Linked folders are followed, unless they lead back up or to one that has been read. A folder
    that cannot be listed is given as if it were a file, so that it is not lost without a word.
    """
    found: list[Path] = []
    seen = set(folder.resolve().parents)
    waiting = deque([folder] if folder.is_dir() else [])
    while waiting:
        parent = waiting.pop()
        if (real := parent.resolve()) in seen:
            continue
        seen.add(real)
        try:
            entries = sorted(os.scandir(parent), key=lambda entry: entry.name)
        except OSError:
            found.append(parent)
            continue
        for entry in (x for x in entries if not x.name.startswith(".")):
            if entry.is_dir(follow_symlinks=False):
                waiting.append(parent / entry.name)
            elif entry.is_symlink() and os.path.isdir(entry):  # noqa: PTH112 (it never raises)
                waiting.appendleft(parent / entry.name)  # last, so that a folder keeps its own name
            else:
                found.append(parent / entry.name)
    return found


def find_files(folder: Path, suffixes: set[str]) -> list[Path]:
    """Those of `walk`'s files that match, in natural order."""
    return in_natural_order(path for path in walk(folder) if path.suffix.lower() in suffixes)


@contextmanager
def _opened(file: Path | io.BytesIO, origin: object) -> Iterator[Image.Image]:
    try:
        with Image.open(file) as image:
            check_frame_size(*image.size, origin)
            yield image
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        unknown = isinstance(error, UnidentifiedImageError)
        why = "no JPEG, PNG or other kind that is read" if unknown else reason(error)
        raise AdventrtError(
            f"{origin} is not a readable image ({why}); replace or remove it"
        ) from error


@contextmanager
def open_image(path: Path, *, decode: bool = True) -> Iterator[Image.Image]:
    """An upright image. Its size is checked before any pixel is decoded."""
    with _opened(path, path) as image:
        if decode:
            ImageOps.exif_transpose(image, in_place=True)
        yield image


def _orientation(image: Image.Image) -> int:
    # A PNG without EXIF in its header would be decoded in the search for some.
    exif = image.getexif() if image.format != "PNG" or "exif" in image.info else Image.Exif()
    tag = exif.get(ExifTags.Base.Orientation, 1)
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


def pages_of(image: Image.Image) -> list[int]:
    """The numbers of its pictures. A TIFF's thumbnails and a phone JPEG's extras are none."""
    if image.format == "MPO" or not getattr(image, "is_animated", False):
        return [0]
    if image.format != "TIFF":
        return list(range(getattr(image, "n_frames", 1)))
    pages = []
    for page in range(getattr(image, "n_frames", 1)):
        image.seek(page)
        if not image.getexif().get(_SUBFILE_TYPE, 0) & _REDUCED_OR_MASK:
            pages.append(page)
    image.seek(0)
    return pages or [0]


def _is_deep_colour(image: Any) -> bool:
    """Pillow would keep only the high byte of each of its levels. Ask before it is decoded."""
    if image.format not in ("PNG", "TIFF", "PPM") or image.mode not in ("RGB", "RGBA"):
        return False
    return any(";16" in str(tile[3]) or "65535" in str(tile[3]) for tile in image.tile)


def _significant_bits(png: Any) -> int | None:
    """From its sBIT chunk, which Pillow passes over."""
    png.seek(_PNG_SIGNATURE_BYTES)
    while (head := png.read(8))[4:] not in (b"IDAT", b""):
        if head[4:] == b"sBIT":
            return max(png.read(min(int.from_bytes(head[:4], "big"), 3)), default=None)
        png.seek(int.from_bytes(head[:4], "big") + 4, os.SEEK_CUR)
    return None


def _stated_bits(image: Any) -> int | None:
    """Writers give 16 for whatever they are handed, so only fewer say anything."""
    if image.format == "PPM":  # Pillow stretches any other maxval to 65535
        return None if any("65535" in str(x[3]) or x[0] == "raw" for x in image.tile) else 16
    bits = None
    if image.format == "PNG":
        bits = _significant_bits(image.fp)
    elif image.format == "TIFF":
        bits = max(image.tag_v2.get(ExifTags.Base.BitsPerSample, [16]))
        white = int(np.max(image.tag_v2.get(ExifTags.Base.MaxSampleValue, 0)))
        bits = white.bit_length() if white and white & (white + 1) == 0 else bits
    return bits if bits and 8 <= bits < 16 else None


def rgb_of(image: Image.Image, origin: object, scale: Scale) -> Rgb:
    """Of an open image, at the page that it is on. `scale` is its source's."""
    check_frame_size(*image.size, origin)
    is_deep_grey = image.mode.startswith(("I", "F"))  # which `convert` would clip and not scale
    if not (is_deep_grey or _is_deep_colour(image)):
        ImageOps.exif_transpose(image, in_place=True)
        return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
    bits = _stated_bits(image)  # before decoding, which closes the file
    levels = _deep_grey(image) if is_deep_grey else _deep_colour(image)
    # PNG asks that the significant bits be spread over all 16, but not every writer does so.
    if bits and image.format == "PNG" and (levels.max() >> bits or is_widened(levels, bits)):
        bits = 16
    shallow = scale.in_8_bits(levels, origin, bits)
    return np.repeat(shallow[..., None], 3, axis=2) if is_deep_grey else shallow


def _deep_grey(image: Image.Image) -> NDArray[Any]:
    ImageOps.exif_transpose(image, in_place=True)
    return np.asarray(image)


def _deep_colour(image: Any) -> NDArray[Any]:
    image.fp.seek(0)
    content, page = np.frombuffer(image.fp.read(), np.uint8), image.tell()
    flags = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH  # these also apply the EXIF turn
    _, pages = cv2.imdecodemulti(content, flags, range=(page, page + 1))
    if not pages:
        raise ValueError("it is damaged or cut short")
    return cv2.cvtColor(pages[0], cv2.COLOR_BGR2RGB)


def _survey(files: Iterable[Path], scale: Scale) -> Generator[None, None, None]:
    def read(file: Path) -> None:
        with suppress(AdventrtError):  # whoever wants that picture is told
            read_rgb(file, scale)

    return mapped(read, files)


def scale_of(name: Path, files: Sequence[Path]) -> Scale:
    """For image files that are one source."""
    return Scale(name, partial(_survey, files) if len(files) > 1 else None)


@lru_cache(maxsize=1024)
def _scale_in(folder: Path, suffix: str) -> Scale:
    def survey(scale: Scale) -> Generator[None, None, None]:
        return _survey((x for x in folder.glob("[!.]*") if x.suffix == suffix), scale)

    return Scale(folder, survey)


def read_rgb(path: Path, scale: Scale | None = None) -> Rgb:
    """Its first picture, upright, in 8 bits. The default scale is that of its like beside it."""
    with _opened(path, path) as image:
        return rgb_of(image, path, scale or _scale_in(path.absolute().parent, path.suffix))


def decode_rgb(content: bytes, origin: object, scale: Scale) -> Rgb:
    """`read_rgb` for a file's content. `origin` is for messages."""
    with _opened(io.BytesIO(content), origin) as image:
        return rgb_of(image, origin, scale)
