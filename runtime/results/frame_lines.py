"""`frames.jsonl`: a line for each frame."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..result_files import FRAMES, SEGMENTS
from .encoding import Encoded


class FrameLines:
    def __init__(self, folder: Path) -> None:
        # Unbuffered, so that each line reaches the file whole, in one write.
        self._file = (folder / FRAMES).open("wb", buffering=0)

    def write(self, encoded: Encoded) -> None:
        """A full disk takes part of a line, which is then taken back."""
        rest, start = json.dumps(encoded.line).encode() + b"\n", self._file.tell()
        try:
            while rest:
                rest = rest[self._file.write(rest) :]
        except OSError:
            self._file.truncate(start)
            raise

    def close(self) -> None:
        self._file.close()


def line_files(folder: Path) -> list[Path]:
    """A source's one file, or one for each of its segments."""
    return [*folder.glob(FRAMES), *sorted(folder.glob(f"{SEGMENTS}/*/{FRAMES}"))]


def read_lines(path: Path) -> Iterator[dict[str, Any]]:
    """But for a last one that a power cut tore. Damage raises one of `files.DAMAGED_JSON`."""
    with path.open("rb") as lines:
        yield from (json.loads(line) for line in lines if line.endswith(b"\n"))
