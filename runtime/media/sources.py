"""Whatever the user named, as sources. A new kind that ends is one row of `_KINDS`."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from fractions import Fraction
from hashlib import sha256
from pathlib import Path
from typing import Protocol

from ..console import log
from ..errors import AdventrtError
from ..files import StrPath
from ..frames import Frame
from .addresses import GSTREAMER, check_not_live, is_live, part_name, path_and_part, scheme_of
from .codecs import SOFTWARE, Codecs
from .folders import bag_files, contents_of, examples, images_root
from .images import IMAGE_SUFFIXES, open_image, pages_of, read_rgb, scale_of
from .live import Feed, LiveSource
from .stills import ImageSequence as ImageSequence
from .stills import Pages

_FIRST_SUFFIXES = {".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}


class Source(Protocol):
    @property
    def rate(self) -> Fraction: ...

    @property
    def expected_frames(self) -> int | None: ...

    @property
    def damage(self) -> str | None:
        """After the frames: what could not be read."""

    @property
    def refreshed(self) -> Callable[[Frame], Frame] | None:
        """A live source's way to swap a frame that has waited for its newest."""

    def frames(self, *, keep_yuv: bool = False) -> Iterator[Frame]:
        """Once. With `keep_yuv`, frames that our kernels can convert are left as they came."""

    def close(self) -> None: ...


def _open_bag(path: Path, topic: str, codecs: Codecs) -> Source:
    from .bags import BagTopic

    return BagTopic(path, topic)


def _open_folder(path: Path, part: str, codecs: Codecs) -> Source:
    contents = contents_of(path)
    if contents.is_of_recordings:
        names = examples([file.relative_to(path) for file in contents.recordings])
        raise AdventrtError(f"{path} holds videos or bags ({names}); name them one by one")
    contents.tell_what_is_passed_over()
    if not contents.images:
        kinds = " ".join(sorted(IMAGE_SUFFIXES))
        raise AdventrtError(f"{path} holds no images ({kinds}), videos or bags; check its name")
    return ImageSequence(path, contents.images)


def _open_image(path: Path, part: str, codecs: Codecs) -> Source:
    with open_image(path, decode=False) as image:
        pages = pages_of(image)
    return ImageSequence(path, [path]) if pages == [0] else Pages(path, pages)


def _open_video(path: Path, track: str, codecs: Codecs) -> Source:
    from .video_reader import VideoReader

    return VideoReader(path, codecs.decoder, track)


def _bag_again(path: Path, topic: str, indices: set[int], total: int | None) -> Iterator[Frame]:
    from .bags import BagTopic

    with closing(BagTopic(path, topic)) as bag:
        yield from bag.frames_at(indices)


def _video_again(path: Path, track: str, indices: set[int], total: int | None) -> Iterator[Frame]:
    from .video_reader import VideoReader

    if total:
        with closing(VideoReader(path, track=track)) as video:
            for frame in video.sought(indices.copy(), total):
                indices.discard(frame.index)
                yield frame
    yield from _in_one_pass(path, track, indices, total)


def _in_one_pass(path: Path, part: str, indices: set[int], total: int | None) -> Iterator[Frame]:
    if not indices:
        return
    last = max(indices)
    with closing(_kind_of(path).open(path, part, SOFTWARE)) as source:
        for frame in source.frames(keep_yuv=True):
            if frame.index in indices:
                yield frame
            if frame.index >= last:
                return


@dataclass(frozen=True, kw_only=True)
class _Kind:
    matches: Callable[[Path], bool]
    open: Callable[[Path, str, Codecs], Source]
    """From the path, and the name of one part of it or an empty one."""
    has_parts: bool = False
    files: Callable[[Path], list[Path]] = lambda path: [path]
    """Those that its frames come from."""
    read_again: Callable[[Path, str, set[int], int | None], Iterator[Frame]] = _in_one_pass


_BAG = _Kind(
    matches=lambda path: bool(bag_files(path)),
    open=_open_bag,
    has_parts=True,
    files=bag_files,
    read_again=_bag_again,
)
_FOLDER = _Kind(matches=Path.is_dir, open=_open_folder, files=lambda x: contents_of(x).images)
_IMAGE = _Kind(matches=lambda path: path.suffix.lower() in IMAGE_SUFFIXES, open=_open_image)
_VIDEO = _Kind(matches=lambda _: True, open=_open_video, has_parts=True, read_again=_video_again)
_KINDS = (_BAG, _FOLDER, _IMAGE, _VIDEO)
"""The first that matches is a path's kind."""


def _kind_of(path: Path) -> _Kind:
    return next(kind for kind in _KINDS if kind.matches(path))


def is_video(name: StrPath) -> bool:
    """Whether one of our video decoders would read it."""
    if is_live(name):
        return scheme_of(name) != GSTREAMER
    return _kind_of(path_and_part(name)[0]) is _VIDEO


def open_source(name: StrPath, codecs: Codecs = SOFTWARE) -> Source:
    """A source that ends."""
    check_not_live(name)
    path, part = path_and_part(name)
    if not path.exists() or (part and not _kind_of(path).has_parts):
        raise AdventrtError(f"{name} does not exist; give a video, an image, a folder or a bag")
    if path.is_file() and path.stat().st_size == 0:
        raise AdventrtError(f"{path} is empty (0 bytes); copy it again")
    return _kind_of(path).open(path, part, codecs)


def open_any(
    name: StrPath,
    codecs: Codecs = SOFTWARE,
    patience: float | None = None,
    stop: Callable[[], bool] | None = None,
) -> Source:
    """A live source gives up after `patience` seconds with no frame, and ends once `stop()`."""
    if not is_live(name):
        return open_source(name, codecs)
    feed: Feed
    if scheme_of(name) == GSTREAMER:
        from .gst_feed import PipelineFeed

        feed = PipelineFeed(name)
    else:
        from .stream_feed import StreamFeed

        feed = StreamFeed(name, codecs.decoder)
    return LiveSource(name, feed, patience, stop)


