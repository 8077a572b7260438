"""Writing H.264 that a browser plays, even if the process is killed."""

from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
from numpy.typing import NDArray

from ..console import log
from ..errors import reason

ENCODERS = {
    "h264_nvenc": {"preset": "p2", "rc": "vbr", "cq": "27", "bf": "0"},
    "h264_qsv": {"global_quality": "25", "bf": "0"},
    "h264_videotoolbox": {"b": "8M"},
    "libx264": {"preset": "ultrafast", "crf": "25"},
}
"""With their options, in the order that they are tried."""
SOFTWARE_ENCODER = "libx264"
# Fragments of a second each while it is written; an ordinary MP4 once it is closed.
_CONTAINER_OPTIONS = {
    "movflags": "hybrid_fragmented",
    "frag_duration": "1000000",
    "flush_packets": "1",
}
_TICK = Fraction(1, 90000)
_LONGEST_FRAME_TICKS = 3600 * 90000  # an MP4 has 31 bits for it
_BT709 = _LIMITED_RANGE = 1  # FFmpeg's numbers


def video_frame(planes: NDArray[np.uint8]) -> av.VideoFrame:
    """Wrap limited-range BT.709 YUV 4:2:0 planes, (height * 3 / 2) x width, without a copy."""
    frame = av.VideoFrame.from_numpy_buffer(planes, "yuv420p")
    frame.colorspace, frame.color_range = _BT709, _LIMITED_RANGE
    return frame


def as_jpeg(planes: NDArray[np.uint8]) -> bytes:
    bgr = video_frame(planes).to_ndarray(format="bgr24")
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, 80])[1].tobytes()


def from_rgb(rgb: NDArray[np.uint8]) -> av.VideoFrame:
    frame = av.VideoFrame.from_ndarray(rgb, "rgb24")
    return frame.reformat(format="yuv420p", dst_colorspace=_BT709, dst_color_range=_LIMITED_RANGE)


class VideoWriter:
    def __init__(
        self, path: Path, width: int, height: int, rate: Fraction, encoder: str = SOFTWARE_ENCODER
    ) -> None:
        self._container = av.open(f"file:{path}", "w", "mp4", container_options=_CONTAINER_OPTIONS)
        self._stream = self._container.add_stream(encoder, rate, ENCODERS[encoder] | {"g": "50"})
        assert isinstance(self._stream, av.VideoStream)
        codec = self._stream.codec_context
        codec.width, codec.height = width, height
        codec.pix_fmt = "nv12" if "qsv" in encoder else "yuv420p"
        codec.colorspace = codec.color_primaries = codec.color_trc = _BT709
        codec.color_range = _LIMITED_RANGE
        codec.time_base = self._stream.time_base = _TICK
        codec.thread_type = "FRAME"
        try:
            codec.open()
        except av.FFmpegError:
            self._container.close()
            raise
        self._encode = self._stream.encode
        self._last_tick, self._skipped_ticks = -1, 0
        self._frame_ticks = round(1 / (rate * _TICK))

    def write(self, frame: av.VideoFrame, time: float) -> None:
        tick = round(time / _TICK) - self._skipped_ticks
        skipped = max(tick - self._last_tick - _LONGEST_FRAME_TICKS, 0)
        self._skipped_ticks += skipped
        self._last_tick = max(tick - skipped, self._last_tick + 1)
        frame.pts, frame.time_base = self._last_tick, _TICK
        self._mux(frame)

    def _mux(self, frame: av.VideoFrame | None) -> None:
        for packet in self._encode(frame):
            packet.duration = self._frame_ticks  # only the last frame's is not implied by the next
            self._container.mux(packet)

    def close(self) -> None:
        with self._container:
            self._mux(None)


def open_writer(path: Path, width: int, height: int, rate: Fraction, encoder: str) -> VideoWriter:
    """Past a hardware encoder's limits on size or sessions, this says so and uses x264."""
    try:
        return VideoWriter(path, width, height, rate, encoder)
    except av.FFmpegError as error:
        if encoder == SOFTWARE_ENCODER:
            raise
        log.warning(f"{encoder} cannot write {path} ({reason(error)}); using {SOFTWARE_ENCODER}")
        return VideoWriter(path, width, height, rate)
