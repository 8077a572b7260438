"""`state.pt`, from which a run resumes."""

import io
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from ..runtime.errors import AdventrtError, reason
from ..runtime.files import atomic

State = dict[str, Any]


def write_state(state: State, file: Path) -> None:
    content = io.BytesIO()  # PyTorch's own writer turns a full disk into an assertion
    torch.save(state, content)
    with atomic(file) as scratch:
        scratch.write_bytes(content.getvalue())  # a view would outlive its buffer in an error


@contextmanager
def blaming(file: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # a damaged archive can raise anything
        raise AdventrtError(
            f"{file} is damaged ({reason(error)}); restore a copy of it, or delete it to start "
            "the run again"
        ) from error


def read_state(file: Path) -> State:
    """The file is a zip archive, whose checksums PyTorch writes and never checks."""
    with blaming(file):
        with zipfile.ZipFile(file) as archive:
            if changed := archive.testzip():
                raise ValueError(f"its part {changed} does not match its checksum")
        state: State = torch.load(file, map_location="cpu", weights_only=True)
        return state | {"step": int(state["step"])}
