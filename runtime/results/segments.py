"""The files that hold frames: in the source's folder, or in a numbered one for each segment."""

from contextlib import ExitStack, closing
from pathlib import Path

from ..compute.hot_path import Sink
from ..result_files import BAG, FRAMES, SEGMENTS, SUMMARY, VIDEO
from .encoding import Encoded, Plan
from .frame_lines import FrameLines
from .sinks import kinds_in
from .syncing import Syncer


class Segments:
    """A sink of sinks. It returns from `close` once what they wrote is on the disk."""

    def __init__(self, folder: Path, plan: Plan) -> None:
        self._folder, self._plan = folder, plan
        self._first = plan.summary.outcome.first_segment or 0
        self._number = -1
        self._sinks: list[Sink[Encoded]] = []
        self._open_files, self._syncer = ExitStack(), Syncer()

    def write(self, encoded: Encoded) -> None:
        seconds = self._plan.options.segment
        number = self._first + int(encoded.result.time / seconds + 1e-6) if seconds else 0
        if number > self._number:
            self._open_files.close()
            self._number = number
            self._open(self._folder / SEGMENTS / f"{number:06d}" if seconds else self._folder)
        for sink in self._sinks:
            sink.write(encoded)

    def _open(self, folder: Path) -> None:
        """A frame's line is written last, so what it describes is there."""
        folder.mkdir(parents=True, exist_ok=True)
        files = (FRAMES, VIDEO, f"{BAG}/bag.mcap", f"{BAG}/metadata.yaml", BAG, ".")
        above = (self._folder / SEGMENTS, self._folder / SUMMARY, self._folder)
        self._syncer.move_on_to([*map(folder.joinpath, files), *above])
        lines = self._open_files.enter_context(closing(FrameLines(folder)))
        saved = [
            self._open_files.enter_context(closing(kind.load()(folder, self._plan)))
            for kind in kinds_in(self._plan.options.save)
            if kind.by_segment
        ]
        self._sinks = [*saved, lines]

    def close(self) -> None:
        with closing(self._syncer):
            self._open_files.close()
