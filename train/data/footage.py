"""The unlabelled target: any mix of images, folders, videos and bags, as a list of image files."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ...cpp_ops import resize
from ...cpp_ops.plans import Filter, Shape
from ...runtime.bundle import sha256
from ...runtime.camera import Camera
from ...runtime.console import log, progress
from ...runtime.files import StrPath, atomic
from ...runtime.frames import Frame, Rgb, Size
from ...runtime.media.addresses import short_name
from ...runtime.media.images import image_shape, read_rgb
from ...runtime.media.sources import ImageSequence, Source, open_source, stamp_of
from . import target_images


@dataclass(frozen=True)
class Picture:
    """An image file, as its camera's profile shows it."""

    file: Path
    shape: Shape
    """Of the whole frame that the camera gave."""
    camera: Camera | None = None
    is_unpacked: bool = False
    """Whether the file was made from a video's frame, and so is cropped and resized already."""

    def __post_init__(self) -> None:
        if self.camera:  # a profile that does not fit is found now, and not hours in
            self.camera.window(self.shape)
            self.camera.scene(self.shape)

    @classmethod
    def of(cls, file: Path, camera: Camera | None = None) -> "Picture":
        return cls(file, image_shape(file), camera)

    @property
    def aspect(self) -> float:
        """Width over height, of the part that the network sees and before any stretch."""
        height, width = self.camera.window(self.shape).shape if self.camera else self.shape
        return width / height

    def read(self, size: Size, resize_filter: Filter) -> Rgb:
        rgb, camera = read_rgb(self.file), None if self.is_unpacked else self.camera
        window = camera.window(self.shape) if camera else None
        return resize(rgb, size.shape, resize_filter, window=window, threads=1)

    def scene(self, shape: Shape) -> NDArray[np.bool_] | None:
        """False where the camera's mask is, in the picture at that shape. None with no mask."""
        return self.camera.scene(self.shape, shape) if self.camera else None


@dataclass(frozen=True, kw_only=True)
class Footage:
    """Training draws frames at random, so videos and bags are unpacked into `folder`, once."""

    folder: Path
    size: Size
    resize_filter: Filter
    fps: float

    def pictures(self, name: StrPath, camera: Camera | None = None) -> list[Picture]:
        """`name` is one source, as `sources_in` gives them."""
        if files := target_images(name):
            return [Picture.of(file, camera) for file in files]
        with closing(open_source(name)) as source:
            if isinstance(source, ImageSequence):
                source.check()
                return [Picture.of(file, camera) for file in source.files]
            made_from = str(name), stamp_of(name), camera and camera.crop
            key = ascii((*made_from, self.size, self.resize_filter, self.fps))
            unpacked = self.folder / f"frames-{sha256(key.encode())[:16]}"
            if not unpacked.exists():
                with atomic(unpacked) as scratch:
                    self._unpack(source, short_name(name), camera, scratch)
        return [
            Picture(file, _shape_in(file), camera, is_unpacked=True)
            for file in sorted(unpacked.glob("*.jpg"))
        ]

    def _taken(self, source: Source, title: str) -> Generator[Frame]:
        last_slot = -1
        with progress(f"Reading {title}", source.expected_frames) as advance:
            for frame in source.frames(keep_yuv=True):
                advance()
                slot = int(frame.time * self.fps + 1e-3)
                if slot > last_slot:
                    last_slot = slot
                    yield frame

    def _unpack(self, source: Source, title: str, camera: Camera | None, folder: Path) -> None:
        folder.mkdir(parents=True)
        with closing(self._taken(source, title)) as frames:
            for index, frame in enumerate(frames):
                height, width = frame.shape
                window = camera.window(frame.shape) if camera else None
                small = Image.fromarray(frame.resized(self.size.shape, self.resize_filter, window))
                small.save(folder / f"{index:07d}-{width}x{height}.jpg", quality=99, subsampling=0)
        if source.damage:
            log.warning(f"{title} is damaged ({source.damage}); training on what could be read")


def _shape_in(file: Path) -> Shape:
    width, height = file.stem.partition("-")[2].split("x")
    return int(height), int(width)
