"""A drive's report: one HTML file with no script, which needs nothing else to open."""

import base64
import shutil
from collections import Counter
from collections.abc import Sequence
from html import escape
from pathlib import Path
from string import Template
from tempfile import TemporaryFile
from typing import Any

from ..files import atomic
from ..media.video_writer import as_jpeg, video_frame
from ..monitor.ranking import Candidate, hardest
from ..result_files import REPORT
from .encoding import Encoded, Plan

_PAGE = Path(__file__).with_suffix(".html")
_HARDEST, _MOST_POINTS = 6, 1000
_WIDTH, _HEIGHT = 1000, 200  # of the chart, as in the page
_WIDEST_EVENT_PICTURE = 1280


def _clock(seconds: float) -> str:
    return f"{int(seconds // 60)}:{seconds % 60:04.1f}"


def _rows(rows: Sequence[Sequence[str]], otherwise: str) -> str:
    cells = ("".join(f"<td>{cell}</td>" for cell in row) for row in rows or [[otherwise]])
    return "".join(f"<tr>{row}</tr>" for row in cells)


class Report:
    """It holds the same memory however long the drive is, and is written when it is closed."""

    def __init__(self, folder: Path, plan: Plan) -> None:
        self._path, self._plan = folder / REPORT, plan
        self._points: list[tuple[float, float]] = []
        """The time and entropy of the worst frame in each run of `_stride` frames."""
        self._stride, self._frames, self._seconds = 1, 0, 0.0
        self._shares: Counter[str] = Counter()
        self._hardest: dict[Candidate, Any] = {}
        """With their overlays."""
        self._event_figures = TemporaryFile(  # noqa: SIM115
            "w+", encoding="utf-8", errors="replace", dir=folder
        )
        """They wait on the disk, as a drive may have any number of events."""
        self._events_shown = 0

    def write(self, encoded: Encoded) -> None:
        line = encoded.line
        point = line["time"], line["mean_entropy"]
        if self._frames % self._stride:
            point = max(self._points.pop(), point, key=lambda p: p[1])
        elif len(self._points) == _MOST_POINTS:
            pairs = zip(self._points[::2], self._points[1::2], strict=True)
            self._points = [max(pair, key=lambda p: p[1]) for pair in pairs]
            self._stride *= 2
        self._points.append(point)
        self._frames, self._seconds = self._frames + 1, line["time"]
        self._shares.update(line["class_shares"])
        overlays = self._hardest | {Candidate.of(line): encoded.result.overlay}
        self._hardest = {kept: overlays[kept] for kept in hardest(overlays, _HARDEST)}
        alarm = self._plan.alarm
        if alarm and len(alarm.events) > self._events_shown:
            self._events_shown += 1
            overlay = _narrowed(encoded.result.overlay)
            self._event_figures.write(_figure(Candidate.of(line), line["alarm"], overlay))

    def close(self) -> None:
        with self._event_figures:
            if self._frames:
                self._save()

    def _save(self) -> None:
        fields = self._fields()
        halves = _PAGE.read_text(encoding="utf-8").split("$pictures")
        before, after = (Template(half).substitute(fields) for half in halves)
        self._event_figures.seek(0)
        with atomic(self._path) as path, path.open("w", encoding="utf-8", errors="replace") as file:
            file.write(before)
            shutil.copyfileobj(self._event_figures, file)
            file.write(after)

    def _fields(self) -> dict[str, object]:
        provenance, alarm = self._plan.summary.provenance, self._plan.alarm
        events = [event.content() for event in alarm.events] if alarm else []
        listed = [(_clock(x["start"]), _clock(x["end"]), x["cause"], x["scope"]) for x in events]
        hard = (_figure(x, f"entropy {x.score:.3f}", shown) for x, shown in self._hardest.items())
        return dict(
            self._chart(events),
            source=escape(provenance.source),
            model=escape(provenance.model),
            frames=self._frames,
            length=_clock(self._seconds),
            events=_rows(listed, "None" if alarm else "This model has no baseline"),
            shares=_rows(self._share_rows(), "A detector has none"),
            hardest="".join(hard),
        )

    def _chart(self, events: Sequence[dict[str, Any]]) -> dict[str, str]:
        top = max(0.01, *(entropy for _, entropy in self._points))
        across = _WIDTH / (self._seconds or 1)
        line = " ".join(f"{t * across:.1f},{_HEIGHT * (1 - e / top):.1f}" for t, e in self._points)
        spans = ((x["start"] * across, x["end"] * across + 1) for x in events)
        bands = (f'<rect x="{a:.1f}" width="{b - a:.1f}" height="{_HEIGHT}"/>' for a, b in spans)
        return {"top": f"{top:.2f}", "line": line, "bands": "".join(bands)}

    def _share_rows(self) -> list[tuple[str, str, str]]:
        predictor, rows = self._plan.predictor, []
        colours = dict(zip(predictor.classes, predictor.bundle.colours, strict=True))
        for name, total in self._shares.most_common():
            share = f"{total / self._frames:.1%}"
            bar = f'<div style="width:{share};background:rgb{colours[name]}"></div>'
            rows.append((escape(name), share, bar))
        return rows


def _narrowed(overlay: Any) -> Any:
    frame = video_frame(overlay)
    scale = min(_WIDEST_EVENT_PICTURE / frame.width, 1)
    width, height = (max(round(side * scale / 2), 1) * 2 for side in (frame.width, frame.height))
    return frame.reformat(width, height, interpolation="AREA").to_ndarray()


def _figure(frame: Candidate, remark: str, overlay: Any) -> str:
    where = escape(frame.file or _clock(frame.time))
    picture = base64.b64encode(as_jpeg(overlay)).decode()
    return (
        f"<figure><figcaption>Frame {frame.index}, {where}: {remark}"
        f'</figcaption><img alt="" src="data:image/jpeg;base64,{picture}"></figure>'
    )
