"""A frame's whole way, from its source to its sinks, on either device.

    source -> prepare -> network -> in order, by stream -> finish -> sinks

Several frames take it at once, each on one worker. Only the ordered stage holds any state.
"""

from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Protocol, TypeVar

from ..bundle import DETECT, SEGMENT
from ..frames import Frame, Result
from ..media.sources import Source
from ..workers import Workers
from .finishing import Finishing
from .history import History, InTime, Turn
from .stages import Request, Stages

Item = TypeVar("Item")
Written_contra = TypeVar("Written_contra", contravariant=True)


@dataclass(frozen=True)
class HotPath:
    stages: Stages
    finishing: Finishing
    in_time: InTime | None
    """How logits are carried from frame to frame; None if each frame stands alone."""
    workers: Workers

    def process(self, frame: Frame, request: Request, turn: Turn | None, alone: bool) -> Result:
        """One frame, from `prepare` to `finish`. `turn` is its place in its stream's history."""
        tasks, carried = self.finishing.bundles, None
        with turn or nullcontext(), self.stages.prepare(frame, request, alone) as work:
            if DETECT in tasks:
                work.run_network(DETECT)
            if SEGMENT in tasks and (turn is None or turn.is_key):
                work.run_network(SEGMENT)
            if turn:
                carried = turn.take(frame, work)
            findings = work.finish()
        return self.finishing.result(frame, request, findings, carried)

    def stream(
        self,
        frames: Iterable[Frame],
        request: Request,
        encode: Callable[[Result], Item],
        source: Source | None,
    ) -> Generator[Item, None, None]:
        """`process`, then `encode`, for each of a source's frames, in order.

        A file's frames go several at once. A live source's go one by one, and the newest is taken
        when a worker is free, so that none grows old in a queue.
        """
        newest = source.refreshed if source else None
        singly = source is not None and (newest is not None or source.expected_frames == 1)

        def run(placed: tuple[Frame, Turn | None]) -> Item:
            frame, turn = placed
            alone = singly and self.workers.streams == 1
            return encode(self.process(newest(frame) if newest else frame, request, turn, alone))

        with History(self.in_time, self.stages) if self.in_time else nullcontext() as history:
            placed = ((frame, history.next_turn() if history else None) for frame in frames)
            spread = self.workers.one_by_one if singly else self.workers.overlapped
            yield from spread(placed, run)


class Sink(Protocol[Written_contra]):
    """Where a stream's results end. It is given them in order, on one thread."""

    def write(self, item: Written_contra, /) -> None: ...

    def close(self) -> None: ...


def deliver(
    items: Iterable[Item], sinks: Sequence[Sink[Item]], stop: Callable[[], bool] | None = None
) -> None:
    """Write each item to each sink, until `stop` says so. Whoever opened the sinks closes them."""
    for item in items:
        for sink in sinks:
            sink.write(item)
        if stop and stop():
            return
