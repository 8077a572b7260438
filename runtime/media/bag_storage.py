"""One file of a ROS bag, in any of its three formats, as topics and serialised messages.

A damaged file lists the topics that come before the damage, and its messages end in an error.
"""

import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, Protocol

import zstandard
from mcap.reader import SeekingReader
from mcap.records import Channel, Message, Schema
from mcap.stream_reader import StreamReader
from rosbags import rosbag1

from ..errors import AdventrtError, reason
from .folders import MCAP_MAGIC, ROS1_MAGIC, SQLITE_MAGIC, first_bytes

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


class Topic(NamedTuple):
    kind: str
    """As ROS 2 spells it: `sensor_msgs/msg/Image`."""
    serialisation: str
    """`cdr` or `ros1`, in a bag that ROS recorded."""
    messages: int


class Storage(Protocol):
    recovery: str
    """The command that mends a damaged one."""

    def __init__(self, path: Path, owner: ExitStack) -> None: ...

    def topics(self) -> dict[str, Topic]: ...

    def messages(self, topic: str) -> Iterator[tuple[int, bytes]]:
        """With the times, in nanoseconds, at which they were recorded."""


class _Mcap:
    """Read with `mcap`, as `rosbags` takes neither a ROS 1 profile nor a file that is cut short."""

    recovery = "mcap recover"

    def __init__(self, path: Path, owner: ExitStack) -> None:
        self._file = owner.enter_context(path.open("rb"))
        self._reader = SeekingReader(self._file, validate_crcs=True)
        self._index = None
        with suppress(Exception):  # the end of a file that is cut short may be read as anything
            summary = self._reader.get_summary()
            if summary and summary.chunk_indexes and summary.channels and summary.statistics:
                self._index = summary

    def _scanned(self) -> Iterator[tuple[Schema | None, Channel, Message]]:
        """With no index, the library's own reader would sort every message in memory."""
        schemas: dict[int, Schema] = {}
        channels: dict[int, Channel] = {}
        self._file.seek(0)
        for record in StreamReader(self._file, validate_crcs=True).records:
            if isinstance(record, Message):
                channel = channels[record.channel_id]
                yield schemas.get(channel.schema_id), channel, record
            elif isinstance(record, Channel):
                channels[record.id] = record
            elif isinstance(record, Schema):
                schemas[record.id] = record

    def _counted(self) -> Iterator[tuple[Schema | None, Channel, int]]:
        if self._index and self._index.statistics:
            for number, count in self._index.statistics.channel_message_counts.items():
                channel = self._index.channels[number]
                yield self._index.schemas.get(channel.schema_id), channel, count
            return
        with suppress(Exception):  # `messages` meets the same damage, and tells of it
            yield from ((schema, channel, 1) for schema, channel, _ in self._scanned())

    def topics(self) -> dict[str, Topic]:
        found: dict[str, Topic] = {}
        for schema, channel, count in self._counted():
            kind = schema.name if schema else "no type"
            kind = kind.replace("/", "/msg/") if kind.count("/") == 1 else kind
            earlier = found[channel.topic].messages if channel.topic in found else 0
            found[channel.topic] = Topic(kind, channel.message_encoding, earlier + count)
        return found

    def messages(self, topic: str) -> Iterator[tuple[int, bytes]]:
        every = self._reader.iter_messages([topic]) if self._index else self._scanned()
        return ((x.log_time, x.data) for _, channel, x in every if channel.topic == topic)


class _Sqlite:
    """`rosbags` would miss the rows that a killed recorder left in the write-ahead log."""

    recovery = "sqlite3 FILE .recover"

    def __init__(self, path: Path, owner: ExitStack) -> None:
        mode = "mode=ro" if Path(f"{path}-wal").exists() else "immutable=1"
        address = f"{path.absolute().as_uri()}?{mode}"
        self._database = sqlite3.connect(address, uri=True, check_same_thread=False)
        owner.enter_context(closing(self._database))
        self._database.execute("PRAGMA writable_schema = ON")  # lets a file that is cut short open
        rows = self._database.execute("SELECT id, name, type, serialization_format FROM topics")
        self._topics = {number: about for number, *about in rows}

    def topics(self) -> dict[str, Topic]:
        counts: Counter[str] = Counter()
        with suppress(sqlite3.DatabaseError):  # `messages` meets the same damage, and tells of it
            for (number,) in self._database.execute("SELECT topic_id FROM messages"):
                counts[self._topics[number][0]] += 1
        return {name: Topic(kind, how, counts[name]) for name, kind, how in self._topics.values()}

    def messages(self, topic: str) -> Iterator[tuple[int, bytes]]:
        """Sorted here, so that the rows before any damage are kept and no picture is sorted."""
        rows, damage = [], None
        try:
            for row in self._database.execute("SELECT timestamp, id, topic_id FROM messages"):
                if self._topics[row[2]][0] == topic:
                    rows.append(row)
        except sqlite3.DatabaseError as error:
            damage = error
        for time, number, _ in sorted(rows):
            found = self._database.execute("SELECT data FROM messages WHERE id = ?", [number])
            yield time, found.fetchone()[0]
        if damage:
            raise damage


class _Ros1:
    recovery = "rosbag reindex"

    def __init__(self, path: Path, owner: ExitStack) -> None:
        self._reader = owner.enter_context(rosbag1.Reader(path))

    def topics(self) -> dict[str, Topic]:
        listed = self._reader.topics.items()
        return {name: Topic(x.msgtype or "mixed types", "ros1", x.msgcount) for name, x in listed}

    def messages(self, topic: str) -> Iterator[tuple[int, bytes]]:
        connections = [x for x in self._reader.connections if x.topic == topic]
        return ((time, data) for _, time, data in self._reader.messages(connections))


_STORAGES: dict[bytes, type[Storage]] = {
    MCAP_MAGIC: _Mcap,
    SQLITE_MAGIC: _Sqlite,
    ROS1_MAGIC: _Ros1,
}


def _unpacked(file: Path, owner: ExitStack) -> Path:
    """rosbag2 may compress a whole file, which then cannot be sought in."""
    copy = Path(owner.enter_context(TemporaryDirectory(prefix="adventrt-")), file.stem)
    with file.open("rb") as packed, copy.open("wb") as plain:
        zstandard.ZstdDecompressor().copy_stream(packed, plain)
    return copy


@contextmanager
def open_storage(file: Path) -> Iterator[Storage]:
    """What the libraries raise, here or in the block, becomes an error that names the cure."""
    recovery = ""
    try:
        with ExitStack() as owner:
            plain = _unpacked(file, owner) if first_bytes(file).startswith(ZSTD_MAGIC) else file
            head = first_bytes(plain)
            kind = next((x for magic, x in _STORAGES.items() if head.startswith(magic)), None)
            if kind is None:
                raise AdventrtError(f"{file} is no ROS bag, or may not be read; copy it again")
            recovery = kind.recovery
            yield kind(plain, owner)
    except AdventrtError:
        raise
    except Exception as error:  # damaged bytes surface as any of many errors
        if isinstance(error, OSError) and not recovery:
            cure = "a compressed file is unpacked under TMPDIR, which needs room for it"
        else:
            cure = f"recover a copy with `{recovery}`" if recovery else "copy it again"
        raise AdventrtError(f"{file} is cut short or damaged ({reason(error)}); {cure}") from error
