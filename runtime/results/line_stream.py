"""`--jsonl`: every source's lines on one stream."""

import json
import select
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import TextIO

from .encoding import Encoded

_WAIT_MS = 500


class LineStream:
    """It waits for a slow reader, but not once the run is `interrupted`."""

    def __init__(self, stream: TextIO, interrupted: Callable[[], bool]) -> None:
        self._stream, self._interrupted, self._lock = stream, interrupted, threading.Lock()
        self.has_ended = False
        """True once the reader has left, or has been given up on."""
        self._room = select.poll()
        try:
            self._room.register(stream.fileno(), select.POLLOUT)
            self._can_fill = True
        except (OSError, AttributeError):  # a stream in memory
            self._can_fill = False

    def print(self, line: str) -> None:
        """In pieces that a pipe with any room takes whole, as a blocked write outlasts a signal."""
        size = select.PIPE_BUF if self._can_fill else len(line)
        with self._lock:
            try:
                for start in range(0, len(line), size):
                    if not self._wait_for_room():
                        return
                    self._stream.write(line[start : start + size])
                    self._stream.flush()
            except ConnectionError:
                self.has_ended = True

    def _wait_for_room(self) -> bool:
        while self._can_fill and not self.has_ended and not self._room.poll(_WAIT_MS):
            self.has_ended = self._interrupted()
        return not self.has_ended


@dataclass(frozen=True)
class StreamedLines:
    """One source's sink."""

    stream: LineStream
    source: str

    def write(self, encoded: Encoded) -> None:
        self.stream.print(json.dumps({"source": self.source, **encoded.line}) + "\n")

    def close(self) -> None:
        """The stream is its owner's to close."""
