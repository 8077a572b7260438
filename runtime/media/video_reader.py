"""Decoding a video file into upright frames with their times."""

from bisect import bisect_right
from collections.abc import Collection, Generator, Iterator
from contextlib import closing, suppress
from fractions import Fraction
from functools import partial
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Any

import av

from ...cpp_ops.cpu import usable_cores
from ..console import log
from ..errors import AdventrtError, reason
from ..frames import Frame, Rgb, Yuv420
from .decoding import JETSON, SOFTWARE_DECODER, NoVideoError, Pictures, open_input, tracks_of
from .depths import Scale
from .folders import first_bytes
from .gstreamer import PipelineError
from .jetson import jetson_decoder
from .timing import ShowingOrder, Timeline

_LOCAL = {"protocol_whitelist": "file"}  # which keeps a playlist from reaching a network
_TS_PACKET_BYTES = (188, 192, 204)
_LOOSE_END_SECONDS = 0.25  # by which a whole file's packets may end before its stated duration
_MOST_THREADS = 16
_WITH_SHOWING_TIMES = {"mp4", "matroska", "mpegts"}
_BARE_JPEGS = ("mjpeg", "jpeg_pipe")
_Stamped = tuple[int | None, Rgb | Yuv420, Fraction]
"""A frame's time in its stream's ticks, its picture, and its pixels' aspect."""


def count_tracks(path: Path) -> int:
    """With nothing decoded. 0 if it is no video."""
    quick = _LOCAL | {"skip_frame": "all", "analyzeduration": "1"}
    with (
        suppress(av.FFmpegError, NoVideoError),
        open_input(f"file:{path}", SOFTWARE_DECODER, quick) as container,
    ):
        return len(tracks_of(container))
    return 0


def _is_mjpeg(path: Path) -> bool:
    """FFmpeg takes any file with JPEGs somewhere in it, such as an archive, for one."""
    return path.suffix.lower() in (".mjpeg", ".mjpg") or first_bytes(path, 1) in (b"", b"\xff")


