"""A run's metrics, averaged over a few steps, in `metrics.jsonl` and TensorBoard."""

import json
import os
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from tensorboard.compat.proto.event_pb2 import Event, SessionLog  # type: ignore[import-untyped]
from tensorboard.summary.writer.record_writer import RecordWriter  # type: ignore[import-untyped]
from torch import Tensor
from torch.utils.tensorboard import summary

from ..cpp_ops import entropy_map
from ..runtime.classes import class_colours
from ..runtime.compute.boxes import find_boxes
from ..runtime.files import atomic
from ..runtime.frames import Size
from .checkpoints import Checkpoint
from .networks.network import Network
from .runs import METRICS, TENSORBOARD, Run

_PICTURES = 4


class _Board:
    """A TensorBoard file. Its own writer uses a thread, where a full disk ends in a traceback."""

    def __init__(self, folder: Path, first_step: int) -> None:
        folder.mkdir(exist_ok=True)
        self._path = folder / f"events.out.tfevents.{time.time():017.6f}.{os.getpid()}"
        self.add(0, file_version="brain.Event:2")
        # TensorBoard then drops what earlier files hold from that step on.
        self.add(first_step, session_log=SessionLog(status=SessionLog.START))

    def add(self, step: int, **content: Any) -> None:
        event = Event(wall_time=time.time(), step=step, **content)
        with self._path.open("ab") as file:
            RecordWriter(file).write(event.SerializeToString())


class History:
    def __init__(self, run: Run, step: int) -> None:
        """Lines past `step` come from work that a kill lost and that will be done again."""
        self._path, self._classes = run.path / METRICS, run.classes
        text = self._path.read_text().splitlines(keepends=True) if self._path.exists() else []
        lines = [json.loads(line) for line in text if line.endswith("\n")]
        self.lines: list[dict[str, float]] = [line for line in lines if line["step"] <= step]
        with atomic(self._path) as scratch:
            scratch.write_text("".join(json.dumps(line) + "\n" for line in self.lines))
        self._board = _Board(run.path / TENSORBOARD, step + 1)
        self._pending: dict[str, list[Tensor]] = defaultdict(list)
        self._since = time.perf_counter()

    def add(self, metrics: dict[str, Tensor]) -> None:
        for name, value in metrics.items():
            self._pending[name].append(value)

    def flush(self, step: int) -> dict[str, float]:
        """Write and return the means since the last call."""
        means = {name: torch.stack(v).mean(0).tolist() for name, v in self._pending.items()}
        shares = zip(self._classes, means.pop("target_shares", ()), strict=False)
        line: dict[str, float] = {"step": step, **means}  # type: ignore[dict-item]
        line["step_seconds"] = (time.perf_counter() - self._since) / len(self._pending["loss"])
        line |= {f"target_share/{name}": share for name, share in shares}
        self._pending.clear()
        self._since = time.perf_counter()
        self.lines.append(line)
        with self._path.open("a") as file:
            file.write(json.dumps(line) + "\n")
        for name in line.keys() - {"step"}:
            self._board.add(step, summary=summary.scalar(name, line[name]))
        return line

    def add_pictures(self, network: Network, views: Tensor, step: int) -> None:
        """A few NxHxWx3 views with their labels and entropy, or boxes."""
        model = Checkpoint(network, "", self._classes, Size(views.shape[2], views.shape[1]))
        palette = np.resize(np.array(class_colours(self._classes), np.uint8), (256, 3))
        rows = []
        for rgb in views[:_PICTURES].numpy().copy():
            with torch.compiler.set_stance("force_eager"):
                output = model.logits(rgb)
            if network.anchor_plan:
                for box in find_boxes(output, model.interface, rgb.shape[:2]) or ():
                    corners = np.reshape(box.xyxy, (2, 2)).astype(int).tolist()
                    cv2.rectangle(rgb, corners[0], corners[1], palette[box.label].tolist())
                rows.append(rgb)
            else:
                labels, entropy = entropy_map(output, rgb.shape[:2], network.align_corners)
                grey = np.dstack([(255 * entropy).astype(np.uint8)] * 3)
                rows.append(np.hstack([rgb, palette[labels], grey]))
        network.train()
        picture = summary.image("predictions", np.vstack(rows), dataformats="HWC")
        self._board.add(step, summary=picture)
