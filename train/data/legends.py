"""A set's list of classes: their names, and the ids or colours that stand for them in its files."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from ...runtime.classes import BACKGROUND, IGNORED, UNLABELLED, Colour, class_key
from ...runtime.errors import AdventrtError
from .class_lists import OWN_LIST, Entry, entry_for, read_entries
from .labelled import IGNORE
from .text_files import load_yaml, parsing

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
        entries = read_entries(path)
    if path.name in CVAT_LISTS and not any(entry.colour for entry in entries):
        entries = [replace(x, colour=_voc_colour(index)) for index, x in enumerate(entries)]
    legend = Legend(str(path), tuple(entries))
    if path.name != OWN_LIST:
        legend = tool_legend(path, entries)
    _check_distinct(legend)
    return legend


def _from_yaml(path: Path) -> Legend:
    with parsing(path, "YAML with a list of `names`"):
        content = load_yaml(path) or {}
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
