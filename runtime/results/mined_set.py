"""The folder that `mine` writes: frames with draft masks, and a record of which files are ours."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from ..bundle import Bundle
from ..errors import AdventrtError
from ..files import check_output, clear_output, kept_in, read_json, write_json
from ..frames import Rgb
from ..interrupts import deferred_interrupts
from ..media.pngs import labels_png
from .map_files import is_as_we_encode

FORMAT = 1
MINED = "mined.json"
IMAGES, DRAFTS, CLASSES = "images", "labels", "classes.txt"
CVAT_ARCHIVE, CVAT_LABELS = "cvat.zip", "cvat-labels.json"
CONTENTS = (MINED, IMAGES, DRAFTS, CLASSES, CVAT_ARCHIVE, CVAT_LABELS)


class Draft(NamedTuple):
    name: str
    """Of its PNG files."""
    rgb: Rgb
    labels: NDArray[np.uint8]


def colour_png(rgb: Rgb) -> bytes:
    return cv2.imencode(".png", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR))[1].tobytes()


class TrainingFolder:
    """The sink for the layout that `train` reads. Several threads may write at once."""

    def __init__(self, folder: Path, bundle: Bundle) -> None:
        self._folder, self._colours = folder, bundle.colours
        for part in (IMAGES, DRAFTS):
            (folder / part).mkdir()
        (folder / CLASSES).write_text("\n".join(bundle.interface.classes) + "\n", encoding="utf-8")

    def write(self, draft: Draft) -> None:
        (self._folder / IMAGES / draft.name).write_bytes(colour_png(draft.rgb))
        (self._folder / DRAFTS / draft.name).write_bytes(labels_png(draft.labels, self._colours))

    def close(self) -> None:
        """No file stays open between frames."""


def _files_in(folder: Path) -> Iterator[tuple[str, Path]]:
    """Those that replacing the set would remove, with their names within it."""
    for part in map(folder.joinpath, CONTENTS[1:]):
        for path in kept_in(part) if part.is_dir() else filter(Path.exists, [part]):
            yield path.relative_to(folder).as_posix(), path


def _sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def _not_ours(folder: Path) -> Iterator[Path]:
    record = read_json(folder / MINED, FORMAT)
    if isinstance(hashes := record.get("sha256"), dict):
        for name, path in _files_in(folder):
            if not (path.is_file() and hashes.get(name) == _sha256(path)):
                yield path
        return
    # A set with no hashes: a draft is known by its encoding, and the rest by name and date.
    frames = record.get("frames")
    listed = [x for x in frames if isinstance(x, dict)] if isinstance(frames, list) else []
    ours = {CLASSES, *(f"{part}/{x.get('name')}" for x in listed for part in (IMAGES, DRAFTS))}
    finished = (folder / MINED).stat().st_mtime_ns
    for name, path in _files_in(folder):
        is_draft = name.startswith(DRAFTS)
        is_unchanged = is_as_we_encode(path) if is_draft else path.stat().st_mtime_ns <= finished
        if name not in ours or not is_unchanged:
            yield path


def check_replaceable(folder: Path, *, overwrite: bool) -> None:
    check_output(folder, CONTENTS, overwrite=overwrite)
    if (folder / MINED).exists() and (others := list(_not_ours(folder))):
        more = f" (and {len(others) - 1} more)" if len(others) > 1 else ""
        raise AdventrtError(
            f"{others[0]}{more} was added or changed after `mine` wrote {folder}, and is never "
            "replaced; choose another --out"
        )


def publish(scratch: Path, folder: Path, record: dict[str, Any], *, overwrite: bool) -> None:
    """Put the set that was written in `scratch` in the place of any in `folder`."""
    hashes = {name: _sha256(path) for name, path in _files_in(scratch)}
    write_json(scratch / MINED, record | {"sha256": hashes}, FORMAT)
    check_replaceable(folder, overwrite=overwrite)  # someone may have been labelling meanwhile
    with deferred_interrupts():
        clear_output(folder, CONTENTS)
        for name in CONTENTS:  # the record goes last and comes first, so no file is without one
            if (scratch / name).exists():
                (scratch / name).rename(folder / name)
