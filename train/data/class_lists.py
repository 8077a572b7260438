"""Lists of classes as people type them: a name a line, perhaps with its id and its colour."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from ...runtime.classes import IGNORED, Colour, class_key, class_name
from ...runtime.errors import AdventrtError
from .text_files import parsing, read_lines

OWN_LIST = "classes.txt"
_GAP = r"[\s,;:=|]+"
_RGB = r"[(\[]?(\d+)[\s,;]+(\d+)[\s,;]+(\d+)[)\]]?"
_COLOUR = rf"(?P<colour>#[0-9a-fA-F]{{6}}|{_RGB})"
_COLOURED = [
    re.compile(rf"(?P<rest>[^:]+):(?P<colour>{_RGB})?:[^:]*:[^:]*"),  # CVAT's
    re.compile(rf"(?P<rest>.+?){_GAP}{_COLOUR}"),
    re.compile(rf"{_COLOUR}{_GAP}(?P<rest>.+)"),
]
_ID_FIRST = re.compile(rf"(?P<id>-?\d+)[.)]?{_GAP}(?:- )?(?P<name>.+)")
_ID_LAST = re.compile(rf"(?P<name>.+?){_GAP}(?P<id>-?\d+)")
_COMMENT = re.compile(r"#(?![0-9a-fA-F]{6}\b)|sep=.$")
_HEADINGS = {"class", "classes", "label", "labels", "name", "names", "category", "categories"}
_COLUMNS = {"id", "index", "pixel", "value", "colour", "color", "rgb", "r", "g", "b", "list"}
_TABLE_COLUMNS = {
    "name": re.compile(r"((class|label|category) ?)?(name)?"),
    "id": re.compile(r"((class|label|category|train) ?)?(id|index)|(pixel )?value"),
    "colour": re.compile(r"colou?r|rgb|hex"),
    "red": re.compile(r"r|red"),
    "green": re.compile(r"g|green"),
    "blue": re.compile(r"b|blue"),
}
_LONGEST_LINE = 2000
_LONGEST_HEADING = 4  # lines
Row = tuple[str, Colour | None]


@dataclass(frozen=True)
class Entry:
    name: str
    code: int | None = None
    """Its id in masks and in YOLO's files."""
    colour: Colour | None = None
    ignored: bool = False


def entry_for(name: str, code: int | None = None, colour: Colour | None = None) -> Entry:
    """`ignore` is no class, and neither is Van in `ignore Van`."""
    name = class_name(name)
    first, _, rest = name.partition(" ")
    if first.lower() == IGNORED and rest:
        return Entry(rest, code, colour, ignored=True)
    return Entry(name, code, colour, class_key(name) in (IGNORED, "ignored"))


def read_entries(path: Path) -> list[Entry]:
    lines = list(read_lines(path).values())
    if (longest := max(map(len, lines), default=0)) > _LONGEST_LINE:
        raise AdventrtError(f"{path} has a line of {longest} characters; list a class a line")
    return _table_entries(lines, path) or _line_entries(lines, path)


def _table_entries(lines: list[str], path: Path) -> list[Entry]:
    """From a spreadsheet whose header names its columns; none if the lines are no such table."""
    for start, header in enumerate(lines[:_LONGEST_HEADING]):
        delimiter = max(",;\t", key=header.count)
        titles, *rows = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
        kinds = [_kind_of(title.lstrip("#")) for title in titles]
        if "name" not in kinds or not {"id", "colour", "red"} & set(kinds):
            continue
        if twice := [kind for kind in _TABLE_COLUMNS if kinds.count(kind) > 1]:
            raise AdventrtError(f"{path} has several columns of {twice[0]}s; keep the one to use")
        entries: list[Entry] = []
        for row in (row for row in rows if "".join(row).strip()):
            with parsing(f"{path}'s row {delimiter.join(row)!r}", f"a class under {header!r}"):
                entries.append(_table_entry(dict(zip(kinds, row, strict=False)), len(entries)))
        return [entry for entry in entries if entry.code != -1]
    return []


def _kind_of(title: str) -> str | None:
    key = class_key(title)
    return next(
        (x for x, pattern in _TABLE_COLUMNS.items() if key and pattern.fullmatch(key)), None
    )


def _table_entry(record: dict[str | None, str], number: int) -> Entry:
    colour = None
    levels = [record.get(channel, "").strip() for channel in ("red", "green", "blue")]
    if any(levels):
        colour = _checked_colour([_whole(level) for level in levels])
    elif text := record.get("colour", "").strip():
        colour = _colour_in(text)
    return entry_for(record["name"], _whole(record["id"]) if "id" in record else number, colour)


