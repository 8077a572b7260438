"""Where each source's results go, and which sources an earlier run has finished."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from ..errors import AdventrtError
from ..files import StrPath, claimed, new_folder, numbered
from ..media.addresses import path_and_part, short_name
from ..result_files import CONTENTS, SUMMARY
from .earlier_results import check_replaceable, summaries_under
from .options import Options
from .provenance import Provenance
from .summary_file import Summary

OUTPUTS = Path("outputs")


@contextmanager
def placed(
    provenances: Sequence[Provenance], out: StrPath | None, options: Options
) -> Iterator[list[Summary]]:
    """A summary for each source, in a folder that this run owns for the block.

    In a batch, those that an earlier run finished are marked as skipped.
    """
    with ExitStack() as owner:
        summaries = None
        if options.batch and not out and not options.overwrite:
            summaries = _in_an_earlier_batch(provenances, options, owner)
        if summaries is None:
            name = "batch" if options.batch else short_name(provenances[0].source)
            root = Path(out) if out else owner.enter_context(new_folder(OUTPUTS, name))
            owner.enter_context(claimed(root))
            if options.batch:
                summaries = _in_subfolders(root, provenances, options)
            else:
                summaries = [_alone(root, provenances[0], options)]
        yield summaries


def _earlier(root: Path) -> dict[str, list[Summary]]:
    """The results in `root`'s subfolders by their source, in the order of their numbers.

    Two cameras have one name if their addresses differ only in what is kept secret.
    """
    found: dict[str, list[Summary]] = {}
    for summary in summaries_under(root):
        found.setdefault(summary.provenance.identity, []).append(summary)
    return found


def _alone(folder: Path, provenance: Provenance, options: Options) -> Summary:
    if not (folder / SUMMARY).exists() and _earlier(folder):
        own = folder / short_name(provenance.source)
        raise AdventrtError(f"{folder} holds several sources' results; give --out {own}")
    summary = Summary(provenance, folder)
    check_replaceable(summary, options)
    _check_sources_are_outside([summary])
    return summary


def _in_subfolders(
    root: Path, provenances: Sequence[Provenance], options: Options
) -> list[Summary]:
    """A source keeps the subfolder that it has, and a new one takes nobody else's."""
    if (root / SUMMARY).exists():
        raise AdventrtError(f"{root} holds one source's results; choose another --out")
    unclaimed, summaries = _earlier(root), []
    taken = {summary.folder.name.casefold() for alike in unclaimed.values() for summary in alike}
    for provenance in provenances:
        if alike := unclaimed.get(provenance.identity):
            earlier = alike.pop(0)
            is_done = earlier.outcome.complete and earlier.provenance.gives_the_same_as(provenance)
            if is_done and not options.overwrite:
                summaries.append(replace(earlier, outcome=replace(earlier.outcome, skipped=True)))
                continue
            folder = earlier.folder
        else:
            names = numbered(short_name(provenance.source))
            folder = root / next(name for name in names if name.casefold() not in taken)
            taken.add(folder.name.casefold())
        summaries.append(Summary(provenance, folder))
        check_replaceable(summaries[-1], options)
    _check_sources_are_outside(summaries)
    return summaries


def _in_an_earlier_batch(
    provenances: Sequence[Provenance], options: Options, owner: ExitStack
) -> list[Summary] | None:
    """A default folder's batch goes on if it has any of these jobs, and nothing in their way."""
    for root in sorted(OUTPUTS.glob("batch*")):
        earlier = _earlier(root)
        pairs = ((old, new) for new in provenances for old in earlier.get(new.identity, ()))
        if any(old.provenance.gives_the_same_as(new) for old, new in pairs):
            with suppress(AdventrtError), ExitStack() as attempt:
                attempt.enter_context(claimed(root))
                summaries = _in_subfolders(root, provenances, options)
                owner.push(attempt.pop_all())
                return summaries
    return None


def _check_sources_are_outside(summaries: Sequence[Summary]) -> None:
    folders = {summary.folder.resolve() for summary in summaries}
    for source in filter(None, (summary.provenance.source_path for summary in summaries)):
        path = path_and_part(source)[0].resolve()
        if any(x.name in CONTENTS and x.parent in folders for x in (path, *path.parents)):
            raise AdventrtError(f"{source} would be overwritten; choose another --out")
