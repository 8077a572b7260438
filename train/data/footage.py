"""The unlabelled target: any mix of images, folders and videos, as a list of image files."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from PIL import Image

from ...cpp_ops import resize
from ...cpp_ops.plans import Filter
from ...runtime.console import progress
from ...runtime.frames import Size
from ...runtime.media.images import image_shape
from ...runtime.media.sources import ImageSequence, open_source, videos_in
from .layouts import public_images


def _checked(files: list[Path]) -> list[Path]:
    """Find a file that is no image now, not hours in."""
    for file in files:
        image_shape(file)
    return files


def gather_footage(
    names: Sequence[str], cache: Path, *, size: Size, resize_filter: Filter, fps: float
) -> list[Path]:
    """Training draws frames at random, so videos are unpacked into `cache` at up to `fps`."""
    files: list[Path] = []
    for name in (str(x) for given in names for x in videos_in(given) or [given]):
        if public := public_images(name, "train"):
            files += _checked(public[2])
            continue
        with closing(open_source(name)) as source:
            if isinstance(source, ImageSequence):
                files += _checked(source.files)
                continue
            cache.mkdir(parents=True, exist_ok=True)
            last_slot = -1
            with progress(f"Reading {Path(name).name}", source.expected_frames) as advance:
                for frame in source.frames(keep_yuv=True):
                    advance()
                    slot = int(frame.time * fps + 1e-3)
                    if slot > last_slot:
                        last_slot = slot
                        files.append(cache / f"{len(files):07d}.jpg")
                        small = resize(frame.rgb(), size.shape, resize_filter)
                        Image.fromarray(small).save(files[-1], quality=99, subsampling=0)
    return files
