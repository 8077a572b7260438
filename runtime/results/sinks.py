"""The table of what `--save` can write. A new kind is a file with its sink, and a row here."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name

from ..compute.hot_path import Sink
from ..errors import AdventrtError
from ..result_files import BAG, ENTROPY, LABELS
from .encoding import IDS, Encoded, Plan


@dataclass(frozen=True)
class Kind:
    sink: str
    """Its "module:class", imported only when asked for, as some need a heavy library."""
    draws: bool = False
    """Whether it needs the overlay."""
    pngs: tuple[str, ...] = ()
    """The maps that it needs encoded."""
    by_segment: bool = True
    """Whether each segment has one, or the whole source."""

    def load(self) -> Callable[[Path, Plan], Sink[Encoded]]:
        sink: Callable[[Path, Plan], Sink[Encoded]] = resolve_name(f"{__package__}.{self.sink}")
        return sink


KINDS = {
    "video": Kind("overlay_video:OverlayVideo", draws=True),
    LABELS: Kind("map_files:LabelMaps", pngs=(LABELS,)),
    ENTROPY: Kind("map_files:EntropyMaps", pngs=(ENTROPY,)),
    BAG: Kind("bag:Bag", pngs=(IDS, ENTROPY)),
    "report": Kind("report:Report", draws=True, by_segment=False),
}


def parse_save(save: str | Collection[str]) -> frozenset[str]:
    words = (save if isinstance(save, str) else ",".join(save)).split(",")
    names = frozenset(word.strip().lower() for word in words) - {"", "none"}
    if unknown := sorted(names - set(KINDS)):
        raise AdventrtError(
            f"unknown --save {unknown[0]!r}; choose from {', '.join(KINDS)}, or none"
        )
    return names


def kinds_in(names: Collection[str]) -> list[Kind]:
    return [kind for name, kind in KINDS.items() if name in names]
