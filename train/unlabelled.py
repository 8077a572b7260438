"""Opening `--frames`, for the commands that read footage once from end to end."""

from os.path import commonpath
from pathlib import Path

from ..runtime.files import StrPath
from ..runtime.media.sources import ImageSequence, Source, open_source
from .data import target_images


def sequence_of(images: list[Path]) -> ImageSequence:
    files = [image.absolute() for image in images]
    return ImageSequence(Path(commonpath([file.parent for file in files])), files)


def open_frames(name: StrPath) -> Source:
    """A labelled set stands for its images, as in `train --target`, and never for its masks."""
    images = target_images(name)
    return sequence_of(images) if images else open_source(name)
