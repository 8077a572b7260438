"""Messages and progress bars. Both go to standard error; standard output is for results."""

import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TextColumn

log = logging.getLogger("adventrt")
_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """With the characters that would steer a terminal spelled out, as `\\x1b`."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def _make_printable(record: logging.LogRecord) -> bool:
    record.msg, record.args = printable(record.getMessage()), ()
    return True


log.addFilter(_make_printable)  # on the logger, as a calling program's handlers print too


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _console.print(record.getMessage())


def show_messages() -> None:
    """Turn on the messages and bars of the command line. Library calls are quiet without it."""
    log.handlers, log.propagate = [_Handler()], False
    log.setLevel(logging.INFO)


def progress_display() -> Progress:
    return Progress(
        TextColumn("{task.description}", markup=False),
        *Progress.get_default_columns()[1:],
        MofNCompleteColumn(),
        console=_console,
        transient=True,
        refresh_per_second=4,
        redirect_stdout=False,
        disable=not (_console.is_terminal and log.isEnabledFor(logging.INFO)),
    )


@contextmanager
def progress(
    description: str, total: int | None, done: int = 0, display: Progress | None = None
) -> Iterator[Callable[[], None]]:
    """Show a bar, and yield the function that advances it by one. Threads share a `display`."""
    with nullcontext(display) if display else progress_display() as bars:
        task = bars.add_task(printable(description), total=total, completed=done)
        try:
            yield lambda: bars.advance(task)
        finally:
            bars.remove_task(task)
