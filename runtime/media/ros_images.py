"""sensor_msgs' Image and CompressedImage as RGB, read as cv_bridge and image_transport do."""

from typing import Any, NamedTuple

import cv2
import numpy as np

from ..errors import AdventrtError
from ..frames import Rgb, check_frame_size
from .depths import Scale
from .images import decode_rgb

RAW, COMPRESSED = "sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage"


class _Encoding(NamedTuple):
    sample: str
    """NumPy's code for it, without the byte order."""
    channels: int
    to_rgb: int | None
    """OpenCV's conversion."""
    rows: float = 1
    """Stored for each of the picture's."""


_BY_DEPTH = {  # each with 8 or 16 after it
    "rgb": (3, None),
    "bgr": (3, cv2.COLOR_BGR2RGB),
    "rgba": (4, cv2.COLOR_RGBA2RGB),
    "bgra": (4, cv2.COLOR_BGRA2RGB),
    "mono": (1, cv2.COLOR_GRAY2RGB),
    # ROS names a mosaic from its first row, and OpenCV from the second pixel of its second.
    "bayer_rggb": (1, cv2.COLOR_BayerBG2RGB),
    "bayer_bggr": (1, cv2.COLOR_BayerRG2RGB),
    "bayer_gbrg": (1, cv2.COLOR_BayerGR2RGB),
    "bayer_grbg": (1, cv2.COLOR_BayerGB2RGB),
}
_ENCODINGS = {
    **{f"{name}8": _Encoding("u1", *row) for name, row in _BY_DEPTH.items()},
    **{f"{name}16": _Encoding("u2", *row) for name, row in _BY_DEPTH.items()},
    "uyvy": _Encoding("u1", 2, cv2.COLOR_YUV2RGB_UYVY),
    "yuv422": _Encoding("u1", 2, cv2.COLOR_YUV2RGB_UYVY),
    "yuyv": _Encoding("u1", 2, cv2.COLOR_YUV2RGB_YUY2),
    "yuv422_yuy2": _Encoding("u1", 2, cv2.COLOR_YUV2RGB_YUY2),
    "nv12": _Encoding("u1", 1, cv2.COLOR_YUV2RGB_NV12, 1.5),
    "nv21": _Encoding("u1", 1, cv2.COLOR_YUV2RGB_NV21, 1.5),
    # What cv_bridge calls an OpenCV picture that it was given no encoding for.
    "8uc1": _Encoding("u1", *_BY_DEPTH["mono"]),
    "8uc3": _Encoding("u1", *_BY_DEPTH["bgr"]),
    "8uc4": _Encoding("u1", *_BY_DEPTH["bgra"]),
    "16uc1": _Encoding("u2", *_BY_DEPTH["mono"]),
    "16uc3": _Encoding("u2", *_BY_DEPTH["bgr"]),
}
_DEPTH = ("16uc1", "32fc1")  # by REP 118
_NOT_STILLS = ("h264", "h265", "hevc", "av1", "vp9", "compresseddepth")


def encoding_of(message: Any) -> str:
    return str(message.format if message.__msgtype__ == COMPRESSED else message.encoding).strip()


def is_readable(message: Any) -> bool:
    encoding = encoding_of(message).lower()
    if message.__msgtype__ == COMPRESSED:
        return not any(name in encoding for name in _NOT_STILLS)
    return encoding in _ENCODINGS


def is_depth(message: Any) -> bool:
    return encoding_of(message).lower().startswith(_DEPTH)


def message_rgb(message: Any, origin: object, scale: Scale) -> Rgb:
    """`origin` is for messages."""
    if not is_readable(message):
        raise AdventrtError(
            f"{origin} is in the encoding {encoding_of(message)!r}, which is not read; "
            "record JPEG, PNG, or raw colour, grey, Bayer or YUV"
        )
    read = _compressed if message.__msgtype__ == COMPRESSED else _raw
    try:
        return read(message, origin, scale)
    except (ValueError, cv2.error) as error:
        raise AdventrtError(
            f"{origin} has data that does not fit its size and encoding; check its publisher"
        ) from error


def _raw(message: Any, origin: object, scale: Scale) -> Rgb:
    check_frame_size(message.width, message.height, origin)
    encoding = _ENCODINGS[encoding_of(message).lower()]
    sample = np.dtype((">" if message.is_bigendian else "<") + encoding.sample)
    rows = int(message.height * encoding.rows)
    row_bytes = message.width * encoding.channels * sample.itemsize
    # Some publishers leave `step` at 0 or give it in pixels, which no padding could explain.
    step = max(message.step, row_bytes)
    stored = message.data[: rows * step].reshape(rows, step)[:, :row_bytes]
    levels = np.ascontiguousarray(stored).view(sample)
    levels = scale.in_8_bits(levels.reshape(rows, message.width, encoding.channels), origin)
    if not levels.size:
        raise ValueError("it is empty")
    if encoding.to_rgb is None:
        return levels
    return np.asarray(cv2.cvtColor(levels, encoding.to_rgb), np.uint8)


def _compressed(message: Any, origin: object, scale: Scale) -> Rgb:
    """Its format is `jpeg`, or as in `rgb8; jpeg compressed bgr8`: what it was, and was made."""
    was, _, made = encoding_of(message).lower().partition(";")
    rgb = decode_rgb(message.data.tobytes(), origin, scale)
    if "compressed rgb" in made:  # OpenCV's encoder was given RGB, and took it for BGR
        return np.ascontiguousarray(rgb[..., ::-1])
    mosaic = _ENCODINGS.get(was) if was.startswith("bayer") else None
    if mosaic and mosaic.to_rgb and "compressed bgr" not in made:
        return np.asarray(cv2.cvtColor(np.ascontiguousarray(rgb[..., 0]), mosaic.to_rgb), np.uint8)
    return rgb
