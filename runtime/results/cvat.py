"""Mined frames as an archive in CVAT's "Segmentation mask 1.1" format, which is Pascal VOC's.

CVAT's own XML would not do: imported into a project, it loses its masks without a word.
"""

import json
import threading
from collections.abc import Sequence
from pathlib import Path
from zipfile import ZipFile

import numpy as np

from ..bundle import Bundle
from ..classes import BACKGROUND, IGNORED, UNLABELLED, Colour, class_colours, class_key
from ..errors import AdventrtError
from .mined_set import CVAT_ARCHIVE, CVAT_LABELS, Draft, colour_png

_NO_CLASS = (64, 64, 64)  # not black, which CVAT gives to the pixels that nobody painted


def _label_for_no_class(classes: Sequence[str]) -> str:
    """It stays in the task and its exports, and tells `train` what CVAT's background means."""
    keys = set(map(class_key, classes))
    for name in classes:
        if ":" in name or name.startswith("#") or not name.isprintable() or name != name.strip():
            raise AdventrtError(
                f"CVAT's list of labels cannot hold the class {name!r}; leave out --format cvat"
            )
    if taken := keys & {UNLABELLED, IGNORED}:
        raise AdventrtError(
            f"the class {min(taken)!r} would come back from CVAT as pixels with no class; "
            "leave out --format cvat"
        )
    return IGNORED if BACKGROUND in keys else UNLABELLED


class CvatArchive:
    """The sink for it. Several threads may write at once."""

    def __init__(self, folder: Path, bundle: Bundle) -> None:
        classes = bundle.interface.classes
        colours = class_colours(classes)  # CVAT tells classes by colour, and a bundle's may repeat
        # The first label is the one that the format takes for no object.
        labels: dict[str, Colour] = {_label_for_no_class(classes): _NO_CLASS}
        labels |= zip(classes, colours, strict=True)
        self._palette = np.full((256, 3), _NO_CLASS, np.uint8)
        self._palette[: len(colours)] = colours
        self._stems: list[str] = []
        self._lock = threading.Lock()

        for_the_editor = [
            {"name": name, "color": f"#{bytes(colour).hex()}", "type": "any", "attributes": []}
            for name, colour in labels.items()
        ]
        (folder / CVAT_LABELS).write_text(json.dumps(for_the_editor, indent=2) + "\n")
        rows = (f"{name}:{r},{g},{b}::\n" for name, (r, g, b) in labels.items())
        self._archive = ZipFile(folder / CVAT_ARCHIVE, "w")
        self._archive.writestr("labelmap.txt", "# label:color_rgb:parts:actions\n" + "".join(rows))

    def write(self, draft: Draft) -> None:
        picture, mask = colour_png(draft.rgb), colour_png(self._palette[draft.labels])
        with self._lock:
            self._archive.writestr(f"JPEGImages/{draft.name}", picture)
            self._archive.writestr(f"SegmentationClass/{draft.name}", mask)
            self._stems.append(Path(draft.name).stem)

    def close(self) -> None:
        with self._archive:
            listed = "".join(f"{stem}\n" for stem in sorted(self._stems))
            self._archive.writestr("ImageSets/Segmentation/default.txt", listed)