def sources_in(
    names: StrPath | Sequence[StrPath], topics: str | Sequence[str] = ()
) -> list[StrPath]:
    """The sources that one name, or several, stand for. Each is for `open_source` or `open_any`.

    A folder of videos or bags stands for each of them, a bag for each of its cameras, and a video
    for each of its tracks if it has several. Anything else stands for itself. `topics` chooses a
    bag's image topics; each must be in at least one of the bags.

    >>> sources_in(["drive.mcap", "clip.mp4"], "/front/image")
    ['drive.mcap#/front/image', 'clip.mp4']
    """
    given = [names] if isinstance(names, str | os.PathLike) else names
    asked = {x.strip().lstrip("/") for x in ([topics] if isinstance(topics, str) else topics)}
    recordings = [recording for name in given for recording in _recordings_in(name)]
    if asked:
        wholes = [path_and_part(name)[0] for name in recordings]
        _check_topics([path for path in wholes if _whole_kind(path) is _BAG], asked)
    sources = [source for name in recordings for source in _parts_of(name, asked)]
    return sources or recordings[:1]  # opening a bag with no camera says what it does have


def _whole_kind(name: StrPath) -> _Kind | None:
    """None for a name that is live, is not there, or is a part already."""
    return _kind_of(Path(name)) if os.path.exists(name) and not is_live(name) else None  # noqa: PTH110


def _recordings_in(name: StrPath) -> Sequence[StrPath]:
    if _whole_kind(name) is _FOLDER and (contents := contents_of(Path(name))).is_of_recordings:
        contents.tell_what_is_passed_over()
        return contents.recordings
    return [name]


def _check_topics(bags: Sequence[StrPath], asked: set[str]) -> None:
    if not bags:
        raise AdventrtError("--topic chooses among a ROS bag's topics, and no source is a bag")
    from .bags import ImageTopic, image_topics, listing

    found: dict[str, ImageTopic] = {}
    errors = []
    for bag in bags:
        try:
            found |= image_topics(Path(bag))
        except AdventrtError as error:
            errors.append(error)
    if errors and not found:
        raise errors[0]
    if unmatched := sorted(asked - {name.lstrip("/") for name in found}):
        raise AdventrtError(
            f"--topic /{unmatched[0]} is no image topic of {examples(bags)}; "
            f"the image topics are: {listing(found)}"
        )


def _parts_of(name: StrPath, topics: Collection[str]) -> Sequence[StrPath]:
    """One that cannot be read stands for itself, and fails when it is opened."""
    kind = _whole_kind(name)
    if kind is _VIDEO and Path(name).is_file():
        from .video_reader import count_tracks

        count = count_tracks(Path(name))
        return [part_name(name, str(x + 1)) for x in range(count)] if count > 1 else [name]
    if kind is not _BAG:
        return [name]
    from .bags import image_topics, listing

    try:
        found = image_topics(Path(name))
    except AdventrtError:
        return [name]
    chosen = [x for x in found if (x.lstrip("/") in topics if topics else found[x].is_camera)]
    left = {topic: about for topic, about in found.items() if topic not in chosen}
    if not chosen:
        log.warning(f"{name}: no topic is read; its image topics are: {listing(left)}")
    elif left and not topics:
        log.warning(f"{name}: not reading depth or other encodings ({len(left)}: {listing(left)})")
    return [part_name(Path(name), topic) for topic in chosen]


def _stamp(files: list[Path]) -> str:
    stats = ((file.name, file.stat()) for file in files if file.exists())
    listed = ascii([(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats])
    return sha256(listed.encode()).hexdigest()[:16]


def stamp_of(name: StrPath) -> str | None:
    """It changes when the source does. None for a source that cannot be read twice."""
    if is_live(name):
        return None
    path, _ = path_and_part(name)
    return _stamp(_kind_of(path).files(path)) if path.is_dir() or path.is_file() else None


def is_unchanged(name: StrPath, stamp: str | None) -> bool:
    """Whether the frames that were read under `stamp` can be read again."""
    if stamp is None or stamp == stamp_of(name):
        return stamp is not None
    if _whole_kind(name) is not _FOLDER:
        return False
    # The first release's results are stamped without linked subfolders, and with fewer suffixes.
    root = images_root(Path(name))
    known = [x for x in contents_of(Path(name)).images if x.suffix.lower() in _FIRST_SUFFIXES]
    real = root.resolve()
    unlinked = [x for x in known if x.parent.resolve() == real / x.parent.relative_to(root)]
    return stamp == _stamp(unlinked)


def frames_at(
    name: StrPath, wanted: Mapping[int, str | None], total: int | None = None
) -> Iterator[Frame]:
    """Some of a source's frames again, in any order. Only their pictures and indices are sure.

    `wanted` has each frame's `file` by its `index`. `total` is how many frames a whole pass over
    an undamaged source gave, if that is known; with it, a video is sought in and not read through.

    >>> pictures = {x.index: x.rgb() for x in frames_at("clip.mp4", {3: None, 70: None})}
    """
    path, part = path_and_part(name)
    if files := {index: file for index, file in wanted.items() if file}:
        scale = scale_of(path, _kind_of(path).files(path))
        for index, file in files.items():
            yield Frame(read_rgb(path / file if path.is_dir() else path, scale), index)
    if indices := {index for index, file in wanted.items() if not file}:
        yield from _kind_of(path).read_again(path, part, indices, total)
