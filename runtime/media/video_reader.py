"""Decoding a video file into upright frames with their times."""

from bisect import bisect_right
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import av

from ..console import log
from ..errors import AdventrtError, reason
from ..frames import Frame
from .codecs import SOFTWARE, Codecs
from .decoding import NoVideoError, Pictures, open_input

_TS_PACKET_BYTES = (188, 192, 204)
_LOOSE_END_SECONDS = 0.25  # by which a whole file's packets may end before its stated duration


class VideoReader:
    """The frames of one file. `damage` says afterwards what could not be decoded."""

    refreshed = None

    def __init__(self, path: Path, codecs: Codecs = SOFTWARE) -> None:
        self.path = path
        self.damage: str | None = None
        try:
            # The prefix keeps a name with a colon a name; the whitelist keeps a playlist local.
            self._container = open_input(f"file:{path}", codecs, {"protocol_whitelist": "file"})
        except av.FFmpegError as error:
            raise self._not_a_video(reason(error)) from error
        try:
            self._pictures = Pictures(self._container, path)
        except (NoVideoError, AdventrtError) as error:
            self.close()
            raise error if isinstance(error, AdventrtError) else self._not_a_video(error) from None
        self._stream, self.rate = self._pictures.stream, self._pictures.rate
        self._stream.codec_context.thread_type = "AUTO"
        self._seconds = (self._container.duration or 0) / av.time_base
        self.expected_frames = self._stream.frames or round(self._seconds * self.rate) or None

    def _not_a_video(self, why: object) -> AdventrtError:
        if self.path.is_file():
            with self.path.open("rb") as file:
                head = file.read(4096)
            if head[4:8] == b"ftyp" and b"mdat" in head and b"moov" not in head:
                why = f"{why}; an MP4 that is cut short before its index cannot be decoded"
        return AdventrtError(
            f"{self.path} is not a readable video ({why}); "
            "give a video, an image or a folder of images"
        )

    def _decoded(self) -> Iterator[av.VideoFrame]:
        """Every frame that can be had, skipping packets that are damaged."""
        end = 0.0
        try:
            for packet in self._container.demux():
                if not packet.size:
                    continue
                if (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
                    end = max(end, float((stamp + (packet.duration or 0)) * packet.time_base))
                if packet.stream_index == self._stream.index:
                    if packet.is_corrupt:
                        self.damage = "it is damaged or cut short"
                    yield from self._decode(packet)
        except av.FFmpegError as error:
            self.damage = f"it is cut short ({reason(error)})"
        yield from self._decode(None)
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
            self.damage = f"some frames are damaged ({reason(error)})"
            return []

    def frames(self, *, keep_yuv: bool = False) -> Iterator[Frame]:
        """With `keep_yuv`, frames that our kernels can convert are left as they were decoded."""
        interval, tick = 1 / float(self.rate), self._stream.time_base or 0
        time, origin, index = -interval, None, -1
        for index, decoded in enumerate(self._decoded()):
            # Not `decoded.time`, which PyAV 17 leaves as NaN on the last few frames.
            stamp = None if decoded.pts is None else float(decoded.pts * tick)
            if stamp is None:
                time += interval
            elif origin is None or stamp - origin <= time:  # the start, or a clock reset
                time += interval
                origin = stamp - time
            else:
                time = stamp - origin
            image, aspect = self._pictures.upright(decoded, keep_yuv=keep_yuv)
            yield Frame(image, index, time, pixel_aspect=aspect)
        if index < 0:
            raise self._not_a_video("no frame could be decoded")
        if self.damage:
            log.warning(f"{self.path}: {self.damage}; {index + 1} frames could be decoded")

    def sought(self, indices: Collection[int], total: int) -> Iterator[Frame]:
        """Some of what `frames` gives, without their times, decoded from the key frames before.

        Any may be missed: an index is sure only if the packets are as many as `total` frames.
        """
        if not {"mp4", "matroska"} & set(self._container.format.name.split(",")):
            return
        with suppress(av.FFmpegError):
            packets = self._container.demux(self._stream)
            listed = [(x.pts, x.is_keyframe) for x in packets if x.size and not x.is_discard]
            stamps = sorted({pts for pts, _ in listed if pts is not None})
            keys = [pts for pts, is_key in listed if is_key and pts is not None]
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
