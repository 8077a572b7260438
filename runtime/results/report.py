"""A drive's report: one HTML file with no script, which needs nothing else to open."""

import base64
from collections import Counter
from collections.abc import Sequence
from html import escape
from pathlib import Path
from string import Template
from typing import Any

from ..bundle import Bundle
from ..files import atomic
from ..media.video_writer import as_jpeg
from ..monitor.ranking import Candidate, hardest
from .outputs import Encoded

_PAGE = Path(__file__).with_suffix(".html")
_HARDEST, _MOST_POINTS = 6, 1000
_WIDTH, _HEIGHT = 1000, 200  # of the chart, as in the page


def _clock(seconds: float) -> str:
    return f"{int(seconds // 60)}:{seconds % 60:04.1f}"


def _rows(rows: Sequence[Sequence[str]], otherwise: str) -> str:
    cells = ("".join(f"<td>{cell}</td>" for cell in row) for row in rows or [[otherwise]])
    return "".join(f"<tr>{row}</tr>" for row in cells)


class Report:
    """It holds the same memory however long the drive is."""

    def __init__(self, bundle: Bundle) -> None:
        self._colours = dict(zip(bundle.interface.classes, bundle.colours, strict=True))
        self._points: list[tuple[float, float]] = []
        """The time and entropy of the worst frame in each run of `_stride` frames."""
        self._stride, self._frames, self._seconds = 1, 0, 0.0
        self._shares: Counter[str] = Counter()
        self._hardest: list[Candidate] = []

    def add(self, encoded: Encoded) -> None:
        record = encoded.record
        point = record["time"], record["mean_entropy"]
        if self._frames % self._stride:
            point = max(self._points.pop(), point, key=lambda p: p[1])
        elif len(self._points) == _MOST_POINTS:
            pairs = zip(self._points[::2], self._points[1::2], strict=True)
            self._points = [max(pair, key=lambda p: p[1]) for pair in pairs]
            self._stride *= 2
        self._points.append(point)
        self._frames, self._seconds = self._frames + 1, record["time"]
        self._shares.update(record["class_shares"])
        candidate = Candidate.of(record | {"overlay": encoded.result.overlay}, "")
        self._hardest = hardest([*self._hardest, candidate], _HARDEST)

    def write(
        self, path: Path, summary: dict[str, Any], events: list[dict[str, Any]] | None
    ) -> None:
        top = max(0.01, *(entropy for _, entropy in self._points))
        across = _WIDTH / (self._seconds or 1)
        line = " ".join(f"{t * across:.1f},{_HEIGHT * (1 - e / top):.1f}" for t, e in self._points)
        spans = ((x["start"] * across, x["end"] * across + 1) for x in events or ())
        bands = "".join(
            f'<rect x="{a:.1f}" width="{b - a:.1f}" height="{_HEIGHT}"/>' for a, b in spans
        )
        listed = [
            (_clock(x["start"]), _clock(x["end"]), x["cause"], x["scope"]) for x in events or ()
        ]
        shares = []
        for name, total in self._shares.most_common():
            share, colour = f"{total / self._frames:.1%}", f"rgb{self._colours[name]}"
            shares.append(
                (escape(name), share, f'<div style="width:{share};background:{colour}"></div>')
            )
        page = Template(_PAGE.read_text(encoding="utf-8")).substitute(
            source=escape(summary["source"]),
            model=escape(summary["model"]),
            frames=self._frames,
            length=_clock(self._seconds),
            top=f"{top:.2f}",
            line=line,
            bands=bands,
            events=_rows(listed, "This model has no baseline" if events is None else "None"),
            shares=_rows(shares, "A detector has none"),
            hardest="".join(map(_figure, self._hardest)),
        )
        with atomic(path) as file:
            file.write_text(page, encoding="utf-8", errors="replace")


def _figure(candidate: Candidate) -> str:
    record = candidate.record
    where = escape(record.get("file") or _clock(record["time"]))
    picture = base64.b64encode(as_jpeg(record["overlay"])).decode()
    return (
        f"<figure><figcaption>Frame {record['index']}, {where}: entropy {candidate.score:.3f}"
        f'</figcaption><img alt="" src="data:image/jpeg;base64,{picture}"></figure>'
    )
