"""Sources whose frames are each a picture of its own, and so decode on several cores."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from fractions import Fraction
from pathlib import Path
from typing import TypeVar

from ...cpp_ops.cpu import usable_cores
from ..console import log
from ..errors import AdventrtError
from ..frames import Frame
from ..workers import mapped
from .depths import Scale
from .folders import examples
from .images import open_image, pages_of, rgb_of, scale_of

Item = TypeVar("Item")
UNTIMED_RATE = Fraction(10)
_MOST_READERS = 6
_MOST_NAMED = 5


def decoded_together(
    decode: Callable[[Item], Frame], items: Iterable[Item], on_bad: Callable[[int], None]
) -> Generator[Frame, None, None]:
    """In order. A bad picture among others is named and left out, as a video's damaged frame is.

    `on_bad` gets their count each time that it grows. If all are bad, the first error is raised.
    """

    def attempt(item: Item) -> Frame | AdventrtError:
        try:
            return decode(item)
        except AdventrtError as error:
            return error

    first_error, bad, good = None, 0, 0
    with closing(mapped(attempt, items, min(usable_cores(), _MOST_READERS))) as outcomes:
        for outcome in outcomes:
            if isinstance(outcome, Frame):
                if first_error and not good:
                    log.warning(f"Left out: {first_error}")
                good += 1
                yield outcome
                continue
            if (good or bad) and bad < _MOST_NAMED:
                log.warning(f"Left out: {outcome}")
            first_error, bad = first_error or outcome, bad + 1
            on_bad(bad)
    if first_error and not good:
        raise first_error
    if bad > _MOST_NAMED:
        log.warning(f"Left out {bad} pictures in all, of {good + bad}")


class ImageSequence:
    """Image files as frames. They have no times of their own, so they get ten a second."""

    refreshed = None

    def __init__(self, path: Path, files: list[Path]) -> None:
        self.path, self.files = path, files
        self.rate = UNTIMED_RATE
        self.expected_frames: int | None = len(files)
        self.damage: str | None = None
        self._scale = scale_of(path, files)
        self._depth = len(path.parts)
        self._stacks: set[str] = set()

    def frames(self, *, keep_yuv: bool = False) -> Iterator[Frame]:
        yield from decoded_together(self._read, range(len(self.files)), self._count_bad)
        self._tell_of_stacks()

    def check(self) -> None:
        """Read each header, for a caller that will read `files` itself. A bad one is an error."""
        for file in self.files:
            with open_image(file, decode=False) as image:
                if len(pages_of(image)) > 1:
                    self._stacks.add(file.name)
        self._tell_of_stacks()

    def _read(self, index: int) -> Frame:
        file = self.files[index]
        name = "/".join(file.parts[self._depth :]) or file.name
        with open_image(file, decode=False) as image:
            if len(pages_of(image)) > 1:
                self._stacks.add(name)
            rgb = rgb_of(image, file, self._scale)
        return Frame(rgb, index, index / UNTIMED_RATE.numerator, name)

    def _count_bad(self, count: int) -> None:
        self.damage = f"{count} of its images could not be read"

    def _tell_of_stacks(self) -> None:
        if self._stacks:
            log.warning(
                f"{self.path}: only the first picture is read of files that hold several "
                f"({len(self._stacks)}: {examples(sorted(self._stacks))}); "
                "give such a file by itself to read them all"
            )

    def close(self) -> None:
        """No file stays open between frames."""


class Pages:
    """One file of several pictures: a TIFF stack, or an animated PNG, WebP or AVIF."""

    refreshed = damage = None

    def __init__(self, path: Path, pages: list[int]) -> None:
        self.path, self._pages = path, pages
        self.rate, self.expected_frames = UNTIMED_RATE, len(pages)

    def frames(self, *, keep_yuv: bool = False) -> Iterator[Frame]:
        return self._read(Scale(self.path, self._read))

    def _read(self, scale: Scale) -> Generator[Frame, None, None]:
        milliseconds = 0.0
        with open_image(self.path, decode=False) as image:
            for index, page in enumerate(self._pages):
                image.seek(page)
                yield Frame(rgb_of(image, self.path, scale), index, milliseconds / 1000)
                milliseconds += image.info.get("duration") or float(1000 / UNTIMED_RATE)

    def close(self) -> None:
        """The file is open only while `frames` runs."""