class VideoReader:
    """The frames of one file's `track`, which is a number from 1, or empty for the first.

    Afterwards, `damage` says what could not be decoded, and `decoder` which one finished the job.
    """

    refreshed = None

    def __init__(self, path: Path, decoder: str = SOFTWARE_DECODER, track: str = "") -> None:
        self.path, self.decoder, self._track = path, decoder, track
        self.damage: str | None = None
        self._open()
        self.rate = self._pictures.rate
        self._seconds = (self._container.duration or 0) / av.time_base
        self.expected_frames = self._stream.frames or round(self._seconds * self.rate) or None

    def _open(self) -> None:
        try:  # the prefix keeps a name with a colon a name
            self._container = open_input(f"file:{self.path}", self.decoder, _LOCAL)
        except av.FFmpegError as error:
            raise self._not_a_video(reason(error)) from error
        self._kinds = set(self._container.format.name.split(","))
        number = int(self._track) if self._track.isdecimal() else 0
        try:
            if self._kinds.intersection(_BARE_JPEGS) and not _is_mjpeg(self.path):
                raise NoVideoError("it only has JPEGs within it")
            self._pictures = Pictures(self._container, self.path, number if self._track else 1)
        except NoVideoError as error:
            self.close()
            raise self._not_a_video(error) from None
        except AdventrtError:
            self.close()
            raise
        if self.path.is_file():
            self._pictures.scale = Scale(self.path, partial(_survey, self.path, self._track))
        self._stream = self._pictures.stream
        codec = self._stream.codec_context
        # FFmpeg's own choice is a thread more than there are cores, which only costs time.
        codec.thread_type, codec.thread_count = "AUTO", min(usable_cores(), _MOST_THREADS)

    def _reopen(self) -> None:
        self.close()
        self.damage = None
        self._open()

    def _not_a_video(self, why: object) -> AdventrtError:
        head = first_bytes(self.path, 4096)
        if head[4:8] == b"ftyp" and b"mdat" in head and b"moov" not in head and b"pict" not in head:
            why = f"{why}; an MP4 that is cut short before its index cannot be decoded"
        return AdventrtError(
            f"{self.path} is not a readable video ({why}); "
            "give a video, an image, a folder or a bag"
        )

    def _packets(self) -> Iterator["av.Packet[Any]"]:
        """The track's, as far as they can be read."""
        ends: dict[int, int] = {}  # in each stream's own ticks
        track = self._stream.index
        try:
            for packet in self._container.demux():
                if not packet.size:
                    continue
                number = packet.stream_index
                if (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
                    ends[number] = max(ends.get(number, 0), stamp + (packet.duration or 0))
                if number == track:
                    if packet.is_corrupt:
                        self.damage = "it is damaged or cut short"
                    yield packet
        except av.FFmpegError as error:
            self.damage = f"it is cut short ({reason(error)})"
        streams = self._container.streams
        end = max((float(x * (streams[n].time_base or 0)) for n, x in ends.items()), default=0)
        if self.path.is_file() and self._ends_early(end):
            self.damage = "it is cut short"

    def _ends_early(self, end_seconds: float) -> bool:
        """Each container has its own way to tell."""
        kind, size = self._container.format.name, self.path.stat().st_size
        if "mp4" in kind and len(index := self._stream.index_entries):
            return bool(index[-1].pos + index[-1].size > size)
        if kind == "mpegts":
            return all(size % length for length in _TS_PACKET_BYTES)
        ticks = self._stream.frames * float(self._stream.time_base or 0)  # in an AVI's header
        stated = ticks if kind == "avi" else self._seconds
        slack = _LOOSE_END_SECONDS + 1 / self.rate
        return kind in ("avi", "matroska,webm", "flv") and end_seconds < stated - slack

    def _decode(self, packet: "av.Packet[Any] | None") -> list[av.VideoFrame]:
        try:
            return self._stream.decode(packet)
        except av.FFmpegError as error:
            self.damage = self.damage or f"some frames are damaged ({reason(error)})"
            return []

    def _in_ffmpeg(self, keep_yuv: bool) -> Iterator[_Stamped]:
        order = ShowingOrder(self._stream.codec_context, self._kinds)
        for packet in chain(self._packets(), [None]):
            if packet is not None:
                order.add(packet)
            for decoded in self._decode(packet):
                yield order.stamp_of(decoded), *self._pictures.upright(decoded, keep_yuv)

    def _on_jetson(self, keep_yuv: bool) -> Iterator[_Stamped]:
        """Nothing, for a file that is not plain."""
        if not (self.path.is_file() and self._kinds & _WITH_SHOWING_TIMES):
            return
        sample = next((x for packet in self._packets() for x in self._decode(packet)), None)
        sample = sample or next(iter(self._decode(None)), None)
        self._reopen()
        if not (decoder := sample and jetson_decoder(self._pictures, sample, strict=True)):
            return
        with closing(decoder):
            for packet in chain(self._packets(), [None]):
                for decoded in decoder.flush() if packet is None else decoder.decode(packet):
                    yield decoded.pts, *decoded.picture(keep_yuv)

    def _stamped(self, keep_yuv: bool) -> Iterator[_Stamped]:
        """If a Jetson's decoder gives up, software goes on from the very frame that it reached."""
        given = 0
        if self.decoder == JETSON:
            try:
                for stamped in self._on_jetson(keep_yuv):
                    given += 1
                    yield stamped
                if given:
                    return
            except PipelineError as error:
                log.warning(f"{self.path}: {JETSON} gave up ({error}); decoding in software")
                self._reopen()
            self.decoder = SOFTWARE_DECODER
        yield from islice(self._in_ffmpeg(keep_yuv), given, None)

    def frames(self, *, keep_yuv: bool = False) -> Iterator[Frame]:
        """With `keep_yuv`, frames that our kernels can convert are left as they were decoded."""
        if self._pictures.tracks > 1 and not self._track:
            log.warning(
                f"{self.path} has {self._pictures.tracks} video tracks; reading the first. "
                f"The second is {self.path}#2"
            )
        timeline, index = Timeline(self.rate, self._stream.time_base), -1
        for index, (stamp, image, aspect) in enumerate(self._stamped(keep_yuv)):
            if index == 1 and self._has_no_rate():
                log.warning(
                    f"{self.path} has no timing, so its frame rate is taken as {self.rate}; "
                    "to set it, run ffmpeg -r RATE -i FILE -c copy FILE.mp4"
                )
            yield Frame(image, index, timeline.time_of(stamp), pixel_aspect=aspect)
        if index < 0:
            raise self._not_a_video("no frame could be decoded")
        if self.damage:
            log.warning(f"{self.path}: {self.damage}; {index + 1} frames could be decoded")

    def _has_no_rate(self) -> bool:
        """A bare stream has one only if its encoder wrote one into it."""
        kind = self._container.format
        is_bare = kind.flags & av.format.Flags.no_timestamps.value or kind.name.endswith("_pipe")
        return bool(is_bare and not self._stream.codec_context.framerate)

    def sought(self, indices: Collection[int], total: int) -> Iterator[Frame]:
        """Some of what `frames` gives, without their times, decoded from the key frames before.

        Any may be missed: an index is sure only if the packets are as many as `total` frames.
        """
        if not {"mp4", "matroska"} & self._kinds:
            return
        with suppress(av.FFmpegError):
            packets = self._container.demux(self._stream)
            listed = [(x.pts, x.is_keyframe) for x in packets if x.size and not x.is_discard]
            stamps = sorted({pts for pts, _ in listed if pts is not None})
            keys = [pts for pts, is_key in listed if is_key and pts is not None]
            # Stamps in decoding order would name other frames than those that are shown at them.
            is_reordered = self._stream.codec_context.has_b_frames
            if is_reordered and stamps == [pts for pts, _ in listed]:
                return
            if len(listed) == len(stamps) == total and keys and keys == sorted(keys):
                yield from self._at({stamps[index]: index for index in sorted(indices)}, keys)

    def _at(self, indices: dict[int, int], key_stamps: list[int]) -> Iterator[Frame]:
        """`indices` are by stamp, rising."""
        for passed, group in groupby(indices, partial(bisect_right, key_stamps)):
            wanted = list(group)
            self._container.seek(key_stamps[max(passed - 1, 0)], stream=self._stream)
            for decoded in self._container.decode(self._stream):
                if decoded.pts in wanted:
                    image, _ = self._pictures.upright(decoded, keep_yuv=True)
                    yield Frame(image, indices[decoded.pts])
                if decoded.pts is None or decoded.pts >= wanted[-1]:
                    break

    def close(self) -> None:
        self._container.close()


def _survey(path: Path, track: str, scale: Scale) -> Generator[object, None, None]:
    with closing(VideoReader(path, track=track)) as video:
        video._pictures.scale = scale
        yield from video._in_ffmpeg(keep_yuv=True)
