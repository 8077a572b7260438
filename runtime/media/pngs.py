"""Maps and pictures as PNG files."""

import io
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ..classes import Colour

_RUN_LENGTH_ONLY = 3  # zlib's quickest strategy that still suits label maps
_LESS_THE_ROW_ABOVE = 2  # PNG's filter
_GREY, _RGB = 0, 2  # its colour types


def labels_png(labels: NDArray[np.uint8], colours: Sequence[Colour]) -> bytes:
    image, buffer = Image.fromarray(labels), io.BytesIO()
    image.putpalette(bytes(np.array(colours, np.uint8)).ljust(768, b"\xff"))
    image.save(buffer, "PNG", compress_level=1, compress_type=_RUN_LENGTH_ONLY)
    return buffer.getvalue()


def quick_png(levels: NDArray[Any]) -> bytes:
    """HxW grey in 8 or 16 bits, or HxWx3 RGB. Pillow and OpenCV take longer than the network."""
    from isal import isal_zlib

    def chunk(kind: bytes, content: bytes) -> tuple[bytes, ...]:
        check = isal_zlib.crc32(content, isal_zlib.crc32(kind))
        return len(content).to_bytes(4, "big"), kind, content, check.to_bytes(4, "big")

    rows = np.ascontiguousarray(levels, levels.dtype.newbyteorder(">")).view(np.uint8)
    rows = rows.reshape(len(rows), -1)
    lines = np.empty((len(rows), 1 + rows.shape[1]), np.uint8)
    lines[:, 0], lines[0, 1:] = _LESS_THE_ROW_ABOVE, rows[0]
    np.subtract(rows[1:], rows[:-1], out=lines[1:, 1:])
    colours = _RGB if levels.ndim == 3 else _GREY
    header = struct.pack(">IIBB3x", *levels.shape[1::-1], 8 * levels.itemsize, colours)
    chunks = chunk(b"IHDR", header), chunk(b"IDAT", isal_zlib.compress(lines.data, 1))
    return b"".join((b"\x89PNG\r\n\x1a\n", *chunks[0], *chunks[1], *chunk(b"IEND", b"")))
