"""A source's shift alarm, with its events in a file and in the log."""

import json
from pathlib import Path
from typing import Any

from ..baseline import Baseline
from ..console import log
from ..files import atomic
from ..frames import Result
from ..monitor.alarm import ShiftAlarm
from ..result_files import EVENTS


class EventLog:
    """The file is written again whenever an event starts or ends, so a kill loses none."""

    def __init__(self, folder: Path, baseline: Baseline, source: str) -> None:
        self._path, self._source, self._alarm = folder / EVENTS, source, ShiftAlarm(baseline)
        self._ringing = False
        self.save()

    def update(self, result: Result, record: dict[str, Any]) -> None:
        event = self._alarm.update(result)
        if event:
            record["alarm"] = event.cause
        if self._ringing != bool(event):
            self._ringing = bool(event)
            self.save()
            if event:
                log.warning(f"{self._source}: shift alarm at {event.start:.1f} s ({event.cause})")

    def events(self) -> list[dict[str, Any]]:
        return [event.content() for event in self._alarm.events]

    def save(self) -> None:
        with atomic(self._path) as file:
            file.write_text("".join(json.dumps(event) + "\n" for event in self.events()))
