"""Overlapping stages: one thread reads, several work, and the caller takes results in order."""

import queue
import sys
import threading
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Output = TypeVar("Output")


def overlapped(
    items: Iterable[Item], work: Callable[[Item], Output], workers: int
) -> Generator[Output, None, None]:
    """`map(work, items)`, at most `workers + 2` items ahead. An error comes in its item's place.

    Once the generator is closed, no thread of its own touches `items` any more.
    """
    pending: queue.Queue[Future[Output] | BaseException | None] = queue.Queue(workers + 1)
    stopping = threading.Event()
    pool = ThreadPoolExecutor(workers, "adventrt-worker")

    def read() -> None:
        try:
            for item in items:
                if stopping.is_set():
                    return
                pending.put(pool.submit(work, item))
            pending.put(None)
        except BaseException as error:
            pending.put(error)

    reader = threading.Thread(target=read, name="adventrt-reader", daemon=True)
    reader.start()
    try:
        while (entry := pending.get()) is not None:
            if isinstance(entry, BaseException):
                raise entry
            yield entry.result()
    finally:
        stopping.set()
        pool.shutdown(wait=False, cancel_futures=True)
        while not pending.empty():  # leaves room for the two entries that the reader may still put
            pending.get()
        if not sys.is_finalizing():
            reader.join()
            pool.shutdown()
