"""Checking a labelled set before the first step, and counting its classes on the way."""

import hashlib
import pickle
from contextlib import suppress

import cv2
import numpy as np
from numpy.typing import NDArray

from ...runtime.classes import class_key
from ...runtime.console import log, progress
from ...runtime.errors import AdventrtError
from ...runtime.files import atomic, user_cache
from ...runtime.workers import mapped
from .labelled import OBJECT, BoxSet, MaskSet

_WORTH_CACHING = 1000  # images


def _scan(data: MaskSet) -> NDArray[np.int64]:
    def count(index: int) -> NDArray[np.int64]:
        histogram = cv2.calcHist([data.read_labels(index)], [0], None, [256], [0, 256])
        return histogram.ravel()[: len(data.classes)].astype(np.int64)

    rows = []
    with progress("Checking labels", len(data)) as advance:
        for row in mapped(count, range(len(data))):
            rows.append(row)
            advance()
    if not np.any(rows):
        raise AdventrtError(f"every labelled pixel in {data.name} is ignored; check its masks")
    return np.stack(rows)


def _count_boxes(data: BoxSet) -> NDArray[np.int64]:
    labels = (boxes[boxes[:, 5] == OBJECT, 4].astype(int) for boxes in data.boxes)
    counts = np.stack([np.bincount(x, minlength=len(data.classes)) for x in labels])
    if not counts.any():
        raise AdventrtError(f"{data.name} holds no box; check its labels")
    return counts


def _fingerprint(data: MaskSet) -> str:
    cameras = {camera: camera.sha256 for camera in {x.camera for x in data.frames} if camera}
    digest = hashlib.sha256(ascii(data.classes).encode())
    for frame in data.frames:
        stats = [(x.st_size, x.st_mtime_ns) for x in (frame.image.stat(), frame.labels.file.stat())]
        camera = frame.camera and cameras[frame.camera]
        digest.update(pickle.dumps((str(frame.image), frame.labels, frame.classes, camera, stats)))
    return digest.hexdigest()


def count_labels(data: MaskSet | BoxSet) -> NDArray[np.int64]:
    """Pixels or boxes, by image and class. Every mask and every image's header is read.

    A listed class that is nowhere to be seen is named.
    """
    counts = _count_boxes(data) if isinstance(data, BoxSet) else _count_pixels(data)
    listed = {class_key(name) for own in {x.classes for x in data.frames} for name in own}
    unseen = [name for name, total in zip(data.classes, counts.sum(0), strict=True) if not total]
    if unseen := [name for name in unseen if class_key(name) in listed]:
        unit = "box" if isinstance(data, BoxSet) else "pixel"
        log.warning(
            f"{data.name} has no {unit} of {', '.join(unseen)}; if it should, check that "
            "its list of classes is in the order of the ids"
        )
    return counts


def _count_pixels(data: MaskSet) -> NDArray[np.int64]:
    """A large set's answer is cached until one of its files changes."""
    if len(data) < _WORTH_CACHING:
        return _scan(data)
    cached = user_cache() / "labels" / f"{_fingerprint(data)}.npy"
    with suppress(OSError, ValueError, EOFError):
        return np.asarray(np.load(cached))
    counts = _scan(data)
    with suppress(OSError):  # with no home to write to, it is only slower next time
        cached.parent.mkdir(parents=True, exist_ok=True)
        with atomic(cached) as file:
            np.save(file, counts)
    return counts
