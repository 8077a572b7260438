"""What files and live streams share: picking the video stream, and making its pictures upright."""

from fractions import Fraction
from typing import Any, cast

import av
import cv2
import numpy as np
from av.container import InputContainer
from av.video.reformatter import ColorRange, VideoReformatter

from ..frames import Rgb, Yuv420, check_frame_size
from .codecs import Codecs
from .hdr import HLG, PQ, tone_mapped

_TEXT_FORMATS = {"tty", "bin", "xbin", "adf", "idf"}  # FFmpeg would draw these as a video
_EXACT = 0x2 | 0x40000 | 0x2000  # bilinear, accurate rounding, full chroma; PyAV 17 lacks names
_BT601 = (0.299, 0.114)
# Red's and blue's share of luma, by FFmpeg's matrix number. Untagged (2) is read as BT.601.
_LUMA_SHARES = {1: (0.2126, 0.0722), 2: _BT601, 5: _BT601, 6: _BT601}


class NoVideoError(Exception):
    """The container holds nothing to decode."""


def _fraction(ratio: Any) -> Fraction:
    return Fraction(ratio.numerator, ratio.denominator)


def open_input(
    address: str, codecs: Codecs, options: dict[str, str], **more: Any
) -> InputContainer:
    if "metadata_errors" in (av.open.__doc__ or ""):  # PyAV 17 fails on tags that are not UTF-8
        more["metadata_errors"] = "replace"
    # An MPEG-TS recording may move its video to another PID, which would look like its end.
    options = options | {"merge_pmt_versions": "1"}
    return cast(
        InputContainer, av.open(address, "r", options=options, hwaccel=codecs.accelerator(), **more)
    )


class Pictures:
    """A container's first video stream. `name` is for messages."""

    def __init__(self, container: InputContainer, name: object) -> None:
        cover_art = av.stream.Disposition.attached_pic
        streams = [s for s in container.streams.video if not s.disposition & cover_art]
        if not streams or container.format.name in _TEXT_FORMATS:
            raise NoVideoError("it has no video stream")
        self.stream, self._name = streams[0], name
        if (codec := self.stream.codec_context) is None:
            raise NoVideoError("there is no decoder for it")
        check_frame_size(codec.width, codec.height, name)
        self.rate = _fraction(self.stream.guessed_rate or self.stream.average_rate or 25)
        self._aspect = _fraction(self.stream.sample_aspect_ratio or 1)
        self._reformatter = VideoReformatter()
        self._rotation: int | None = None
        self._turns = (False, False, False)

    def upright(self, decoded: av.VideoFrame, *, keep_yuv: bool) -> tuple[Rgb | Yuv420, Fraction]:
        """The picture and its pixels' aspect. `keep_yuv` leaves it to our kernels, if they can."""
        check_frame_size(decoded.width, decoded.height, self._name)
        if decoded.rotation != self._rotation:
            self._rotation, self._turns = decoded.rotation, _turns(decoded)
        transposed, *flips = self._turns
        yuv = _as_yuv420(decoded)
        if yuv and keep_yuv and not any(self._turns):
            return yuv, self._aspect
        rgb: Any = yuv.rgb() if yuv else self._as_rgb(decoded)
        rgb = cv2.transpose(rgb) if transposed else rgb
        if any(flips):
            rgb = cv2.flip(rgb, -1 if all(flips) else int(flips[0]))
        return rgb, 1 / self._aspect if transposed else self._aspect

    def _as_rgb(self, decoded: av.VideoFrame) -> Rgb:
        """FFmpeg's quick conversion is a level too dark, so this is its exact one."""
        is_hdr = decoded.color_trc in (PQ, HLG)  # its exact path to rgb48 gives wrong colours
        rgb = self._reformatter.reformat(
            decoded, format="gbrp16le" if is_hdr else "rgb24", interpolation=_EXACT
        ).to_ndarray()
        return tone_mapped(rgb, decoded.color_trc) if is_hdr else np.asarray(rgb, np.uint8)


def _turns(decoded: av.VideoFrame) -> tuple[bool, bool, bool]:
    """Whether to transpose, then to mirror left to right, and top to bottom."""
    matrix = decoded.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return False, False, False
    a, b, _, c, d = np.frombuffer(cast(bytes, matrix), np.int32)[:5].tolist()
    return (True, c < 0, b < 0) if abs(b) > abs(a) else (False, a < 0, d < 0)


def _as_yuv420(decoded: av.VideoFrame) -> Yuv420 | None:
    shares, name = _LUMA_SHARES.get(decoded.colorspace), decoded.format.name
    if name not in ("yuv420p", "yuvj420p", "nv12") or decoded.width % 2 or decoded.height % 2:
        return None
    if not shares or decoded.color_trc in (PQ, HLG):
        return None
    luma, *chroma = (
        np.frombuffer(cast(bytes, plane), np.uint8).reshape(plane.height, -1)
        for plane in decoded.planes
    )
    if name == "nv12":  # as hardware decoders give it
        chroma = [np.ascontiguousarray(chroma[0][:, start::2]) for start in (0, 1)]
    planes = (luma[:, : decoded.width], *(plane[:, : decoded.width // 2] for plane in chroma))
    return Yuv420(planes, (*shares, name == "yuvj420p" or decoded.color_range == ColorRange.JPEG))
