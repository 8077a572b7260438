"""Where each source's results go, and which sources an earlier run has finished."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from ..errors import AdventrtError
from ..files import StrPath, check_output, new_folder, numbered
from ..media.addresses import short_name
from ..result_files import CONTENTS, FRAMES, SEGMENTS, SUMMARY
from .summary_file import MODEL_KEYS, Summary, read_summary

OUTPUTS = Path("outputs")
_JOB = ("source_path", "source_stamp", *MODEL_KEYS, "options")


def _earlier(root: Path) -> dict[str, tuple[str, Summary]]:
    """By source's path: the name of its subfolder, and its summary."""
    found = {}
    for file in sorted(root.glob(f"*/{SUMMARY}")):
        with suppress(AdventrtError, KeyError):
            summary = read_summary(file.parent)
            found[summary["source_path"] or summary["source"]] = file.parent.name, summary
    return found


def _is_same_job(earlier: Summary, job: Summary) -> bool:
    return bool(job["source_stamp"]) and all(earlier.get(key) == job.get(key) for key in _JOB)


def _check_free(folder: Path, overwrite: bool) -> None:
    is_cut = any(folder.glob(f"{SEGMENTS}/*/{FRAMES}"))
    check_output(folder, (SEGMENTS, *CONTENTS) if is_cut else CONTENTS, overwrite=overwrite)


def _fill(root: Path, jobs: Sequence[Summary], overwrite: bool) -> list[Summary]:
    """A source keeps the subfolder that it has, and a new one takes nobody else's."""
    if (root / SUMMARY).exists():
        raise AdventrtError(f"{root} holds one source's results; choose another --out")
    earlier, placed = _earlier(root), []
    taken = {name.casefold() for name, _ in earlier.values()}
    for job in jobs:
        name, summary = earlier.pop(job["source_path"] or job["source"], ("", {}))
        if not name:
            names = numbered(short_name(job["source"]))
            taken.add((name := next(x for x in names if x.casefold() not in taken)).casefold())
        goes_on = _is_same_job(summary, job) and not overwrite
        if not goes_on:
            _check_free(root / name, overwrite)
        done = summary | {"skipped": True} if goes_on and summary["complete"] else job
        placed.append(done | {"out": str(root / name)})
    return placed


def _default_batch(jobs: Sequence[Summary], overwrite: bool, owner: ExitStack) -> list[Summary]:
    """An earlier batch of the same jobs goes on; anything else gets a new folder."""
    for root in [] if overwrite else sorted(OUTPUTS.glob("batch*")):
        earlier = _earlier(root)
        if any(_is_same_job(earlier.get(x["source_path"], ("", {}))[1], x) for x in jobs):
            with suppress(AdventrtError):
                return _fill(root, jobs, overwrite=False)
    return _fill(owner.enter_context(new_folder(OUTPUTS, "batch")), jobs, overwrite=False)


def place(
    jobs: Sequence[Summary], out: StrPath | None, owner: ExitStack, *, batch: bool, overwrite: bool
) -> list[Summary]:
    """Each summary with its folder in `out`. In a batch, those finished earlier have `skipped`."""
    if batch:
        placed = (
            _fill(Path(out), jobs, overwrite) if out else _default_batch(jobs, overwrite, owner)
        )
    else:
        name = short_name(jobs[0]["source"])
        folder = Path(out) if out else owner.enter_context(new_folder(OUTPUTS, name))
        if not (folder / SUMMARY).exists() and _earlier(folder):
            raise AdventrtError(
                f"{folder} holds several sources' results; give --out {folder / name}"
            )
        _check_free(folder, overwrite)
        placed = [jobs[0] | {"out": str(folder)}]
    folders = {Path(summary["out"]).resolve() for summary in placed}
    for source in filter(None, (job["source_path"] for job in jobs)):
        path = Path(source).resolve()
        if any(x.name in CONTENTS and x.parent in folders for x in (path, *path.parents)):
            raise AdventrtError(f"{source} would be overwritten; choose another --out")
    return placed
