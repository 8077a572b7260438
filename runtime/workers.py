"""Worker threads that streams share fairly. Reading, work and the caller's own stage overlap."""

import os
import queue
import sys
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from typing import TypeVar

from ..cpp_ops.cpu import usable_cores
from .errors import AdventrtError

Item = TypeVar("Item")
Output = TypeVar("Output")
_NAME = "adventrt-worker"


class Workers:
    """First come, first served, and no stream may queue more than its share."""

    def __init__(self, count: int) -> None:
        self._count, self._closed = count, False
        self._start()

    def _start(self) -> None:
        self._pool, self._process = ThreadPoolExecutor(self._count, _NAME), os.getpid()
        self._streams: set[object] = set()

    @property
    def streams(self) -> int:
        return len(self._streams)

    @contextmanager
    def _joined(self) -> Iterator[None]:
        if self._process != os.getpid():  # a forked child has none of the threads
            self._start()
        self._streams.add(token := object())
        try:
            yield
        finally:
            self._streams.discard(token)

    def _submit(self, work: Callable[[Item], Output], item: Item) -> Future[Output]:
        if self._closed:
            raise AdventrtError("this predictor is closed")
        return self._pool.submit(work, item)

    def one_by_one(
        self, items: Iterable[Item], work: Callable[[Item], Output]
    ) -> Generator[Output, None, None]:
        """`map(work, items)` with nothing read ahead, so that no item grows old in a queue."""
        with self._joined():
            for item in items:
                yield self._submit(work, item).result()

    def overlapped(
        self, items: Iterable[Item], work: Callable[[Item], Output]
    ) -> Generator[Output, None, None]:
        """`map(work, items)`, a few items ahead. An error comes in its item's place.

        Items start in their order, and none is skipped, so one may wait for those before it.
        Once the generator is closed, no thread touches `items` or calls `work` any more.
        """
        pending: queue.Queue[Future[Output] | BaseException | None] = queue.Queue(self._count + 1)
        stopping, changed = threading.Event(), threading.Condition()
        unfinished = 0

        def counted(item: Item) -> Output:
            nonlocal unfinished
            try:
                return work(item)
            finally:
                with changed:
                    unfinished -= 1
                    changed.notify_all()

        def has_room() -> bool:
            return unfinished < max((self._count + 1) // max(self.streams, 1), 1)

        def read() -> None:
            nonlocal unfinished
            try:
                for item in items:
                    with changed:
                        changed.wait_for(has_room)
                        if stopping.is_set():
                            return
                        future = self._submit(counted, item)
                        unfinished += 1
                    pending.put(future)
                pending.put(None)
            except BaseException as error:
                pending.put(error)

        reader = threading.Thread(target=read, name="adventrt-reader", daemon=True)
        with self._joined():
            reader.start()
            try:
                while (entry := pending.get()) is not None:
                    if isinstance(entry, BaseException):
                        raise entry
                    yield entry.result()
            finally:
                stopping.set()
                while not pending.empty():  # room for the two entries that the reader may still put
                    pending.get()
                if not sys.is_finalizing():
                    reader.join()
                    with changed:
                        changed.wait_for(lambda: not unfinished)

    def close(self) -> None:
        """The garbage collector may call this from a worker, which cannot wait for itself."""
        self._closed = True
        if self._process == os.getpid():
            self._pool.shutdown(wait=not threading.current_thread().name.startswith(_NAME))


def mapped(
    work: Callable[[Item], Output], items: Iterable[Item], threads: int = 0
) -> Generator[Output, None, None]:
    """`map` on every core, or on `threads`. It holds only a few results at a time."""
    with closing(Workers(threads or usable_cores())) as workers:
        yield from workers.overlapped(items, work)
