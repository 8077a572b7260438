"""The mode that a V4L2 camera is set to.

Left to itself, FFmpeg keeps only the size. It sets the first pixel format of its own list that the
camera has, so MJPEG at 30 FPS becomes YUYV at 5, and a UVC camera then resets its frame rate too.
"""

import fcntl
import os
import struct
from contextlib import suppress

from ..errors import AdventrtError

_VIDEO_CAPTURE = 1
_GET_FORMAT, _FORMAT = 0xC0D05604, struct.Struct("=I4xII4s188x")  # VIDIOC_G_FMT, in 64 bits
_GET_RATE, _RATE = 0xC0CC5615, struct.Struct("=I8xII184x")  # VIDIOC_G_PARM
_INPUT_FORMATS = {  # FFmpeg's names, by the kernel's four characters
    **{b"MJPG": "mjpeg", b"JPEG": "mjpeg", b"H264": "h264", b"HEVC": "hevc"},
    **{b"YUYV": "yuyv422", b"UYVY": "uyvy422", b"422P": "yuv422p", b"NV12": "nv12"},
    **{b"YU12": "yuv420p", b"YV12": "yuv420p", b"GREY": "gray", b"Y16 ": "gray16le"},
    **{b"RGB3": "rgb24", b"BGR3": "bgr24", b"BGR4": "bgr0", b"XR24": "bgr0", b"RGB4": "0rgb"},
    **{b"RGBP": "rgb565le", b"RGBO": "rgb555le", b"BA81": "bayer_bggr8", b"GBRG": "bayer_gbrg8"},
    **{b"GRBG": "bayer_grbg8", b"RGGB": "bayer_rggb8"},
}


def mode_options(device: str) -> dict[str, str]:
    """FFmpeg's options for the mode that it is in. `OSError` if it is no camera."""
    handle, options = os.open(device, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY), {}
    try:
        answer = fcntl.ioctl(handle, _GET_FORMAT, _FORMAT.pack(_VIDEO_CAPTURE, 0, 0, b""))
        _, width, height, code = _FORMAT.unpack(answer)
        with suppress(OSError):  # a driver need not tell its rate
            answer = fcntl.ioctl(handle, _GET_RATE, _RATE.pack(_VIDEO_CAPTURE, 0, 0))
            _, seconds, frames = _RATE.unpack(answer)
            if seconds and frames:
                options["framerate"] = f"{frames}/{seconds}"
    finally:
        os.close(handle)
    if code not in _INPUT_FORMATS:
        raise AdventrtError(
            f"{device} is set to the format {code.decode('latin-1')!r}, which is not read; choose "
            "another with v4l2-ctl, or for a Jetson's CSI camera give a gst: pipeline"
        )
    return options | {"input_format": _INPUT_FORMATS[code], "video_size": f"{width}x{height}"}
