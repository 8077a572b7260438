"""Putting a finished bundle in its folder, so that the folder holds a whole one at every moment."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import mkdtemp

from ..runtime.bundle import BUNDLES, CONTENTS, ENGINES, MANIFEST, ONNX, STAGING, TORCH_PROGRAM
from ..runtime.files import StrPath, check_output, claimed, new_folder, remove
from ..runtime.interrupts import deferred_interrupts


@contextmanager
def destination(out: StrPath | None, name: str, *, overwrite: bool) -> Iterator[Path]:
    """Own `out`, or else a new folder under bundles/ that is called after `name`."""
    with claimed(Path(out)) if out else new_folder(BUNDLES, name) as folder:
        check_output(folder, CONTENTS, overwrite=overwrite)
        yield folder


class Staging:
    """Hidden folders inside the destination, one for each bundle that is tried."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._cleanup = ExitStack()

    def new_folder(self) -> Path:
        path = Path(mkdtemp(prefix=STAGING, dir=self._folder))
        self._cleanup.callback(remove, path)
        return path

    def place(self, staged: Path, *, keep_engines: bool) -> None:
        """Replace the destination's bundle with the one in `staged`. Other files there stay.

        Renaming the manifest is the one step that swaps the two: until then the earlier bundle is
        untouched, and from then on `Bundle.read` finds the new files, moved or not.
        """
        folder = self._folder
        models = [staged / name for name in (ONNX, TORCH_PROGRAM) if (staged / name).exists()]
        engines = list(staged.glob(f"{ENGINES}/*"))
        for file in (*models, *engines, staged / MANIFEST):
            _flush(file)
        with deferred_interrupts():
            (staged / MANIFEST).replace(folder / MANIFEST)
            self._cleanup.pop_all()  # `staged` is now part of the bundle, until it is empty
            if staged / TORCH_PROGRAM not in models:
                remove(folder / TORCH_PROGRAM)
            for file in models:
                file.replace(folder / file.name)
            if not keep_engines:  # they are named for their graph, so one left behind is harmless
                remove(folder / ENGINES)
            for file in engines:
                (folder / ENGINES).mkdir(exist_ok=True)
                file.replace(folder / ENGINES / file.name)
            _flush(folder)
            for leftover in folder.glob(f"{STAGING}*"):  # a killed export's too
                remove(leftover)

    def close(self) -> None:
        self._cleanup.close()


def _flush(path: Path) -> None:
    handle = os.open(path, os.O_RDONLY)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)
