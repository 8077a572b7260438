"""A Jetson's video decoder, which is reached through GStreamer alone.

FFmpeg still reads the file or the stream, so times, tracks, damage and logins are handled in one
place whichever decoder runs. Only its packets go to GStreamer.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import av

from ...cpp_ops.plans import ColourMatrix
from ..frames import Rgb, Yuv420
from .decoding import Pictures
from .gstreamer import START_SECONDS, Pipeline, PipelineError

ELEMENTS = ("nvv4l2decoder", "!", "nvvidconv")
_CODECS = {"h264": ("h264", "avc"), "hevc": ("h265", "hvc1")}  # GStreamer's, and its MP4 form
_MOST_INSIDE = 24  # frames: 16 that a decoder may hold to reorder, and those between elements
_HEAD_START_MS = 60_000  # for frames that are shown before the first one sent


@dataclass(frozen=True)
class Decoded:
    pts: int
    yuv: Yuv420
    aspect: Fraction

    def picture(self, keep_yuv: bool) -> tuple[Rgb | Yuv420, Fraction]:
        return self.yuv if keep_yuv else self.yuv.rgb(), self.aspect


def jetson_decoder(pictures: Pictures, sample: av.VideoFrame, *, strict: bool) -> "Decoder | None":
    """For a plain stream: 8-bit H.264 or H.265, upright, progressive and in the limited range.

    `sample` is one of its frames, decoded in software.
    """
    image, _ = pictures.upright(sample, keep_yuv=True)
    is_known = pictures.stream.codec_context.name in _CODECS and not sample.interlaced_frame
    if not (is_known and isinstance(image, Yuv420)) or image.matrix[2]:
        return None
    return Decoder(pictures, (sample.width, sample.height), image.matrix, strict=strict)


class Decoder:
    """It must start at a key frame. It raises `PipelineError` when software should take over.

    With `strict`, that includes any frame that is damaged, lost or out of order.
    """

    def __init__(
        self, pictures: Pictures, size: tuple[int, int], matrix: ColourMatrix, *, strict: bool
    ) -> None:
        codec = pictures.stream.codec_context
        name, boxed = _CODECS[codec.name]
        caps = f"video/x-{name}, alignment=au, width={size[0]}, height={size[1]}, stream-format="
        self._preamble = bytes(codec.extradata or b"")
        if self._preamble.startswith(b"\1"):
            caps, self._preamble = f"{caps}{boxed}, codec_data=(buffer){self._preamble.hex()}", b""
        else:
            caps += "byte-stream"
        words = [f"{name}parse", "!", *ELEMENTS, "!", "video/x-raw,format=NV12"]
        self._pipeline = Pipeline(words, input_caps=caps)
        self._size, self._matrix, self._aspect, self._strict = size, matrix, pictures.aspect, strict
        self._first_pts: int | None = None
        self._inside: dict[int, int | None] = {}
        """Packets' own stamps, by ours in milliseconds. None for one that is not to be shown."""

    def decode(self, packet: "av.Packet[Any]", wait_seconds: float = 0) -> Iterator[Decoded]:
        """The frames that are ready, after waiting that long for the first."""
        if packet.pts is None or packet.time_base is None or (self._strict and packet.is_corrupt):
            raise PipelineError("a packet is damaged or has no time")
        if self._first_pts is None:
            if not packet.is_keyframe:
                raise PipelineError("it starts between key frames")
            self._first_pts = packet.pts
        stamp = round((packet.pts - self._first_pts) * packet.time_base * 1000) + _HEAD_START_MS
        if stamp < 0 or stamp in self._inside:
            raise PipelineError("its times go back")
        self._inside[stamp] = None if packet.is_discard else packet.pts
        content, self._preamble = self._preamble + bytes(packet), b""
        self._pipeline.send(content, stamp * 10**6, is_key=packet.is_keyframe)
        yield from self._collected(_MOST_INSIDE, wait_seconds)

    def flush(self) -> Iterator[Decoded]:
        self._pipeline.end_input()
        yield from self._collected(0, 0)

    def _collected(self, most_inside: int, wait_seconds: float) -> Iterator[Decoded]:
        while self._inside:
            must_come = len(self._inside) > most_inside
            try:
                buffer = self._pipeline.read(START_SECONDS if must_come else wait_seconds)
            except EOFError:
                raise PipelineError("it lost a frame") from None
            if buffer is None:
                if must_come:
                    raise PipelineError("it stalled")
                return
            wait_seconds, stamp = 0, round((buffer.nanoseconds or 0) / 10**6)
            lost = [earlier for earlier in self._inside if earlier < stamp]
            if stamp not in self._inside or (lost and self._strict):
                raise PipelineError("it lost a frame")
            if (buffer.caps.width, buffer.caps.height) != self._size:
                raise PipelineError("its size changed")
            for earlier in lost:
                del self._inside[earlier]
            if (pts := self._inside.pop(stamp)) is not None:
                yuv = buffer.picture(self._matrix)
                assert isinstance(yuv, Yuv420)
                yield Decoded(pts, yuv, self._aspect)

    def close(self) -> None:
        self._pipeline.close()
