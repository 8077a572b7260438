"""A set's list of classes: their names, and the ids or colours that stand for them in its files."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from ...runtime.classes import BACKGROUND, IGNORED, UNLABELLED, Colour, class_key, class_name
from ...runtime.errors import AdventrtError
from .labelled import IGNORE
from .text_files import load_yaml, parsing, read_lines

OWN_LIST = "classes.txt"
CVAT_LISTS = ("labelmap.txt", "label_colors.txt")
_LISTS = (  # the first that exists is taken
    OWN_LIST,
    *CVAT_LISTS,
    "data.yaml",  # Ultralytics
    "dataset.yaml",
    "obj.names",  # Darknet
    "_darknet.labels",  # Roboflow
    "_classes.csv",
    "class_names.txt",  # LabelMe
    "labels.txt",
)
LARGEST_ID = 65535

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
_LONGEST_LINE = 2000


@dataclass(frozen=True)
class Entry:
    name: str
    code: int | None = None
    """Its id in masks and in YOLO's files."""
    colour: Colour | None = None
    ignored: bool = False


@dataclass(frozen=True)
class Legend:
    origin: str
    """For messages."""
    entries: tuple[Entry, ...]
    """Several may have one name, and then make one class."""
    ignores_other_ids: bool = False
    """True for a public set, which numbers more things than are trained on."""
    in_red: bool = False
    """Whether a mask's ids are in its red channel."""

    @cached_property
    def classes(self) -> tuple[str, ...]:
        names: dict[str, str] = {}
        for entry in self.entries:
            if not entry.ignored:
                names.setdefault(class_key(entry.name), entry.name)
        return tuple(names.values())

    @cached_property
    def positions(self) -> dict[str, int]:
        """From each name's `class_key` to its position in `classes`, or to IGNORE."""
        ignored = {class_key(entry.name): IGNORE for entry in self.entries if entry.ignored}
        return ignored | {class_key(name): index for index, name in enumerate(self.classes)}

    @cached_property
    def names_by_id(self) -> dict[int, str]:
        return {entry.code: entry.name for entry in self.entries if entry.code is not None}

    def position(self, entry: Entry) -> int:
        return IGNORE if entry.ignored else self.positions[class_key(entry.name)]

    def with_background(self) -> "Legend":
        """With a first class for whatever is not drawn, unless it is listed or ignored."""
        if BACKGROUND in self.positions:
            return self
        return replace(self, entries=(Entry(BACKGROUND), *self.entries))


def find_list(folders: Iterable[Path]) -> Path | None:
    """The user's own list in any of `folders`, or else a tool's."""
    places = list(folders)
    return next((x / name for name in _LISTS for x in places if (x / name).is_file()), None)


def named(origin: object, names: Iterable[str]) -> Legend:
    """A tool's list, with ids in its order."""
    return tool_legend(origin, [entry_for(name, code) for code, name in enumerate(names)])


def entry_for(name: str, code: int | None = None, colour: Colour | None = None) -> Entry:
    """`ignore` is no class, and neither is Van in `ignore Van`."""
    name = class_name(name)
    first, _, rest = name.partition(" ")
    if first.lower() == IGNORED and rest:
        return Entry(rest, code, colour, ignored=True)
    return Entry(name, code, colour, class_key(name) in (IGNORED, "ignored"))


def tool_legend(origin: object, entries: Sequence[Entry]) -> Legend:
    """A set with its own label for unlabelled pixels has no use for the tool's background."""
    if any(class_key(entry.name) == UNLABELLED for entry in entries):
        entries = [
            replace(x, ignored=True) if class_key(x.name) in (UNLABELLED, BACKGROUND) else x
            for x in (*entries, Entry(BACKGROUND))
        ]
    return Legend(str(origin), tuple(entries))


