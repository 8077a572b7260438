"""`events.jsonl`: a source's shift alarm, whose events also go to the log."""

import json

from ..console import log
from ..files import write_durably
from ..monitor.alarm import ShiftAlarm
from ..result_files import EVENTS
from .encoding import Encoded
from .summary_file import Summary


class EventLog:
    """It marks odd frames' lines, so it comes before the sinks that write them.

    The file is written again whenever an event starts or ends, so a kill loses none. A live
    source that goes on after a restart keeps its earlier events.
    """

    def __init__(self, summary: Summary, alarm: ShiftAlarm) -> None:
        self._path = summary.folder / EVENTS
        self._summary, self._alarm, self._ringing = summary, alarm, False
        self._earlier = self._path.read_text("utf-8", "replace") if self._path.exists() else ""
        self._save()

    def write(self, encoded: Encoded) -> None:
        event = self._alarm.update(encoded.result)
        if event:
            encoded.line["alarm"] = event.cause
        if self._ringing != bool(event):
            self._ringing = bool(event)
            self._save()
            if event:
                source = self._summary.provenance.source
                log.warning(f"{source}: shift alarm at {event.start:.1f} s ({event.cause})")

    def _save(self) -> None:
        outcome = self._summary.outcome
        outcome.events = len(self._alarm.events)
        run = {"first_segment": outcome.first_segment} if outcome.first_segment else {}
        lines = "".join(json.dumps(event.content() | run) + "\n" for event in self._alarm.events)
        write_durably(self._path, self._earlier + lines)

    def close(self) -> None:
        if self._ringing:
            self._save()
