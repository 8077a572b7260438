"""The files that `infer` writes for one source, or for one segment of it."""

import json
import os
import threading
from collections.abc import Collection, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

from ..compute.overlay import OverlayLayout
from ..files import atomic
from ..frames import Result
from ..media.pngs import grey_png, labels_png
from ..predictor import Predictor
from ..result_files import BAG, FRAMES, MAPS, STILL, VIDEO
from .frame_lines import record_of

KINDS = ("video", *MAPS, BAG, "report")
_SYNC_SECONDS = 2


class Encoded(NamedTuple):
    result: Result
    record: dict[str, Any]
    pngs: dict[str, bytes]


@dataclass(frozen=True)
class OutputPlan:
    """What every segment of one source has in common."""

    predictor: Predictor
    kinds: Collection[str]
    layout: OverlayLayout | None
    rate: Fraction
    encoder: str
    still: bool
    """Whether the overlay is also saved as a picture."""

    def encode(self, result: Result) -> Encoded:
        """The slow part of writing, which any thread may do ahead of it."""
        pngs, bagged = {}, BAG in self.kinds and result.maps is not None
        if "labels" in self.kinds:
            pngs["labels"] = labels_png(result.labels, self.predictor.bundle.colours)
        if bagged:  # ROS decodes with OpenCV, which would turn a palette into colours
            pngs["ids"] = grey_png(result.labels)
        if bagged or "entropy" in self.kinds:
            pngs["entropy"] = grey_png(result.entropy_levels)
        return Encoded(result, record_of(result, self.predictor), pngs)


class OutputFolder:
    """Its video starts at the source's time `start`."""

    def __init__(self, path: Path, plan: OutputPlan, start: float = 0) -> None:
        self.path, self._plan, self.start = path, plan, start
        self._maps = [kind for kind in MAPS if kind in plan.kinds]
        path.mkdir(parents=True, exist_ok=True)
        with ExitStack() as owner:
            owner.callback(
                _Syncer([path / FRAMES, path / VIDEO, path / BAG / "bag.mcap", path]).close
            )
            # Unbuffered, so that each line reaches the file whole, in one write.
            self._lines = owner.enter_context((path / FRAMES).open("wb", buffering=0))
            for kind in self._maps:
                (path / kind).mkdir()
            self._video = self._bag = None
            if plan.layout and "video" in plan.kinds:
                from ..media.video_writer import open_writer

                size = plan.layout.width, plan.layout.height
                video = open_writer(path / VIDEO, *size, plan.rate, plan.encoder)
                self._video = owner.enter_context(closing(video))
            if BAG in plan.kinds:
                from .bag import Bag

                self._bag = owner.enter_context(closing(Bag(path / BAG, plan.predictor)))
            self._owned = owner.pop_all()

    def write(self, encoded: Encoded) -> None:
        """A frame's line comes last, so what it describes is there."""
        result = encoded.result
        for kind in self._maps:
            with atomic(self.path / kind / f"{result.index:06d}.png") as file:
                file.write_bytes(encoded.pngs[kind])
        if self._video and result.overlay is not None:
            from ..media.video_writer import video_frame

            self._video.write(video_frame(result.overlay), result.time - self.start)
            if self._plan.still:
                with atomic(self.path / STILL) as file:
                    video_frame(result.overlay).to_image().save(file, compress_level=1)
        if self._bag:
            self._bag.write(result, encoded.pngs)
        self._write_line(json.dumps(encoded.record).encode() + b"\n")

    def _write_line(self, line: bytes) -> None:
        """A full disk takes part of a line, which is then taken back."""
        start = self._lines.tell()
        try:
            while line:
                line = line[self._lines.write(line) :]
        except OSError:
            self._lines.truncate(start)
            raise

    def close(self) -> None:
        self._owned.close()


class _Syncer:
    """Keeps a power cut's loss to seconds. It has a thread, as a memory card can stall."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths, self._closed = paths, threading.Event()
        threading.Thread(target=self._run, name="adventrt-sync", daemon=True).start()

    def _run(self) -> None:
        last = False
        while not last:
            last = self._closed.wait(_SYNC_SECONDS)
            for path in self._paths:
                with suppress(OSError), ExitStack() as owner:  # the writer reports a bad disk
                    owner.callback(os.close, handle := os.open(path, os.O_RDONLY))
                    os.fsync(handle)

    def close(self) -> None:
        self._closed.set()
