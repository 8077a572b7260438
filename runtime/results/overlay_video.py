"""`overlay.mp4`, and `overlay.png` for a source that is one image."""

from pathlib import Path

from ..files import atomic
from ..media.pngs import quick_png
from ..media.video_writer import open_writer, video_frame
from ..result_files import STILL, VIDEO
from .encoding import Encoded, Plan


class OverlayVideo:
    """It keeps the source's times, but a segment's video starts at 0."""

    def __init__(self, folder: Path, plan: Plan) -> None:
        assert plan.layout
        size = plan.layout.width, plan.layout.height
        self._writer = open_writer(folder / VIDEO, *size, plan.rate, plan.encoder)
        self._still = folder / STILL if plan.is_one_image else None
        self._start = None if plan.options.segment else 0.0

    def write(self, encoded: Encoded) -> None:
        overlay, time = encoded.result.overlay, encoded.result.time
        assert overlay is not None
        if self._start is None:
            self._start = time
        self._writer.write(video_frame(overlay), time - self._start)
        if self._still:
            with atomic(self._still) as file:
                file.write_bytes(quick_png(video_frame(overlay).to_ndarray(format="rgb24")))

    def close(self) -> None:
        self._writer.close()
