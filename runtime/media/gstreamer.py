"""The system's GStreamer, run as a process whose frames come through a pipe.

As a process, it needs no binding, a plug-in that crashes takes nothing with it, and what NVIDIA's
plug-ins print cannot reach our standard output. The pipes carry GStreamer's own data protocol
(GDP), which frames each buffer with its time and sends the caps whenever they change.
"""

import fcntl
import os
import re
import select
import signal
import struct
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...cpp_ops.plans import ColourMatrix
from ..errors import AdventrtError
from ..frames import Rgb, Yuv420, check_frame_size
from .colour import BT601, BT709, BT2020

START_SECONDS = 30  # its first run on a machine indexes every plug-in
LAUNCHER = "gst-launch-1.0"
INSTALL = "apt install gstreamer1.0-tools gstreamer1.0-plugins-{base,good,bad}"
_HEADER = struct.Struct(">BBxxHIQQQQHQ10x")  # GDP 1.0's, with no checksums
_BUFFER, _CAPS = 1, 2
_STREAM_START, _SEGMENT = 64 + 10254, 64 + 17934  # 64 more than GStreamer's numbers for them
_UNSET = 2**64 - 1
_DELTA_UNIT = 1 << 13  # a buffer's flag
_ONE_STREAM = b"GstEventStreamStart, stream-id=(string)video, flags=(GstStreamFlags)0;\0"
_WHOLE_TIME = (
    b"segment, flags=(GstSegmentFlags)0, rate=(double)1, applied-rate=(double)1, "
    b"format=(GstFormat)time, base=(guint64)0, offset=(guint64)0, start=(guint64)0, "
    b"stop=(guint64)%d, time=(guint64)0, position=(guint64)0, duration=(guint64)%d;"
) % (_UNSET, _UNSET)
_ERROR = re.compile(r"^(?:ERROR|WARNING(?=: erroneous)): (?:from element \S*:(\w+: ))?(.*)", re.M)
_PIPE_BYTES, _SAID_BYTES = 1 << 20, 1 << 14
_STALL_SECONDS, _STOP_SECONDS = 5, 2
_MATRICES = {"bt601": BT601, "bt709": BT709, "bt2020": BT2020, "bt2020-10": BT2020}
_MATRICES |= {"smpte240m": (0.212, 0.087)}
_NUMBERED = {"2": (0.30, 0.11), "3": BT709, "4": BT601, "5": _MATRICES["smpte240m"], "6": BT2020}
_FULL_RANGE, _HDR_CURVES = "1", ("14", "15")
_LARGEST_SD_HEIGHT = 576


class PipelineError(Exception):
    """The pipeline failed or stalled. The text is GStreamer's, and may quote a password."""


@dataclass(frozen=True)
class Caps:
    format: str
    width: int
    height: int
    rate: Fraction
    """0 if it is not known."""
    pixel_aspect: Fraction
    colorimetry: str

    @classmethod
    def parse(cls, text: str) -> "Caps":
        fields = dict(re.findall(r'([\w-]+)=\(\w+\)"?([^,;"\0]*)', text))
        return cls(
            fields["format"],
            int(fields["width"]),
            int(fields["height"]),
            Fraction(fields.get("framerate", 0)),
            Fraction(fields.get("pixel-aspect-ratio", 1)) or Fraction(1),
            fields.get("colorimetry", ""),
        )

    @property
    def matrix(self) -> ColourMatrix:
        """Colorimetry is a name, or `range:matrix:curve:primaries`. Else the height decides."""
        usual = BT709 if self.height > _LARGEST_SD_HEIGHT else BT601
        is_numbered = self.colorimetry.count(":") == 3
        levels, number, curve, _ = self.colorimetry.split(":") if is_numbered else ("",) * 4
        if curve in _HDR_CURVES or self.colorimetry.startswith("bt2100"):
            raise AdventrtError("the pipeline gives HDR pictures; have it give ordinary ones")
        shares = _NUMBERED.get(number) or _MATRICES.get(self.colorimetry, usual)
        return (*shares, levels == _FULL_RANGE)


