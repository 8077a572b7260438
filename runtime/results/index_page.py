"""`index.html`: every source in a batch's folder, with those that need a look first."""

import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from html import escape
from pathlib import Path
from string import Template
from urllib.parse import quote

from ..console import log
from ..errors import reason
from ..files import DAMAGED_JSON, atomic
from ..result_files import EVENTS, INDEX, REPORT, STILL, SUMMARY, VIDEO
from .earlier_results import summaries_under
from .frame_lines import read_lines
from .summary_file import Summary

_PAGE = Path(__file__).with_suffix(".html")
_OUR_MARK, _HEAD_BYTES = b'<meta name="generator" content="adventrt">', 256
_LINKED = (REPORT, VIDEO, STILL, EVENTS, SUMMARY)
_STATES = {  # in the page's order
    "failed": "failed",
    "events": "with events",
    "unfinished": "unfinished",
    "quiet": "finished with no event",
}


def write_index(summaries: Sequence[Summary]) -> Path | None:
    """Beside the sources' folders. Earlier runs' sources are listed too.

    If it cannot be written, the run's results still stand: this warns, and gives None.
    """
    path = summaries[0].folder.with_name(INDEX)
    try:
        if _is_someone_elses(path):
            log.warning(f"No index page, as {path} is not one of ours; move it away to get one")
            return None
        with atomic(path) as file:
            file.write_text(_page(path.parent, summaries), encoding="utf-8", errors="replace")
    except OSError as error:
        log.warning(f"No index page, as {path} cannot be written ({reason(error)})")
        return None
    return path


def _page(root: Path, summaries: Sequence[Summary]) -> str:
    by_folder = {summary.folder: summary for summary in (*summaries_under(root), *summaries)}
    listed = sorted(by_folder.values(), key=lambda x: (list(_STATES).index(_state(x)), x.folder))
    counts = Counter(map(_state, listed))
    tally = ", ".join(f"{count} {_STATES[state]}" for state, count in counts.items())
    return Template(_PAGE.read_text(encoding="utf-8")).substitute(
        title=f"Sources: {tally}", rows="\n".join(map(_row, listed))
    )


def _is_someone_elses(path: Path) -> bool:
    if not path.is_file():
        return path.exists()
    with path.open("rb") as file:
        return _OUR_MARK not in file.read(_HEAD_BYTES)


def _state(summary: Summary) -> str:
    outcome = summary.outcome
    if outcome.error is not None:
        return "failed"
    if outcome.events:
        return "events"
    return "quiet" if outcome.complete else "unfinished"


def _events(summary: Summary) -> str:
    """Their count, and their causes as far as the file can be read."""
    if not summary.outcome.events:
        return "" if summary.outcome.events is None else "0"
    causes: dict[str, None] = {}
    with suppress(OSError, *DAMAGED_JSON):
        for event in read_lines(summary.folder / EVENTS):
            if event.get("first_segment") == summary.outcome.first_segment:
                causes[str(event["cause"])] = None
    return f"{summary.outcome.events} ({', '.join(causes)})"


def _row(summary: Summary) -> str:
    outcome, folder = summary.outcome, quote(os.fsencode(summary.folder.name))
    state = "Finished" if outcome.complete else "Unfinished"
    if outcome.error is not None:
        state = f"Failed: {outcome.error}"
    texts = summary.provenance.source, state, str(outcome.frames), _events(summary)
    files = [name for name in _LINKED if name in (outcome.files or ())]
    links = " ".join(f'<a href="./{folder}/{name}">{name}</a>' for name in files)
    cells = "".join(f"<td>{cell}</td>" for cell in (*map(escape, texts), links))
    return f'<tr class="{_state(summary)}">{cells}</tr>'
