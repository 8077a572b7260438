"""Where two models disagree, on footage with no labels."""

import heapq
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from ...runtime.camera import Camera
from ...runtime.console import progress
from ...runtime.files import StrPath
from ...runtime.frames import Frame, Rgb
from ...runtime.media.addresses import shown
from ...runtime.workers import mapped
from ..evaluation import READERS
from ..unlabelled import open_frames
from .pairs import Overlap, Pair

_FRAMES_A_SECOND = 5
_SECONDS_A_PICTURE = 2  # so that one moment does not take every picture
_PICTURES = 6


@dataclass(frozen=True)
class _Seen:
    disagreement: float
    differing: int
    """The pixels or boxes that one model has and the other lacks."""
    place: dict[str, Any]
    moment: object
    overlap: Overlap
    rgb: Rgb
    answers: list[Any]

    def rank(self) -> tuple[int, float]:
        return self.differing, self.disagreement


def _moment(frame: Frame, seconds: float) -> object:
    """Images in a folder have no true times, so each is a moment of its own."""
    return frame.file or frame.time // seconds


def _sampled(name: StrPath) -> Generator[Frame, None, None]:
    source, last = open_frames(name), None
    with closing(source), progress("Comparing footage", source.expected_frames) as advance:
        for frame in source.frames(keep_yuv=True):
            if (moment := _moment(frame, 1 / _FRAMES_A_SECOND)) != last:
                last = moment
                yield frame
            advance()


def disagreements(
    pair: Pair[Any], sources: Sequence[StrPath], camera: Camera | None, pictures: dict[str, bytes]
) -> dict[str, Any]:
    """The report's `footage`. It adds the pictures that it names to `pictures`."""
    overlaps = np.zeros((2, len(pair.classes)), np.int64)
    count = 0

    def see(name: StrPath, frame: Frame) -> _Seen:
        rgb = np.ascontiguousarray(camera.cropped(frame.rgb())) if camera else frame.rgb()
        answers = pair.answers(rgb, camera.scene(frame.shape) if camera else None)
        overlap = pair.overlap(*answers)
        place = {"source": shown(name), "index": frame.index}
        place |= {"file": frame.file} if frame.file else {"time": frame.time}
        differing = int((overlap.either - overlap.both).sum())
        moment = _moment(frame, _SECONDS_A_PICTURE)
        return _Seen(pair.disagreement(overlap), differing, place, moment, overlap, rgb, answers)

    def worst_of_each_moment() -> Iterator[_Seen]:
        nonlocal count, overlaps
        for name in sources:
            with (
                closing(_sampled(name)) as sampled,
                closing(mapped(partial(see, name), sampled, READERS)) as all_seen,
            ):
                for _, group in groupby(all_seen, lambda seen: seen.moment):
                    moment = list(group)
                    count += len(moment)
                    overlaps += np.sum([seen.overlap for seen in moment], axis=0)
                    yield max(moment, key=_Seen.rank)

    most = []
    for rank, seen in enumerate(heapq.nlargest(_PICTURES, worst_of_each_moment(), _Seen.rank), 1):
        if seen.differing:
            pictures[f"footage-{rank}.jpg"] = pair.picture(seen.rgb, seen.answers)
            found = {"disagreement": seen.disagreement, "picture": f"footage-{rank}.jpg"}
            most.append(seen.place | found)
    return {
        "frames": count,
        "disagreement": pair.disagreement(Overlap(*overlaps)),
        "by_class": {
            name: float(1 - both / either) if either else None
            for name, both, either in zip(pair.classes, *overlaps, strict=True)
        },
        "most": most,
    }
