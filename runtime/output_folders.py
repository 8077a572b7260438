"""Where each source's results go, and which sources an earlier run has finished."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import filterfalse
from pathlib import Path
from typing import Any

from .addresses import StrPath, is_live, short_name
from .errors import AdventrtError
from .files import check_output, unused_path
from .outputs import CONTENTS, SEGMENTS, SUMMARY
from .sources import FRAMES
from .summary_file import read_summary

OUTPUTS = Path("outputs")
Summary = dict[str, Any]


def _subfolders(sources: Sequence[StrPath]) -> list[str]:
    taken: dict[str, str] = {}
    for name in map(short_name, sources):
        unique, copies = name, 1
        while unique.casefold() in taken:
            copies += 1
            unique = f"{name}-{copies}"
        taken[unique.casefold()] = unique
    return list(taken.values())


def _same_job(folder: Path, job: Summary) -> Summary | None:
    """The summary in `folder`, if it is of this very file, models and options."""
    with suppress(AdventrtError):
        earlier = read_summary(folder)
        keys = ("source_path", "source_stamp", "model_sha256", "detector_sha256", "options")
        if job["source_stamp"] and all(earlier.get(key) == job.get(key) for key in keys):
            return earlier
    return None


def _check_free(folder: Path, overwrite: bool) -> None:
    is_cut = any(folder.glob(f"{SEGMENTS}/*/{FRAMES}"))
    check_output(folder, (SEGMENTS, *CONTENTS) if is_cut else CONTENTS, overwrite=overwrite)


def _fill(
    root: Path, names: Sequence[str], jobs: Sequence[Summary], overwrite: bool
) -> list[Summary]:
    if (root / SUMMARY).exists():
        raise AdventrtError(f"{root} holds one source's results; choose another --out")
    placed = []
    for name, job in zip(names, jobs, strict=True):
        earlier = None if overwrite else _same_job(root / name, job)
        if earlier is None:
            _check_free(root / name, overwrite)
        finished = earlier | {"skipped": True} if earlier and earlier["complete"] else job
        placed.append(finished | {"out": str(root / name)})
    return placed


def _default_batch(names: Sequence[str], jobs: Sequence[Summary], overwrite: bool) -> list[Summary]:
    """An earlier batch of the same jobs goes on; anything else gets a new folder."""
    for root in [] if overwrite else sorted(OUTPUTS.glob("batch*")):
        if any(_same_job(root / name, job) for name, job in zip(names, jobs, strict=True)):
            with suppress(AdventrtError):
                return _fill(root, names, jobs, overwrite=False)
    return _fill(unused_path(OUTPUTS, "batch"), names, jobs, overwrite=False)


def place(
    sources: Sequence[StrPath],
    jobs: Sequence[Summary],
    out: StrPath | None,
    *,
    batch: bool,
    overwrite: bool,
) -> list[Summary]:
    """Each summary with its folder in `out`. In a batch, those finished earlier have `skipped`."""
    names = _subfolders(sources)
    if not batch:
        folder = Path(out) if out else unused_path(OUTPUTS, names[0])
        _check_free(folder, overwrite)
        placed = [jobs[0] | {"out": str(folder)}]
    elif out:
        placed = _fill(Path(out), names, jobs, overwrite)
    else:
        placed = _default_batch(names, jobs, overwrite)
    folders = {Path(summary["out"]).resolve() for summary in placed}
    for source in filterfalse(is_live, sources):
        path = Path(source).resolve()
        if any(x.name in CONTENTS and x.parent in folders for x in (path, *path.parents)):
            raise AdventrtError(f"{source} would be overwritten; choose another --out")
    return placed