class Buffer(NamedTuple):
    data: NDArray[np.uint8]
    caps: Caps
    nanoseconds: int | None

    def picture(self, matrix: ColourMatrix | None = None) -> Rgb | Yuv420:
        """With no copy, unless its size is odd. `matrix` overrides that of the caps."""
        width, height = self.caps.width, self.caps.height
        if self.caps.format == "RGB":
            (rows,) = self._planes((height, 3 * width))
            return np.ascontiguousarray(rows).reshape(height, width, 3)
        rows_of_chroma, columns = -(-height // 2), -(-width // 2)
        chroma = [2 * columns] if self.caps.format == "NV12" else [columns] * 2
        shapes = [(2 * rows_of_chroma, 2 * columns), *((rows_of_chroma, x) for x in chroma)]
        yuv = Yuv420(self._planes(*shapes), matrix or self.caps.matrix)
        if width % 2 or height % 2:
            return np.ascontiguousarray(yuv.rgb()[:height, :width])
        return yuv

    def _planes(self, *shapes: tuple[int, int]) -> tuple[NDArray[np.uint8], ...]:
        """In GStreamer's default layout: one after another, with rows padded to four bytes."""
        sizes = [rows * (row_bytes + -row_bytes % 4) for rows, row_bytes in shapes]
        if sum(sizes) != len(self.data):
            raise AdventrtError(
                "the pipeline's frames are padded in a way that their caps do not tell; "
                "end it with a converter, such as `videoconvert ! video/x-raw,format=RGB`"
            )
        parts = np.split(self.data, np.cumsum(sizes[:-1]))
        return tuple(
            part.reshape(rows, -1)[:, :row_bytes]
            for part, (rows, row_bytes) in zip(parts, shapes, strict=True)
        )


class Pipeline:
    """`words` must end in raw NV12, I420 or RGB. One thread at a time may use it.

    With `input_caps`, it is fed by `send`. With `paced`, no frame comes before its time.
    """

    def __init__(self, words: Sequence[str], *, input_caps: str = "", paced: bool = False) -> None:
        self._frames, theirs = os.pipe()
        with suppress(AttributeError, OSError):  # Linux alone has it, and limits it
            fcntl.fcntl(self._frames, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        source = ["fdsrc", "blocksize=65536", "!", "gdpdepay", "!"] if input_caps else []
        sink = ["!", "gdppay", "!", "fdsink", f"fd={theirs}", f"sync={str(paced).lower()}"]
        try:
            self._process = subprocess.Popen(
                [LAUNCHER, "--quiet", "--no-fault", "--", *source, *words, *sink],
                stdin=subprocess.PIPE if input_caps else subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                bufsize=0,
                pass_fds=[theirs],
                env=os.environ | {"LC_ALL": "C"},
                start_new_session=True,  # Ctrl-C is ours to act on
                restore_signals=False,  # so that a closed pipe lets it release the camera
            )
        except FileNotFoundError:
            os.close(self._frames)
            raise AdventrtError(f"GStreamer's {LAUNCHER} is not installed; {INSTALL}") from None
        finally:
            os.close(theirs)
        self._unsent, self._said, self._is_all_sent = bytearray(), b"", False
        self._caps: Caps | None = None
        if self._process.stdin:
            os.set_blocking(self._process.stdin.fileno(), False)
            self._queue(_STREAM_START, _ONE_STREAM)
            self._queue(_CAPS, f"{input_caps}\0".encode())
            self._queue(_SEGMENT, b'GstEventSegment, segment=(GstSegment)"%b";\0' % _WHOLE_TIME)

    def _queue(self, kind: int, content: bytes, stamp: int = _UNSET, flags: int = 0) -> None:
        fields = (kind, len(content), stamp, _UNSET, _UNSET, _UNSET, flags, _UNSET)
        self._unsent += _HEADER.pack(1, 0, *fields) + content

    def send(self, content: bytes, nanoseconds: int, *, is_key: bool) -> None:
        """It goes as `read` is called."""
        self._queue(_BUFFER, content, nanoseconds, 0 if is_key else _DELTA_UNIT)

    def end_input(self) -> None:
        self._is_all_sent = True

    def read(self, wait_seconds: float) -> Buffer | None:
        """None if no frame came in time. At the pipeline's end, `EOFError` or `PipelineError`."""
        while self._wait(wait_seconds):
            _, _, kind, size, stamp, *_ = _HEADER.unpack(self._take(_HEADER.size).data)
            content = self._take(size)
            if kind == _CAPS:
                self._caps = Caps.parse(content.tobytes().decode(errors="replace"))
                check_frame_size(self._caps.width, self._caps.height, "the pipeline's picture")
            elif kind == _BUFFER and self._caps:
                return Buffer(content, self._caps, None if stamp == _UNSET else stamp)
        return None

    def _take(self, size: int) -> NDArray[np.uint8]:
        content, filled = np.empty(size, np.uint8), 0
        while filled < size:
            if not self._wait(_STALL_SECONDS):
                raise PipelineError("it stalled within a frame")
            if not (count := os.readv(self._frames, [content[filled:].data])):
                raise self._ending()
            filled += count
        return content

    def _wait(self, seconds: float) -> bool:
        """Until there is output, feeding the input and hearing the messages meanwhile."""
        deadline = time.monotonic() + seconds
        stdin, stderr = self._process.stdin, self._process.stderr
        while True:
            poll = select.poll()
            poll.register(self._frames, select.POLLIN)
            if stderr and not stderr.closed:
                poll.register(stderr, select.POLLIN)
            if stdin and self._unsent:
                poll.register(stdin, select.POLLOUT)
            elif stdin and self._is_all_sent:
                stdin.close()
            ready = dict(poll.poll(1000 * max(deadline - time.monotonic(), 0)))
            if stdin and self._unsent and stdin.fileno() in ready:
                self._feed(stdin.fileno())
            if stderr and not stderr.closed and stderr.fileno() in ready:
                self._said = (self._said + (heard := stderr.read(_SAID_BYTES)))[-_SAID_BYTES:]
                if not heard:
                    stderr.close()
            if self._frames in ready or time.monotonic() >= deadline:
                return self._frames in ready

    def _feed(self, pipe: int) -> None:
        try:
            del self._unsent[: os.write(pipe, self._unsent)]
        except BlockingIOError:
            pass
        except BrokenPipeError:  # its output ends too, and `read` then says why
            self._unsent.clear()

    def _ending(self) -> Exception:
        code, stderr = self._ended(), self._process.stderr
        if code == 0:
            return EOFError()
        if stderr and not stderr.closed:
            os.set_blocking(stderr.fileno(), False)  # a daemon that it started may hold the pipe
            self._said += stderr.read(_PIPE_BYTES) or b""
        return PipelineError(_cause(self._said.decode(errors="replace")) or f"exit code {code}")

    def _ended(self) -> int:
        with suppress(subprocess.TimeoutExpired):
            return self._process.wait(_STOP_SECONDS)
        self._process.kill()
        return self._process.wait()

    def close(self) -> None:
        self._process.send_signal(signal.SIGINT)
        os.close(self._frames)
        for pipe in filter(None, (self._process.stdin, self._process.stderr)):
            pipe.close()
        self._ended()


def _cause(said: str) -> str:
    """The first error, with its element's name and the one detail that often explains it."""
    if not (found := _ERROR.search(said)):
        return ""
    detail = re.search(r"reason (not-\w+)", said)
    return (found[1] or "") + found[2].rstrip(". ") + (f": {detail[1]}" if detail else "")


def check_gstreamer() -> str:
    """Its version, after a test frame has come through. Raises if it is missing or broken."""
    pipeline = Pipeline(["videotestsrc", "num-buffers=1", "!", "video/x-raw,format=NV12"])
    try:
        if not pipeline.read(START_SECONDS):
            raise PipelineError("no frame came")
    except (PipelineError, EOFError) as error:
        raise AdventrtError(f"GStreamer does not work ({error}); {INSTALL}") from None
    finally:
        pipeline.close()
    said = subprocess.run([LAUNCHER, "--version"], capture_output=True, text=True).stdout
    return f"GStreamer {said.split()[2]}"
