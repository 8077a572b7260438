"""Maps as PNG files."""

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


def labels_png(labels: NDArray[np.uint8], colours: Sequence[Colour]) -> bytes:
    image, buffer = Image.fromarray(labels), io.BytesIO()
    image.putpalette(bytes(np.array(colours, np.uint8)).ljust(768, b"\xff"))
    image.save(buffer, "PNG", compress_level=1, compress_type=_RUN_LENGTH_ONLY)
    return buffer.getvalue()


def grey_png(levels: NDArray[Any]) -> bytes:
    """HxW in 8 or 16 bits. On entropy, Pillow's and OpenCV's zlib take longer than the network."""
    from isal import isal_zlib

    def chunk(kind: bytes, content: bytes) -> tuple[bytes, ...]:
        check = isal_zlib.crc32(content, isal_zlib.crc32(kind))
        return len(content).to_bytes(4, "big"), kind, content, check.to_bytes(4, "big")

    rows = np.ascontiguousarray(levels, levels.dtype.newbyteorder(">")).view(np.uint8)
    lines = np.empty((len(rows), 1 + rows.shape[1]), np.uint8)
    lines[:, 0], lines[0, 1:] = _LESS_THE_ROW_ABOVE, rows[0]
    np.subtract(rows[1:], rows[:-1], out=lines[1:, 1:])
    header = struct.pack(">IIB4x", *levels.shape[::-1], 8 * levels.itemsize)
    chunks = chunk(b"IHDR", header), chunk(b"IDAT", isal_zlib.compress(lines.data, 1))
    return b"".join((b"\x89PNG\r\n\x1a\n", *chunks[0], *chunks[1], *chunk(b"IEND", b"")))
