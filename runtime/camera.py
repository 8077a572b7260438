"""A camera's profile: the part of its frames that shows the scene."""

import hashlib
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from os import PathLike
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from ..cpp_ops.plans import Shape, View, Window
from .errors import AdventrtError, reason
from .files import StrPath
from .frames import check_frame_size, is_same_view

_KEYS = ("mask", "crop")
_MOST_GREY = 0.2  # of a mask's pixels, which leaves room for a brush's soft edge


@dataclass(frozen=True, eq=False)
class Camera:
    path: Path
    mask: NDArray[np.bool_] | None = None
    """Over the whole frame, at any scale: true where there is a scene."""
    crop: Window | None = None

    @classmethod
    def open(cls, name: "StrPath | Camera") -> "Camera":
        if isinstance(name, Camera):
            return name
        path = Path(name).absolute()
        settings = _read_profile(path)
        mask = _read_mask(path, settings["mask"]) if "mask" in settings else None
        crop = _checked_crop(path, settings["crop"]) if "crop" in settings else None
        return cls(path, mask, crop)

    @property
    def sha256(self) -> str:
        """It changes whenever the mask or the crop does."""
        mask = b"" if self.mask is None else np.packbits(self.mask).tobytes()
        return hashlib.sha256(ascii(self.crop).encode() + mask).hexdigest()

    def window(self, frame: Shape) -> Window:
        """The part of a frame of this shape that the network sees."""
        height, width = frame
        if self.crop and (self.crop.right > width or self.crop.bottom > height):
            raise AdventrtError(
                f"{self.path} crops to {list(self.crop)}, which reaches past a frame of "
                f"{width}x{height}; give this camera's own profile"
            )
        if self.mask is not None and not is_same_view(self.mask.shape, frame):
            raise AdventrtError(
                f"{self.path} has a mask of {self.mask.shape[1]}x{self.mask.shape[0]}, and a frame "
                f"is {width}x{height}; give the mask the shape of a whole frame of this camera"
            )
        return self.crop or Window.whole(frame)

    def cropped(self, picture: NDArray[Any]) -> NDArray[Any]:
        """A view of the window, in a frame or in a map of the frame's size."""
        return self.window((picture.shape[0], picture.shape[1])).of(picture)

    def scene(self, frame: Shape, shape: Shape | None = None) -> NDArray[np.bool_] | None:
        """The mask within the window, stretched to `shape` if one is given. None with no mask."""
        return _scene(self, frame, shape or self.window(frame).shape)

    def view(self, frame: Shape) -> View:
        """What the fused pass needs, for frames of this shape."""
        return _view(self, frame)


@lru_cache(maxsize=32)
def _view(camera: Camera, frame: Shape) -> View:
    return View.of(frame, camera.window(frame), camera.scene(frame))


@lru_cache(maxsize=32)
def _scene(camera: Camera, frame: Shape, shape: Shape) -> NDArray[np.bool_] | None:
    if camera.mask is None:
        return None
    scene = _stretched(camera.cropped(_stretched(camera.mask, frame)), shape)
    if not scene.any():
        raise AdventrtError(f"{camera.path} leaves no scene: its mask is black all over its crop")
    scene.flags.writeable = False  # callers share it
    return scene


def _stretched(mask: NDArray[np.bool_], shape: Shape) -> NDArray[np.bool_]:
    levels = cv2.resize(mask.view(np.uint8), shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    return np.asarray(levels, bool)


def _read_profile(path: Path) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:  # JetPack 6
        import tomli as tomllib

    try:
        found = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise AdventrtError(
            f"{path} is not a camera's profile ({reason(error)}); give a TOML file, saved as "
            'UTF-8, with lines such as mask = "front.png" and crop = [0, 0, 1920, 900]'
        ) from error
    settings = {key.lower(): value for key, value in found.items()}
    if not settings or len(settings) < len(found) or not set(settings) <= set(_KEYS):
        raise AdventrtError(
            f"{path} has the keys {list(found)}; a camera's profile has mask, crop or both"
        )
    return settings


def _checked_crop(path: Path, value: object) -> Window:
    if isinstance(value, list) and len(value) == 4 and all(type(x) is int for x in value):
        crop = Window(*value)
        if min(crop) >= 0 and min(crop.shape) > 0:
            return crop
    raise AdventrtError(
        f"{path}: crop is {value!r}; write [left, top, right, bottom] in whole pixels, "
        "as in [0, 0, 1920, 900]"
    )


def _read_mask(path: Path, name: object) -> NDArray[np.bool_]:
    file = path.parent / str(name)
    try:
        with Image.open(file) as image:
            check_frame_size(*image.size, file)
            ImageOps.exif_transpose(image, in_place=True)
            # An editor saves what was never painted as transparent, over any colour.
            paper = Image.new("RGBA", image.size, "white")
            flat = Image.alpha_composite(paper, image.convert("RGBA"))
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise AdventrtError(
            f"{path}: its mask {file} is not a readable image ({reason(error)}); "
            "give a PNG that is black where there is no scene"
        ) from error
    levels = np.asarray(flat)[..., :3].max(2)
    whiteness = levels / max(int(levels.max()), 1)  # a program may have written 0 and 1
    if ((whiteness > 0.1) & (whiteness < 0.9)).mean() > _MOST_GREY:
        raise AdventrtError(
            f"{path}: its mask {file} has many shades, as a photo does, so its shadows would hide "
            "the scene; paint the scene white, and the rest black"
        )
    scene = np.asarray(whiteness >= 0.5)
    if scene.all() or not scene.any():
        raise AdventrtError(
            f"{path}: its mask {file} is of one shade; paint it black where there is no scene, "
            "and white elsewhere"
        )
    return scene


def cameras_for(
    given: "StrPath | Camera | Sequence[StrPath | Camera] | None", aliases: Sequence[Sequence[str]]
) -> list[Camera | None]:
    """A profile for each source, from `--camera`'s `[SOURCE=]FILE` values.

    `aliases` has, for each source, the names that a user may call it by, the closest first. A
    value with no SOURCE serves the sources that no other names.
    """
    values = [given] if isinstance(given, str | PathLike | Camera) else given or ()
    by_name: dict[str, Camera] = {}
    for value in values:
        name, file = "", value
        if isinstance(value, str) and not Path(value).is_file():
            name, _, file = value.rpartition("=")
        if name in by_name:
            whose = f"of {name}" if name else "of every source; write --camera SOURCE=FILE"
            raise AdventrtError(f"two --camera files are the profile {whose}")
        if name and not any(name in names for names in aliases):
            known = ", ".join(names[0] for names in aliases[:8])
            raise AdventrtError(f"--camera {value} names none of the sources ({known})")
        by_name[name] = Camera.open(file)
    return [
        next((by_name[name] for name in (*names, "") if name in by_name), None) for names in aliases
    ]
