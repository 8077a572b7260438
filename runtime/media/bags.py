"""One image topic of a ROS 1 or ROS 2 bag, as a source."""

from collections.abc import Collection, Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache, lru_cache, partial
from itertools import chain, islice, pairwise
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import zstandard
from rosbags.serde import SerdeError
from rosbags.typesys import Stores, get_typestore
from ruamel.yaml import YAML

from ..console import log
from ..errors import AdventrtError
from ..frames import Frame, Header
from .addresses import part_name
from .bag_storage import ZSTD_MAGIC, Storage, Topic, open_storage
from .depths import Scale
from .folders import BAG_METADATA, bag_files, examples
from .ros_images import COMPRESSED, RAW, encoding_of, is_depth, is_readable, message_rgb
from .stills import UNTIMED_RATE, decoded_together

_PICTURE_WORDS = ("image", "video", "theora", "ffmpeg")  # in the types of other transports
_RATE_SAMPLES = 5


@dataclass(frozen=True)
class ImageTopic:
    messages: int
    about: str
    """Its encoding; or its type, if that is not one of sensor_msgs' two."""
    is_camera: bool
    """Whether it is read without being asked for. Depth, for one, is not."""


@cache
def _types(serialisation: str) -> Any:
    return get_typestore(Stores.ROS1_NOETIC if serialisation == "ros1" else Stores.ROS2_HUMBLE)


def _is_known(topic: Topic) -> bool:
    return topic.kind in (RAW, COMPRESSED) and topic.serialisation in ("cdr", "ros1")


def _parsed(data: bytes, topic: Topic) -> Any:
    """None if it is damaged."""
    types = _types(topic.serialisation)
    with suppress(SerdeError, AssertionError, IndexError, zstandard.ZstdError):
        if topic.serialisation == "ros1":
            return types.deserialize_ros1(data, topic.kind)
        if data.startswith(ZSTD_MAGIC):  # rosbag2 may compress each message
            data = zstandard.ZstdDecompressor().decompressobj().decompress(data)
        return types.deserialize_cdr(memoryview(data), topic.kind)
    return None


def _described(storage: Storage, name: str, topic: Topic) -> ImageTopic:
    if not _is_known(topic):
        return ImageTopic(topic.messages, topic.kind, is_camera=False)
    first = None
    with suppress(Exception):  # reading the topic meets the same damage, and tells of it
        first = _parsed(next(storage.messages(name))[1], topic)
    if first is None:
        return ImageTopic(topic.messages, "damaged", is_camera=True)
    is_camera = is_readable(first) and not is_depth(first)
    return ImageTopic(topic.messages, encoding_of(first), is_camera)


@lru_cache(maxsize=1024)
def _listed(file: Path, *changes_with: object) -> dict[str, tuple[Topic, ImageTopic]]:
    """Kept, as a file that is compressed or has no index must be read through for this."""
    with open_storage(file) as storage:
        topics = {name: x for name, x in storage.topics().items() if x.messages}
        if not topics:
            list(storage.messages(""))  # raises, if damage is why there are none
        return {
            name: (topic, _described(storage, name, topic))
            for name, topic in topics.items()
            if any(word in topic.kind.lower() for word in _PICTURE_WORDS)
        }


def _topics_of_file(file: Path) -> dict[str, tuple[Topic, ImageTopic]]:
    if not file.exists():
        raise AdventrtError(f"{file} is a link to nothing; copy the bag again")
    stat = file.stat()
    return _listed(file, stat.st_ino, stat.st_size, stat.st_mtime_ns)


def image_topics(path: Path) -> dict[str, ImageTopic]:
    """Those that hold pictures, by name. A split bag is listed even if some of it is damaged."""
    found: dict[str, ImageTopic] = {}
    errors = []
    for file in bag_files(path):
        try:
            for name, (_, topic) in _topics_of_file(file).items():
                earlier = found.get(name, replace(topic, messages=0))
                found[name] = replace(earlier, messages=earlier.messages + topic.messages)
        except AdventrtError as error:
            errors.append(error)
    if errors and not found:
        raise errors[0]
    return dict(sorted(found.items()))


def listing(topics: dict[str, ImageTopic]) -> str:
    return ", ".join(f"{name} ({topic.about})" for name, topic in topics.items()) or "none"


def _chosen_topic(path: Path, topics: dict[str, ImageTopic], asked: str) -> str:
    if asked:
        chosen = [name for name in topics if name.lstrip("/") == asked.lstrip("/")][:1]
    else:
        chosen = [name for name, topic in topics.items() if topic.is_camera]
    if len(chosen) > 1:
        raise AdventrtError(
            f"{path} has several cameras ({', '.join(chosen)}); "
            f"name one, as in {part_name(path, chosen[0])}"
        )
    if not chosen:
        what = f"image topic {asked}" if asked else "camera that can be read"
        raise AdventrtError(f"{path} has no {what}; its image topics are: {listing(topics)}")
    return chosen[0]


