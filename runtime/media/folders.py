"""What a folder holds: its images, its recordings, and what is passed over."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..console import log
from ..result_files import BAG, FRAMES, MAPS, STILL, VIDEO
from .images import IMAGE_SUFFIXES, in_natural_order, walk

VIDEO_SUFFIXES = {
    *(".3gp", ".asf", ".avi", ".dav", ".flv", ".m2ts", ".m2v", ".m4v", ".mjpeg", ".mjpg", ".mkv"),
    *(".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".nut", ".ogv", ".ts", ".vob", ".webm"),
    *(".wmv", ".y4m", ".264", ".265", ".h264", ".h265", ".hevc"),
}
BAG_METADATA = "metadata.yaml"
MCAP_MAGIC, ROS1_MAGIC, SQLITE_MAGIC = b"\x89MCAP", b"#ROSBAG V", b"SQLite format 3"
_BAG_ENDINGS = (".mcap", ".db3", ".bag", ".bag.active", ".mcap.zstd", ".db3.zstd")
_NOTES = {".csv", ".html", ".json", ".jsonl", ".md", ".toml", ".tsv", ".txt", ".xml", ".yaml"}
_EXAMPLES = 3


def _has_bag_ending(name: str) -> bool:
    return name.lower().endswith(_BAG_ENDINGS)


def first_bytes(file: Path, count: int = 16) -> bytes:
    """Empty for a pipe, which could not be read again, and for a file that may not be read."""
    if not (file.is_file() and os.access(file, os.R_OK)):
        return b""
    with file.open("rb") as opened:
        return opened.read(count)


def bag_files(path: Path) -> list[Path]:
    """The files of the bag at `path`, in order. Empty if it is no bag."""
    if not path.is_dir():
        has_magic = first_bytes(path).startswith((MCAP_MAGIC, ROS1_MAGIC, SQLITE_MAGIC))
        return [path] if has_magic or _has_bag_ending(path.name) else []
    if not os.path.exists(path / BAG_METADATA):  # noqa: PTH110 (`Path` raises if it is forbidden)
        return []
    names = {x.name for x in path.iterdir() if _has_bag_ending(x.name) and x.name[0] != "."}
    # Playing a compressed bag leaves an unpacked copy of each file beside it.
    return in_natural_order(path / name for name in names if f"{name}.zstd" not in names)


def examples(names: Sequence[object]) -> str:
    more = ", ..." if len(names) > _EXAMPLES else ""
    return ", ".join(map(str, names[:_EXAMPLES])) + more


@dataclass(frozen=True)
class Contents:
    """At any depth, in natural order, without hidden files or `infer`'s own results."""

    folder: Path
    images: list[Path]
    recordings: list[Path]
    """Videos and bags. A ROS 2 bag's folder counts as one."""
    others: list[Path]

    @property
    def is_of_recordings(self) -> bool:
        """A dashcam keeps a thumbnail or two for each clip."""
        return bool(self.recordings) and len(self.images) <= 2 * len(self.recordings)

    def tell_what_is_passed_over(self) -> None:
        if self.is_of_recordings:
            kept, left, files = "recordings", "images", self.images
        else:
            kept, left, files = "images", "recordings", self.recordings
        if files:
            log.warning(f"{self.folder}: reading its {kept}, and not its {left} {self._of(files)}")
        if (root := images_root(self.folder)) != self.folder:
            beside = sorted(x for x in self.folder.iterdir() if x != root and x.name[0] != ".")
            if beside:
                log.info(f"{self.folder}: reading images/, and not the rest {self._of(beside)}")
        if self.others:
            only_notes = all(file.suffix.lower() in _NOTES for file in self.others)
            say = log.info if only_notes else log.warning
            say(f"{self.folder}: reading its {kept}, and not other files {self._of(self.others)}")

    def _of(self, files: list[Path]) -> str:
        names = [file.relative_to(self.folder) for file in files[: _EXAMPLES + 1]]
        return f"({len(files)}: {examples(names)})"


def images_root(folder: Path) -> Path:
    """A data set's `images/` is its footage, and its labels are not."""
    return folder / "images" if (folder / "images").is_dir() else folder


def contents_of(folder: Path) -> Contents:
    root = images_root(folder)
    files = walk(root)
    results = {
        str(file.parent / name)
        for file in files
        if file.name == FRAMES
        for name in (FRAMES, STILL, VIDEO, BAG, *MAPS)
    }
    bags = {str(x.parent) for x in files if x.name == BAG_METADATA and bag_files(x.parent)}
    images, recordings, others = [], set(), []
    for file in files:
        parent, suffix = str(file).rpartition(os.sep)[0] or ".", file.suffix.lower()
        if str(file) in results or parent in results:
            continue
        if suffix in IMAGE_SUFFIXES:
            images.append(file)
        elif parent in bags and (file.name == BAG_METADATA or _has_bag_ending(file.name)):
            recordings.add(file.parent)
        elif suffix in VIDEO_SUFFIXES or _has_bag_ending(file.name):
            recordings.add(file)
        else:
            others.append(file)
    return Contents(folder, *map(in_natural_order, (images, recordings, others)))
