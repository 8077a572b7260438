"""Messages and progress bars. Both go to standard error; standard output is for results."""

import logging
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console
    from rich.progress import Progress

log = logging.getLogger("adventrt")
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """With the characters that would steer a terminal spelled out, as `\\x1b`."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def _make_printable(record: logging.LogRecord) -> bool:
    record.msg, record.args = printable(record.getMessage()), ()
    return True


log.addFilter(_make_printable)  # on the logger, as a calling program's handlers print too


@cache
def _console() -> "Console":
    """Only a terminal needs it, and its import is a twentieth of a short run."""
    from rich.console import Console

    return Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def _on_a_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()


def shows_bars() -> bool:
    return _on_a_terminal() and log.isEnabledFor(logging.INFO)


class _Handler(logging.StreamHandler):  # type: ignore[type-arg]
    def emit(self, record: logging.LogRecord) -> None:
        if _on_a_terminal():
            _console().print(record.getMessage())  # above the bars
        else:
            self.stream = sys.stderr
            super().emit(record)


def show_messages() -> None:
    """Turn on the messages and bars of the command line. Library calls are quiet without it."""
    log.handlers, log.propagate = [_Handler()], False
    log.setLevel(logging.INFO)


def progress_display() -> "Progress":
    from rich.progress import MofNCompleteColumn, Progress, TextColumn

    return Progress(
        TextColumn("{task.description}", markup=False),
        *Progress.get_default_columns()[1:],
        MofNCompleteColumn(),
        console=_console(),
        transient=True,
        refresh_per_second=4,
        redirect_stdout=False,
        disable=not shows_bars(),
    )


def _advance_no_bar() -> None:
    pass


@contextmanager
def progress(
    description: str, total: int | None, done: int = 0, display: "Progress | None" = None
) -> Iterator[Callable[[], None]]:
    """Show a bar, and yield the function that advances it by one. Threads share a `display`."""
    if not shows_bars():
        yield _advance_no_bar
        return
    with nullcontext(display) if display else progress_display() as bars:
        task = bars.add_task(printable(description), total=total, completed=done)
        try:
            yield lambda: bars.advance(task)
        finally:
            bars.remove_task(task)
