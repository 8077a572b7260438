"""What files and live streams share: picking the video stream, and making its pictures upright."""

from fractions import Fraction
from typing import Any, cast

import av
import cv2
import numpy as np
from av.codec.hwaccel import HWAccel
from av.container import InputContainer
from av.video.reformatter import ColorRange, VideoReformatter
from numpy.typing import NDArray

from ..errors import AdventrtError
from ..frames import Rgb, Yuv420, check_frame_size
from .colour import BT601, BT709
from .depths import Scale
from .hdr import HLG, PQ, tone_mapped

SOFTWARE_DECODER, JETSON = "software", "nvv4l2decoder"
_NOT_TRACKS = av.stream.Disposition.attached_pic | av.stream.Disposition.timed_thumbnails
_PHOTO_BRANDS = {"heic", "heix", "heim", "heis", "mif1", "avif"}
_TEXT_FORMATS = {"tty", "bin", "xbin", "adf", "idf"}  # FFmpeg would draw these as a video
_EXACT = 0x2 | 0x40000 | 0x2000  # bilinear, accurate rounding, full chroma; PyAV 17 lacks names
# Red's and blue's share of luma, by FFmpeg's matrix number. Untagged (2) is read as BT.601.
_LUMA_SHARES = {1: BT709, 2: BT601, 5: BT601, 6: BT601}


class NoVideoError(Exception):
    """The container holds nothing to decode."""


def _fraction(ratio: Any) -> Fraction:
    return Fraction(ratio.numerator, ratio.denominator)


def open_input(address: str, decoder: str, options: dict[str, str], **more: Any) -> InputContainer:
    """A stream that a hardware `decoder` cannot take is decoded in software."""
    if "metadata_errors" in (av.open.__doc__ or ""):  # PyAV 17 fails on tags that are not UTF-8
        more["metadata_errors"] = "replace"
    # An MPEG-TS recording may move its video to another PID, which would look like its end.
    options = options | {"merge_pmt_versions": "1"}
    hardware = None if decoder in (SOFTWARE_DECODER, JETSON) else HWAccel(decoder)
    return cast(InputContainer, av.open(address, "r", options=options, hwaccel=hardware, **more))


def tracks_of(container: InputContainer) -> list[av.VideoStream]:
    """Its video streams, without cover art. Raises if they are not footage."""
    streams = [x for x in container.streams.video if not x.disposition & _NOT_TRACKS]
    if not streams or container.format.name in _TEXT_FORMATS:
        raise NoVideoError("it has no video stream")
    if len(streams) > 1 and container.metadata.get("major_brand") in _PHOTO_BRANDS:
        raise NoVideoError("it is a photo in several tiles or layers; save it as JPEG or PNG")
    return streams


class Pictures:
    """One of a container's video tracks, counted from 1. `name` is for messages."""

    def __init__(self, container: InputContainer, name: object, track: int = 1) -> None:
        tracks = tracks_of(container)
        if not 1 <= track <= len(tracks):
            raise AdventrtError(f"{name} has no such track; give one from #1 to #{len(tracks)}")
        self.stream, self._name, self.tracks = tracks[track - 1], name, len(tracks)
        if (codec := self.stream.codec_context) is None:
            raise NoVideoError("there is no decoder for it")
        check_frame_size(codec.width, codec.height, name)
        self.rate = _fraction(self.stream.guessed_rate or self.stream.average_rate or 25)
        self.aspect = _fraction(self.stream.sample_aspect_ratio or 1)
        self.scale = Scale(name)
        self._reformatter = VideoReformatter()
        self._rotation: int | None = None
        self._turns = (False, False, False)

    def upright(self, decoded: av.VideoFrame, keep_yuv: bool) -> tuple[Rgb | Yuv420, Fraction]:
        """The picture and its pixels' aspect. `keep_yuv` leaves it to our kernels, if they can."""
        check_frame_size(decoded.width, decoded.height, self._name)
        if decoded.rotation != self._rotation:
            self._rotation, self._turns = decoded.rotation, _turns(decoded)
        transposed, *flips = self._turns
        yuv = _as_yuv420(decoded)
        if yuv and keep_yuv and not any(self._turns):
            return yuv, self.aspect
        rgb: Any = yuv.rgb() if yuv else self._as_rgb(decoded)
        rgb = cv2.transpose(rgb) if transposed else rgb
        if any(flips):
            rgb = cv2.flip(rgb, -1 if all(flips) else int(flips[0]))
        return rgb, 1 / self.aspect if transposed else self.aspect

    def _as_rgb(self, decoded: av.VideoFrame) -> Rgb:
        """FFmpeg's quick conversion is a level too dark, so this is its exact one."""
        if "f32" in decoded.format.name or "f16" in decoded.format.name:
            raise AdventrtError(
                f"{self._name} holds linear light, whose white is not known; "
                "tone-map it, and save it as JPEG or PNG"
            )
        if decoded.format.name.startswith("gray16"):  # a camera may use only some of the bits
            grey = self.scale.in_8_bits(decoded.to_ndarray(), self._name)
            return np.repeat(grey[..., None], 3, axis=2)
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


def _rows(plane: Any, row_bytes: int) -> NDArray[np.uint8]:
    """With no copy, so they may be padded."""
    return np.ndarray((plane.height, row_bytes), np.uint8, plane, strides=(plane.line_size, 1))


def _as_yuv420(decoded: av.VideoFrame) -> Yuv420 | None:
    shares, name = _LUMA_SHARES.get(decoded.colorspace), decoded.format.name
    if name not in ("yuv420p", "yuvj420p", "nv12") or decoded.width % 2 or decoded.height % 2:
        return None
    if not shares or decoded.color_trc in (PQ, HLG):
        return None
    # NV12, as hardware decoders give it, has U and V in turn in one plane.
    planes = tuple(_rows(x, decoded.width if name == "nv12" else x.width) for x in decoded.planes)
    return Yuv420(planes, (*shares, name == "yuvj420p" or decoded.color_range == ColorRange.JPEG))
