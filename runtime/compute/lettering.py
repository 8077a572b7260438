"""Text for the overlay, in whatever script a class is named."""

import shutil
import subprocess
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

_OWN_FONT = Path(__file__).with_name("fonts") / "DejaVuSans.ttf"
_NO_CHARACTER = "\uffff"


@lru_cache(maxsize=32)
def _font(file: Path, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(file, size)


def _can_draw(font: ImageFont.FreeTypeFont, text: str) -> bool:
    """A font draws the same box for every character that it lacks."""
    box = bytes(font.getmask(_NO_CHARACTER))
    return all(x.isascii() or bytes(font.getmask(x)) != box for x in text)


def _system_fonts(text: str) -> list[Path]:
    """Those that have every character, as fontconfig knows them."""
    if not (program := shutil.which("fc-list")):
        return []
    wanted = ":scalable=true:charset=" + " ".join(f"{ord(x):x}" for x in set(text))
    listing = subprocess.run(
        [program, "--format=%{file}\n", wanted], capture_output=True, text=True
    )
    return sorted(map(Path, listing.stdout.splitlines()))


@lru_cache(maxsize=1024)
def lettering(text: str, size: int, otherwise: str = "?") -> NDArray[np.uint8]:
    """One line as HxW coverage from 0 to 255; of `otherwise`, if no font here can draw `text`."""
    text, font = " ".join(text.split()), _font(_OWN_FONT, size)
    if not _can_draw(font, text):
        if files := _system_fonts(text):
            font = _font(files[0], size)
        else:
            text = otherwise
    image = Image.new("L", (round(font.getlength(text)) + 1, round(1.3 * size)))
    ImageDraw.Draw(image).text((0, size), text, 255, font, "ls")
    return np.asarray(image)


def class_lettering(name: str, label: int, size: int) -> NDArray[np.uint8]:
    return lettering(name, size, f"class {label}")
