"""The `guide` term's labels, from a frozen foundation model.

Such a model's features differ little between domains, so they label the target far better than the
network would itself. They do so once, before the first step, and so cannot drift.
"""

import hashlib
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray
from torch import Tensor

from ...runtime.bundle import sha256
from ...runtime.files import atomic
from ...runtime.monitor.ranking import evenly
from ...runtime.workers import mapped
from ..config import TrainConfig
from ..data.footage import Picture

_VIEWS_A_FRAME = 8  # of the run's, for each frame labelled: labelling stays its smaller part


class Labeller(Protocol):
    def learns_from(self) -> Iterable[bytes]:
        """Whatever its answers depend on, besides the run's settings and the pictures."""

    def logits(self, pictures: Sequence[Picture]) -> Iterator[Tensor]:
        """CxHxW for each, of one shape and over the whole picture."""


def most_frames(config: TrainConfig, rank_count: int) -> int:
    """How many frames the guide looks at, in either domain."""
    views = config.schedule.steps * config.views.batch * config.views.accumulate * rank_count
    return math.ceil(views / _VIEWS_A_FRAME)


def open_labels(file: Path) -> NDArray[np.float16]:
    logits: NDArray[np.float16] = np.load(file, mmap_mode="r")
    return logits


def _content(picture: Picture) -> bytes:
    profile = picture.camera.sha256 if picture.camera else ""
    return (sha256(picture.file.read_bytes()) + profile).encode()


def label(labeller: Labeller, pictures: Sequence[Picture], folder: Path) -> Path:
    """An .npy file of the pictures' logits. One that was made from the same content is kept."""
    key = hashlib.sha256()
    for part in (*mapped(_content, pictures), *labeller.learns_from()):
        key.update(part)
    path = folder / f"guide-{key.hexdigest()[:16]}.npy"
    with suppress(OSError, ValueError, EOFError):
        open_labels(path)
        return path
    # Plain writes, as a full disk would kill a process that writes through a memory map.
    with atomic(path) as scratch, scratch.open("wb") as file:
        for index, logits in enumerate(labeller.logits(pictures)):
            if index == 0:
                shape = (len(pictures), *logits.shape)
                header = {"descr": "<f2", "fortran_order": False, "shape": shape}
                npy.write_array_header_1_0(file, header)
            file.write(logits.cpu().numpy().astype("<f2").tobytes())
    return path


def earlier_labels(target: Sequence[Picture], count: int, folder: Path) -> Path | None:
    """What version 0.1.0 left for `count` of these pictures, keyed by their names and sizes."""
    named = [
        (f"{index:07d}.jpg" if x.is_unpacked else x.file.name, x.file.stat().st_size)
        for index, x in evenly(list(enumerate(target)), count)
    ]
    path = folder / f"{sha256(ascii(named).encode())[:16]}.npy"
    return path if path.exists() else None