def _missing_files(path: Path) -> list[str]:
    """Of those that a ROS 2 bag's metadata lists. Nothing else in it is needed."""
    with suppress(Exception):
        about = YAML(typ="safe").load(path / BAG_METADATA)["rosbag2_bagfile_information"]
        names = [Path(name).name for name in about["relative_file_paths"]]
        there = {file.name.removesuffix(".zstd") for file in bag_files(path)}
        return [name for name in names if name.removesuffix(".zstd") not in there]
    return []


class _Timed(NamedTuple):
    number: int
    nanoseconds: int
    """Since the topic's first message."""
    header: Header | None
    message: Any
    """None if it is damaged."""


class BagTopic:
    """Times follow the headers' stamps; or the recorder's, where those are unset or go back."""

    refreshed = None

    def __init__(self, path: Path, topic: str = "") -> None:
        topics = image_topics(path)
        self._path, self._topic = path, _chosen_topic(path, topics, topic)
        self._name = part_name(path, self._topic)
        self.expected_frames = topics[self._topic].messages
        self._scale = Scale(self._name, partial(_survey, path, self._topic))
        self._faults: list[str] = []
        self._bad = 0
        if missing := _missing_files(path):
            self._faults.append(f"it lacks files ({len(missing)}: {examples(missing)})")
        self._messages = self._timed()
        self._first = list(islice(self._messages, _RATE_SAMPLES))
        if not self._first:
            raise AdventrtError(self.damage or f"{self._name} has no messages")
        steps = [b.nanoseconds - a.nanoseconds for a, b in pairwise(self._first)]
        rate = 1e9 / median(steps) if steps else UNTIMED_RATE
        self.rate = Fraction(min(max(rate, 0.01), 1000)).limit_denominator(100)

    @property
    def damage(self) -> str | None:
        unread = [f"{self._bad} of its messages could not be read"] if self._bad else []
        return "; ".join(self._faults + unread) or None

    def _recorded(self) -> Iterator[tuple[int, Any]]:
        for file in bag_files(self._path):
            try:
                topic, _ = _topics_of_file(file).get(self._topic, (None, None))
                if topic and not _is_known(topic):
                    raise AdventrtError(
                        f"{self._name} is of the type {topic.kind}, which is not read; "
                        f"record {RAW} or {COMPRESSED}"
                    )
                if topic:
                    with open_storage(file) as storage:
                        for time, data in storage.messages(self._topic):
                            yield time, _parsed(data, topic)
            except AdventrtError as error:
                self._faults.append(str(error))

    def _timed(self) -> Generator[_Timed, None, None]:
        elapsed = last_stamp = last_recorded = 0
        for number, (recorded, message) in enumerate(self._recorded()):
            header = message and _header_of(message)
            stamp = header.stamp_ns if header else 0
            if 0 < last_stamp < stamp:
                elapsed += stamp - last_stamp
            elif number:
                elapsed += max(recorded - last_recorded, 0) or int(10**9 / UNTIMED_RATE)
            last_stamp, last_recorded = stamp, recorded
            yield _Timed(number, elapsed, header, message)

    def _frame(self, timed: _Timed) -> Frame:
        origin = f"message {timed.number} of {self._name}"
        if timed.message is None:
            raise AdventrtError(f"{origin} is damaged; copy the bag again")
        rgb = message_rgb(timed.message, origin, self._scale)
        return Frame(rgb, timed.number, timed.nanoseconds / 1e9, header=timed.header)

    def _count_bad(self, count: int) -> None:
        self._bad = count

    def _all(self) -> Iterator[_Timed]:
        first, self._first = self._first, []
        return chain(first, self._messages)

    def frames(self, *, keep_yuv: bool = False) -> Iterator[Frame]:
        first = self._first[0] if self._first else None
        if first and first.message and not is_readable(first.message):
            self._frame(first)  # raises now what every message would
        yield from decoded_together(self._frame, self._all(), self._count_bad)
        for fault in self._faults:
            log.warning(f"{self._name} gave the frames that could be read: {fault}")

    def frames_at(self, indices: Collection[int]) -> Iterator[Frame]:
        """In place of `frames`. No other message is decoded."""
        every = islice(self._all(), max(indices, default=-1) + 1)
        return (self._frame(timed) for timed in every if timed.number in indices)

    def close(self) -> None:
        with suppress(ValueError):  # a reader's thread is still in it, and lets go when it ends
            self._messages.close()


def _survey(path: Path, topic: str, scale: Scale) -> Generator[None, None, None]:
    with closing(BagTopic(path, topic)) as bag:
        bag._scale = scale
        for timed in bag._all():
            with suppress(AdventrtError):  # the pass that gives the frames tells of it
                bag._frame(timed)
            yield


def _header_of(message: Any) -> Header:
    stamp = message.header.stamp
    return Header(stamp.sec * 10**9 + stamp.nanosec, message.header.frame_id)