def read_legend(path: Path) -> Legend:
    """From classes.txt, or from the file that a tool writes in its place."""
    if path.suffix.lower() in (".yaml", ".yml"):
        return _from_yaml(path)
    with parsing(path, "a list of classes"):
        entries = _typed_entries(path)
    if path.name in CVAT_LISTS and not any(entry.colour for entry in entries):
        entries = [replace(x, colour=_voc_colour(index)) for index, x in enumerate(entries)]
    legend = Legend(str(path), tuple(entries))
    if path.name != OWN_LIST:
        legend = tool_legend(path, entries)
    _check_distinct(legend)
    return legend


def _from_yaml(path: Path) -> Legend:
    with parsing(path, "YAML with a list of `names`"):
        content = load_yaml(path)
        names = content["names"]
        if isinstance(names, str):
            raise ValueError("write them as in `names: [car, bus]`")
        pairs = enumerate(names) if isinstance(names, list) else names.items()
        by_id = {int(code): name for code, name in pairs}
        entries = [entry_for(by_id[code], code) for code in sorted(by_id)]
        if mapping := content.get("label_mapping"):  # from a mask's ids to those of `names`
            targets = {int(code): to for code, to in mapping.items() if int(code) >= 0}
            entries = [replace(x, code=None) if x.code in targets else x for x in entries]
            entries += [
                entry_for(by_id.get(int(to), IGNORED) if to.isdigit() else IGNORED, code)
                for code, to in targets.items()
            ]
    return tool_legend(path, entries)


def _typed_entries(path: Path) -> list[Entry]:
    """A class a line: its name, perhaps with its id and its colour."""
    lines = [_tidied(line, path) for line in read_lines(path).values()]
    lines = [line for line in lines if line and not _COMMENT.match(line)]
    if lines and lines[0] == "__ignore__":  # LabelMe gives it the id -1
        del lines[0]
    rows = _without_heading([_split_colour(line, path) for line in lines], path)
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


Row = tuple[str, Colour | None]


def _tidied(line: str, path: Path) -> str:
    """Without what a spreadsheet or a list in code puts round the values."""
    if len(line) > _LONGEST_LINE:
        raise AdventrtError(f"{path} has a line of {len(line)} characters; list a class a line")
    return " ".join(line.replace('"', "").split()).strip(" ,;").removeprefix("- ")


def _split_colour(line: str, path: Path) -> Row:
    match = next(filter(None, (pattern.fullmatch(line) for pattern in _COLOURED)), None)
    if match is None:
        return line, None
    if not (text := match["colour"]):
        return match["rest"], None
    levels = bytes.fromhex(text[1:]) if text[0] == "#" else map(int, re.findall(r"\d+", text))
    red, green, blue = levels
    if max(red, green, blue) > 255:
        raise AdventrtError(f"{path}: the colour in {line!r} is above 255; mend it")
    return match["rest"], (red, green, blue)


def _has_id_or_colour(row: Row) -> bool:
    return bool(row[1] or _ID_FIRST.fullmatch(row[0]) or _ID_LAST.fullmatch(row[0]))


def _without_heading(rows: list[Row], path: Path) -> list[Row]:
    """A table's title and header take no id."""
    for count in range(min(len(rows) - 1, 4), 0, -1):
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


def _check_distinct(legend: Legend) -> None:
    taken: dict[int | Colour, Entry] = {}
    for entry in legend.entries:
        if entry.code is not None and entry.code > LARGEST_ID:
            raise AdventrtError(f"{legend.origin} has the id {entry.code}; keep to {LARGEST_ID}")
        for kind, mark in (("id", entry.code), ("colour", entry.colour)):
            other = entry if mark is None else taken.setdefault(mark, entry)
            if legend.position(other) != legend.position(entry):
                raise AdventrtError(
                    f"{legend.origin} gives the {kind} {mark} to both {other.name} and "
                    f"{entry.name}; give each its own"
                )


def _voc_colour(index: int) -> Colour:
    """Pascal VOC's palette deals an id's bits to the channels in turn, from their top bit down."""
    red, green, blue = (
        sum((index >> (3 * bit + channel) & 1) << (7 - bit) for bit in range(3))
        for channel in range(3)
    )
    return red, green, blue