def _whole(text: str) -> int:
    """A spreadsheet may write 7 as 7.0."""
    if not float(text).is_integer() or float(text) < -1:
        raise ValueError(f"{text} is no id or level")
    return int(float(text))


def _colour_in(text: str) -> Colour:
    if text.startswith("#"):
        return _checked_colour(list(bytes.fromhex(text[1:])))
    return _checked_colour([int(level) for level in re.findall(r"\d+", text)])


def _checked_colour(levels: list[int]) -> Colour:
    if len(levels) != 3 or not 0 <= min(levels) <= max(levels) <= 255:
        raise ValueError(f"the colour {levels} is not three levels, or is above 255")
    return levels[0], levels[1], levels[2]


def _line_entries(lines: list[str], path: Path) -> list[Entry]:
    lines = [_tidied(line) for line in lines]
    lines = [line for line in lines if line and not _COMMENT.match(line)]
    if lines and lines[0] == "__ignore__":  # LabelMe gives it the id -1
        del lines[0]
    rows = _without_heading([_split_colour(line) for line in lines], path)
    if len(rows) == 1 and not _has_id_or_colour(rows[0]):
        rows = [(name, None) for name in re.split("[,;]", rows[0][0]) if name.strip()]
    if numbered := _numbered([text for text, _ in rows], path):
        return [
            entry_for(name, code, colour)
            for (code, name), (_, colour) in zip(numbered, rows, strict=True)
            if code >= 0
        ]
    entries, code = [], 0
    for text, colour in rows:
        takes_id = not (colour and class_key(text) == IGNORED)
        entries.append(entry_for(text, code if takes_id else None, colour))
        code += takes_id
    plain = Counter(class_key(x.name) for x in entries if not (x.colour or x.ignored))
    if path.name == OWN_LIST and (twice := [name for name, count in plain.items() if count > 1]):
        raise AdventrtError(
            f"{path} names {twice[0]!r} {plain[twice[0]]} times; give each id its own name, or "
            f"write the ids that make one class, as in `3 {twice[0]}` and `4 {twice[0]}`"
        )
    return entries


def _tidied(line: str) -> str:
    """Without what a spreadsheet or a list in code puts round the values."""
    return " ".join(line.replace('"', "").split()).strip(" ,;").removeprefix("- ")


def _split_colour(line: str) -> Row:
    match = next(filter(None, (pattern.fullmatch(line) for pattern in _COLOURED)), None)
    if match is None:
        return line, None
    return match["rest"], _colour_in(match["colour"]) if match["colour"] else None


def _has_id_or_colour(row: Row) -> bool:
    return bool(row[1] or _ID_FIRST.fullmatch(row[0]) or _ID_LAST.fullmatch(row[0]))


def _without_heading(rows: list[Row], path: Path) -> list[Row]:
    """A table's title and header take no id."""
    for count in range(min(len(rows) - 1, _LONGEST_HEADING), 0, -1):
        text, body = rows[count - 1][0], rows[count:]
        words = set(re.findall(r"[a-z]+", text.lower()))
        is_table = all(map(_has_id_or_colour, body)) and not _has_id_or_colour(rows[count - 1])
        if is_table and words & (_HEADINGS | _COLUMNS):
            return body
    if len(rows) < 2 or _has_id_or_colour(rows[0]):
        return rows
    first = class_key(rows[0][0])
    if first in ("label", "name"):
        raise AdventrtError(
            f"{path} starts with {rows[0][0]!r}, which may be a header or a class; "
            f"remove it, or write each line's id, as in `0 {first}`"
        )
    words = set(first.split())
    is_heading = first.endswith(":") or (words & _HEADINGS and words <= _HEADINGS | _COLUMNS)
    return rows[1:] if is_heading else rows


def _numbered(texts: list[str], path: Path) -> list[tuple[int, str]]:
    """Each line's id and name, if the lines state ids. `lane 1` and `lane 2` are only names."""
    for pattern in (_ID_FIRST, _ID_LAST):
        matches = [pattern.fullmatch(text) for text in texts]
        pairs = [(int(match["id"]), match["name"]) for match in matches if match]
        if pattern is _ID_LAST and any(len(set(x)) < len(pairs) for x in zip(*pairs, strict=True)):
            continue
        if len(pairs) == len(texts) and (len(pairs) > 1 or pattern is _ID_FIRST):
            return pairs
        if pattern is _ID_FIRST and any(code in (0, 1) for code, _ in pairs):
            raise AdventrtError(
                f"{path} gives ids to some lines and none to {texts[matches.index(None)]!r}; "
                "give every line its id, as in `0 road`, or none"
            )
    return []
