"""The folder that `infer` writes for one source."""

import io
import json
from collections.abc import Collection
from contextlib import ExitStack, closing
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import Image

from ..cpp_ops.arguments import INVALID_LABEL
from .files import atomic, clear_output, write_json
from .frames import Result
from .overlay import OverlayLayout
from .predictor import Predictor
from .sources import FRAMES, RESULT_IMAGES

FORMAT = 1
SUMMARY, VIDEO, STILL = "summary.json", "overlay.mp4", "overlay.png"
CONTENTS = (FRAMES, SUMMARY, VIDEO, *RESULT_IMAGES)
KINDS = ("video", "labels", "entropy")
_RUN_LENGTH_ONLY = 3  # zlib's quickest strategy that still suits label maps


class Encoded(NamedTuple):
    result: Result
    pngs: dict[str, bytes]
    """By folder."""


class OutputFolder:
    def __init__(
        self,
        path: Path,
        predictor: Predictor,
        kinds: Collection[str],
        layout: OverlayLayout | None,
        rate: Fraction,
    ) -> None:
        self.path, self._classes, self._detects = path, predictor.classes, bool(predictor.detector)
        self.map_kinds = [kind for kind in ("labels", "entropy") if kind in kinds]
        self._palette = bytes(np.array(predictor.bundle.colours, np.uint8)).ljust(768, b"\xff")
        clear_output(path, CONTENTS)
        with ExitStack() as owner:
            # Unbuffered, so that each line reaches the file whole, in one write.
            self._lines = owner.enter_context((path / FRAMES).open("wb", buffering=0))
            for kind in self.map_kinds:
                (path / kind).mkdir()
            self._video = None
            if layout:
                from .video_writer import VideoWriter

                video = VideoWriter(path / VIDEO, layout.width, layout.height, rate)
                self._video = owner.enter_context(closing(video))
            self._owned = owner.pop_all()

    def encode(self, result: Result) -> Encoded:
        """The slow part of `write`, which any thread may do ahead of it."""
        pngs = {}
        if "labels" in self.map_kinds:
            image, buffer = Image.fromarray(result.labels), io.BytesIO()
            image.putpalette(self._palette)
            image.save(buffer, "PNG", compress_level=1, compress_type=_RUN_LENGTH_ONLY)
            pngs["labels"] = buffer.getvalue()
        if "entropy" in self.map_kinds:
            pngs["entropy"] = cv2.imencode(".png", result.entropy_levels)[1].tobytes()
        return Encoded(result, pngs)

    def write(self, encoded: Encoded, *, still: bool = False) -> None:
        """With `still`, the overlay is also saved as a picture."""
        result = encoded.result
        for kind, png in encoded.pngs.items():
            with atomic(self.path / kind / f"{result.index:06d}.png") as file:
                file.write_bytes(png)
        if self._video and result.overlay is not None:
            from .video_writer import video_frame

            self._video.write(video_frame(result.overlay), result.time)
            if still:
                with atomic(self.path / STILL) as file:
                    video_frame(result.overlay).to_image().save(file)
        self._lines.write(json.dumps(self._record(result)).encode() + b"\n")

    def _record(self, result: Result) -> dict[str, Any]:
        shares = result.label_shares
        record: dict[str, Any] = {
            "index": result.index,
            "time": round(result.time, 6),
            "mean_entropy": round(result.mean_entropy, 6),
            "class_shares": {
                name: round(float(share), 6)
                for name, share in zip(self._classes, shares, strict=False)
                if share
            },
        }
        if shares[INVALID_LABEL]:
            record["invalid_share"] = float(shares[INVALID_LABEL])
        if self._detects:
            record["boxes"] = result.boxes and [
                {
                    "class": box.name,
                    "label": box.label,
                    "score": round(box.score, 4),
                    "entropy": round(box.entropy, 4),
                    "xyxy": [round(value, 2) for value in box.xyxy],
                }
                for box in result.boxes
            ]
        if result.file is not None:
            record["file"] = result.file
        return record

    def summarise(self, summary: dict[str, Any]) -> None:
        write_json(self.path / SUMMARY, summary, FORMAT)

    def close(self) -> None:
        self._owned.close()
