"""Keeping a power cut's loss to seconds."""

import threading
from collections.abc import Sequence
from pathlib import Path

from ..files import sync

_SYNC_SECONDS = 2


class Syncer:
    """Syncs files again and again. It has a thread, as a memory card can stall."""

    def __init__(self) -> None:
        self._open: Sequence[Path] = ()
        self._finished: list[Path] = []
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._error: OSError | None = None
        self._thread = threading.Thread(target=self._run, name="adventrt-sync", daemon=True)
        self._thread.start()

    def move_on_to(self, paths: Sequence[Path]) -> None:
        """The paths before these are synced once more. One that does not exist is passed over."""
        with self._lock:
            self._finished += self._open
            self._open = paths

    def _run(self) -> None:
        is_last = False
        while not is_last:
            is_last = self._closed.wait(_SYNC_SECONDS)
            with self._lock:
                due, self._finished = [*self._finished, *self._open], []
            for path in dict.fromkeys(due):
                try:
                    sync(path)
                except FileNotFoundError:
                    continue
                except OSError as error:
                    self._error = self._error or error

    def close(self) -> None:
        """Wait for the last sync, and raise if the disk failed any."""
        self._closed.set()
        self._thread.join()
        if self._error:
            raise self._error
