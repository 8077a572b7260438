"""Opening whatever the user named: a video, an image, a folder of images or a live source."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from fractions import Fraction
from hashlib import sha256
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Protocol

from ...cpp_ops.cpu import usable_cores
from ..console import log
from ..errors import AdventrtError
from ..files import StrPath
from ..frames import Frame
from ..result_files import FRAMES, MAPS, STILL, VIDEO
from ..workers import mapped
from .addresses import check_not_live, is_live, path_and_part
from .codecs import SOFTWARE, Codecs
from .images import IMAGE_SUFFIXES, find_files, read_rgb

_VIDEO_SUFFIXES = {
    *(".3gp", ".asf", ".avi", ".flv", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg"),
    *(".mts", ".mxf", ".ogv", ".ts", ".webm", ".wmv", ".264", ".265", ".h264", ".h265", ".hevc"),
}
_MOST_READERS = 6


class Source(Protocol):
    rate: Fraction

    @property
    def expected_frames(self) -> int | None: ...

    @property
    def damage(self) -> str | None: ...

    @property
    def refreshed(self) -> Callable[[Frame], Frame] | None:
        """A live source's way to swap a frame that has waited for its newest."""

    def frames(self, *, keep_yuv: bool = False) -> Iterator[Frame]: ...

    def close(self) -> None: ...


class ImageSequence:
    """Image files as frames. They have no times of their own, so they get ten a second."""

    refreshed = None

    def __init__(self, path: Path, files: list[Path]) -> None:
        self.path, self.files = path, files
        self.rate = Fraction(10)
        self.expected_frames: int | None = len(files)
        self.damage: str | None = None

    def frames(self, *, keep_yuv: bool = False) -> Iterator[Frame]:
        """A bad image among others is named and left out, as a video's damaged frame is."""
        bad, readers = 0, min(usable_cores(), _MOST_READERS)
        for frame in mapped(self._read, range(len(self.files)), readers):
            if isinstance(frame, Frame):
                yield frame
                continue
            if (bad := bad + 1) == len(self.files):
                raise frame
            log.warning(f"Left out: {frame}")
            self.damage = f"{bad} of its images could not be read"

    def _read(self, index: int) -> Frame | AdventrtError:
        file = self.files[index]
        name = "/".join(file.parts[len(self.path.parts) :]) or file.name
        try:
            return Frame(read_rgb(file), index, float(index / self.rate), name)
        except AdventrtError as error:
            return error

    def close(self) -> None:
        """No file stays open between frames."""


def image_files(folder: Path) -> list[Path]:
    """A folder's images at any depth, but never a data set's labels or `infer`'s own results."""
    if (folder / "images").is_dir():
        return find_files(folder / "images", IMAGE_SUFFIXES)
    results = {file.parent / name for file in folder.rglob(FRAMES) for name in (STILL, *MAPS)}
    return [
        file
        for file in find_files(folder, IMAGE_SUFFIXES)
        if file not in results and file.parent not in results
    ]


def _is_overlay(path: Path) -> bool:
    return path.name == VIDEO and path.with_name(FRAMES).exists()


def videos_in(name: StrPath) -> list[StrPath]:
    """A folder's videos at any depth, without `infer`'s own. None if it is mostly images."""
    folder = Path(name)
    if is_live(name) or not folder.is_dir() or (folder / "images").is_dir():
        return []
    videos = [x for x in find_files(folder, _VIDEO_SUFFIXES) if not _is_overlay(x)]
    images = image_files(folder) if videos else []  # a dashcam keeps a thumbnail for each clip
    if videos and images:
        kept, left = ("images", "videos") if len(images) > 2 * len(videos) else ("videos", "images")
        log.warning(f"{folder} holds both; reading its {kept}, and leaving out its {left}")
    return [] if len(images) > 2 * len(videos) else [*videos]


def sources_in(
    names: StrPath | Sequence[StrPath], topics: str | Sequence[str] = ()
) -> list[StrPath]:
    """The sources that one name, or several, stand for."""
    given = [names] if isinstance(names, str | PathLike) else names
    if topics:
        raise AdventrtError("--topic chooses among a ROS bag's topics, and no source is a bag")
    return [source for name in given for source in videos_in(name) or [name]]


def stamp_of(name: StrPath) -> str | None:
    """It changes when the source does. None for a source that cannot be read twice."""
    path, _ = path_and_part(name)
    if is_live(name) or not (path.is_dir() or path.is_file()):
        return None
    files = [file for file in image_files(path) if file.exists()] if path.is_dir() else [path]
    stats = ((file.name, file.stat()) for file in files)
    listed = ascii([(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats])
    return sha256(listed.encode()).hexdigest()[:16]


def is_unchanged(name: StrPath, stamp: str | None) -> bool:
    """Whether the frames that were read under `stamp` can be read again."""
    return stamp is not None and stamp == stamp_of(name)


def frames_at(
    name: StrPath, wanted: Mapping[int, str | None], total: int | None = None
) -> Iterator[Frame]:
    """Some of a source's frames again, in any order. Only their pictures and indices are sure.

    `wanted` has each frame's `file` by its `index`. `total` is how many frames a whole pass over
    an undamaged source gave, if that is known; with it, a video is sought in and not read through.
    """
    path, _ = path_and_part(name)
    if not is_video(name):
        for index, file in wanted.items():
            yield Frame(read_rgb(path / file if file and path.is_dir() else path), index)
        return
    from .video_reader import VideoReader

    left = set(wanted)
    if total:
        with closing(VideoReader(path)) as video:
            for frame in video.sought(wanted, total):
                left.discard(frame.index)
                yield frame
    if left:
        with closing(VideoReader(path)) as video:
            every = islice(video.frames(keep_yuv=True), max(left) + 1)
            yield from (frame for frame in every if frame.index in left)


def is_video(name: StrPath) -> bool:
    return is_live(name) or not (Path(name).is_dir() or Path(name).suffix.lower() in IMAGE_SUFFIXES)


def open_source(name: StrPath, codecs: Codecs = SOFTWARE) -> Source:
    """A source that ends."""
    check_not_live(name)
    path = Path(name)
    if not path.exists():
        raise AdventrtError(f"{path} does not exist; give a video, an image or a folder of images")
    if path.is_dir():
        files = image_files(path)
        if not files:
            kinds = " ".join(sorted(IMAGE_SUFFIXES))
            raise AdventrtError(f"{path} holds no images ({kinds}); name videos one by one")
        return ImageSequence(path, files)
    if path.is_file() and path.stat().st_size == 0:
        raise AdventrtError(f"{path} is empty (0 bytes); copy it again")
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return ImageSequence(path, [path])
    from .video_reader import VideoReader

    return VideoReader(path, codecs)


def open_any(
    name: StrPath,
    codecs: Codecs = SOFTWARE,
    patience: float | None = None,
    stop: Callable[[], bool] | None = None,
) -> Source:
    """`patience` and `stop` apply to a live source."""
    if not is_live(name):
        return open_source(name, codecs)
    from .live import LiveSource

    return LiveSource(name, codecs, patience, stop)
