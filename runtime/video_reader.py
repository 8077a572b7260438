"""Decoding a video file into upright frames with their times."""

from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any, cast

import av
import cv2
import numpy as np
from av.video.reformatter import ColorRange, Interpolation, VideoReformatter

from .console import log
from .errors import AdventrtError, reason
from .frames import Frame, Rgb, Yuv420, check_frame_size

_TEXT_FORMATS = {"tty", "bin", "xbin", "adf", "idf"}  # FFmpeg would draw these as a video
_TURNS = {90: cv2.ROTATE_90_COUNTERCLOCKWISE, 180: cv2.ROTATE_180, 270: cv2.ROTATE_90_CLOCKWISE}
_EXACT = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
_BT601 = (0.299, 0.114)
# Red's and blue's share of luma, by FFmpeg's matrix number. Untagged (2) is read as BT.601.
_LUMA_SHARES = {1: (0.2126, 0.0722), 2: _BT601, 5: _BT601, 6: _BT601}


def _fraction(ratio: Any) -> Fraction:
    return Fraction(ratio.numerator, ratio.denominator)


class VideoReader:
    """The frames of one file. `damage` says afterwards what could not be decoded."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.damage: str | None = None
        try:
            # The prefix keeps a name with a colon a name; the whitelist keeps a playlist local.
            self._container = av.open(f"file:{path}", options={"protocol_whitelist": "file"})
        except av.FFmpegError as error:
            raise self._not_a_video(reason(error)) from error
        try:
            self._stream = self._video_stream()
        except AdventrtError:
            self.close()
            raise
        self._stream.codec_context.thread_type = "AUTO"
        self.rate = _fraction(self._stream.guessed_rate or self._stream.average_rate or 25)
        seconds = (self._container.duration or 0) / av.time_base
        self.expected_frames = self._stream.frames or round(seconds * self.rate) or None
        self._reformatter = VideoReformatter()

    def _not_a_video(self, why: str) -> AdventrtError:
        return AdventrtError(
            f"{self.path} is not a readable video ({why}); "
            "give a video, an image or a folder of images"
        )

    def _video_stream(self) -> av.VideoStream:
        cover_art = av.stream.Disposition.attached_pic
        streams = [s for s in self._container.streams.video if not s.disposition & cover_art]
        if not streams or self._container.format.name in _TEXT_FORMATS:
            raise self._not_a_video("it has no video stream")
        if (codec := streams[0].codec_context) is None:
            raise self._not_a_video("there is no decoder for it")
        check_frame_size(codec.width, codec.height, self.path)
        return streams[0]

    def _decoded(self) -> Iterator[av.VideoFrame]:
        """Every frame that can be had, skipping packets that are damaged."""
        packets = 0
        try:
            for packet in self._container.demux(self._stream):
                if not packet.size:
                    continue
                packets += 1
                if packet.is_corrupt:
                    self.damage = "it is damaged or cut short"
                yield from self._decode(packet)
        except av.FFmpegError as error:
            self.damage = f"it is cut short ({reason(error)})"
        yield from self._decode(None)
        is_mp4 = "mp4" in self._container.format.name  # where `frames` counts stored packets
        if is_mp4 and packets < self._stream.frames and self._ends_early():
            self.damage = f"it is cut short ({packets} of {self._stream.frames} frames)"

    def _ends_early(self) -> bool:
        last = self._stream.index_entries[-1]
        return bool(last.pos + last.size > self.path.stat().st_size)

    def _decode(self, packet: "av.Packet[av.VideoStream] | None") -> list[av.VideoFrame]:
        try:
            return self._stream.decode(packet)
        except av.FFmpegError as error:
            self.damage = f"some frames are damaged ({reason(error)})"
            return []

    def frames(self, *, keep_yuv: bool = False) -> Iterator[Frame]:
        """With `keep_yuv`, frames that our kernels can convert are left as they were decoded."""
        aspect = _fraction(self._stream.sample_aspect_ratio or 1)
        interval = 1 / float(self.rate)
        time, origin, index = -interval, None, -1
        for index, decoded in enumerate(self._decoded()):
            check_frame_size(decoded.width, decoded.height, self.path)
            if decoded.time is None:
                time += interval
            elif origin is None or decoded.time - origin <= time:  # the start, or a clock reset
                time += interval
                origin = decoded.time - time
            else:
                time = decoded.time - origin
            turn = round(decoded.rotation / 90) * 90 % 360
            yuv = _as_yuv420(decoded)
            yield Frame(
                yuv if yuv and keep_yuv and not turn else self._as_rgb(decoded, yuv, turn),
                index,
                time,
                pixel_aspect=1 / aspect if turn % 180 else aspect,
            )
        if index < 0:
            raise self._not_a_video("no frame could be decoded")
        if self.damage:
            log.warning(f"{self.path}: {self.damage}; {index + 1} frames could be decoded")

    def _as_rgb(self, decoded: av.VideoFrame, yuv: Yuv420 | None, turn: int) -> Rgb:
        """FFmpeg's quick conversion is a level too dark, so it is ours or its exact one."""
        if yuv:
            rgb: Any = yuv.rgb()
        else:
            rgb = self._reformatter.reformat(
                decoded, format="rgb24", interpolation=_EXACT
            ).to_ndarray()
        return np.asarray(cv2.rotate(rgb, _TURNS[turn]) if turn else rgb, np.uint8)

    def close(self) -> None:
        self._container.close()


def _as_yuv420(decoded: av.VideoFrame) -> Yuv420 | None:
    shares = _LUMA_SHARES.get(decoded.colorspace)
    name = decoded.format.name
    if not shares or name not in ("yuv420p", "yuvj420p") or decoded.width % 2 or decoded.height % 2:
        return None
    planes = tuple(
        np.frombuffer(cast(bytes, plane), np.uint8).reshape(plane.height, -1)[:, : plane.width]
        for plane in decoded.planes
    )
    full_range = name == "yuvj420p" or decoded.color_range == ColorRange.JPEG
    return Yuv420(planes, (*shares, full_range))
