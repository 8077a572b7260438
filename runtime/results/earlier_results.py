"""What a folder already holds: whether it may be replaced, and going on where it may not."""

import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..errors import AdventrtError
from ..files import DAMAGED_JSON, check_output, kept_in, remove
from ..result_files import (
    BAG,
    CONTENTS,
    EARLIER_RUNS,
    FRAMES,
    MAPS,
    REPORT,
    SEGMENTS,
    STILL,
    SUMMARY,
    VIDEO,
)
from .frame_lines import line_files, read_lines
from .map_files import is_as_we_encode, map_name
from .options import Options
from .summary_file import Summary

_IN_A_SEGMENT = (FRAMES, VIDEO, STILL, BAG, *MAPS)
_IN_A_BAG = ("bag.mcap", "metadata.yaml")


def summary_in(folder: Path) -> Summary | None:
    """None if it has none that can be read."""
    with suppress(AdventrtError):
        return Summary.read(folder)
    return None


def summaries_under(root: Path) -> list[Summary]:
    """Of `root`'s subfolders, in the order of their numbers."""
    folders = (file.parent for file in root.glob(f"*/{SUMMARY}"))
    in_order = sorted(folders, key=lambda x: (len(x.name), x.name))
    return list(filter(None, map(summary_in, in_order)))


def check_replaceable(new: Summary, options: Options) -> None:
    """Raise unless `new` may be written into its folder, and lose nothing but what was meant."""
    folder, earlier = new.folder, summary_in(new.folder)
    if _holds_live_segments(folder):
        is_same_source = not earlier or earlier.provenance.identity == new.provenance.identity
        if options.segment and new.provenance.source_path is None and is_same_source:
            return
        raise AdventrtError(
            f"{folder} holds a live source's segments, which are never replaced; "
            "give that source and --segment to go on, or choose another --out"
        )
    is_same_job = earlier is not None and earlier.provenance.gives_the_same_as(new.provenance)
    is_cut = any(folder.glob(f"{SEGMENTS}/*/{FRAMES}"))
    proof = SUMMARY if earlier else SEGMENTS if is_cut else FRAMES
    check_output(
        folder, (proof, *CONTENTS), overwrite=options.overwrite or (options.batch and is_same_job)
    )
    if other := next(_not_ours(folder, earlier), None):
        raise AdventrtError(
            f"{other} was added or changed after `infer` wrote {folder}, and is never replaced; "
            "move it away, or choose another --out"
        )


def make_room(new: Summary) -> None:
    """Clear the folder; or, where a live source left segments, number on from them."""
    folder = new.folder
    if not _holds_live_segments(folder):
        folder.mkdir(parents=True, exist_ok=True)
        # What calls the results complete goes first, and what shows that they are ours last.
        middle = [name for name in CONTENTS if name not in (SUMMARY, FRAMES)]
        for name in (SUMMARY, *middle, FRAMES):
            remove(folder / name)
        return
    numbers = (int(x.name) for x in (folder / SEGMENTS).iterdir() if x.name.isdecimal())
    new.outcome.first_segment = max(numbers, default=0) + 1
    if earlier := summary_in(folder):
        kept = folder / EARLIER_RUNS / f"{earlier.outcome.first_segment or 0:06d}"
        kept.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(folder / SUMMARY, kept / SUMMARY)
        with suppress(FileNotFoundError):
            (folder / REPORT).rename(kept / REPORT)


def _intact_lines(path: Path) -> Iterator[dict[str, Any]]:
    with suppress(OSError, *DAMAGED_JSON):
        for line in read_lines(path):
            yield line | {"index": int(line["index"])}


def _holds_live_segments(folder: Path) -> bool:
    """By their lines, so that they are safe even if the summary is lost."""
    files = (path for path in line_files(folder) if path.parent != folder)
    return "capture_time" in next((line for path in files for line in _intact_lines(path)), {})


def _not_ours(folder: Path, earlier: Summary | None) -> Iterator[Path]:
    """The files, among those that replacing the results would remove, that someone else wrote."""
    if earlier and earlier.outcome.files:
        unlisted = (folder / name for name in CONTENTS if name not in earlier.outcome.files)
        yield from filter(Path.exists, unlisted)
    segments = kept_in(folder / SEGMENTS)
    for segment in segments:
        if not (segment.is_dir() and segment.name.isdecimal()):
            yield segment
        yield from (path for path in kept_in(segment) if path.name not in _IN_A_SEGMENT)
    for part in (folder, *segments):
        yield from (path for path in kept_in(part / BAG) if path.name not in _IN_A_BAG)
        for kind in MAPS:
            yield from _other_maps(part / kind, was_cut=not (earlier and earlier.outcome.complete))


def _other_maps(maps: Path, *, was_cut: bool) -> Iterator[Path]:
    """Each of our maps is written before its line. A kill can leave the last without one.

    A later date is no proof of a change, as copying gives one too.
    """
    left, lines = {path.name: path for path in kept_in(maps)}, maps.with_name(FRAMES)
    index, finished = -1, lines.stat().st_mtime_ns if left and lines.exists() else 0
    for line in _intact_lines(lines) if left else ():
        index = line["index"]
        path = left.pop(map_name(index), None)
        if path and path.stat().st_mtime_ns > finished and not is_as_we_encode(path):
            yield path
    if was_cut and len(left) == 1 and (stem := Path(*left).stem).isdecimal() and int(stem) > index:
        return
    yield from left.values()
