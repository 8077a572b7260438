"""Hardware video codecs. FFmpeg lists those it was built with, so each must first pass a trial."""

from contextlib import closing, suppress
from fractions import Fraction
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from ...cpp_ops.device import JETSON_RELEASE

DECODERS = ("cuda", "vaapi", "videotoolbox")
"""FFmpeg's, in the order that they are tried."""
_TRIAL_SIDE, _TRIAL_FRAMES = 256, 2


class Codecs(NamedTuple):
    decoder: str = "software"
    encoder: str = "libx264"

    def __str__(self) -> str:
        return f"decoder: {self.decoder} | encoder: {self.encoder}"


SOFTWARE = Codecs()


def survives(codecs: Codecs) -> bool:
    """Whether a ramp of colours comes back from the encoder and the decoder. Errors are theirs."""
    from .video_reader import VideoReader
    from .video_writer import VideoWriter, from_rgb

    down, across = np.indices((_TRIAL_SIDE, _TRIAL_SIDE), np.uint8)
    ramp, rate = np.dstack([down, 255 - down, across]), Fraction(25)
    with TemporaryDirectory() as folder:
        path = Path(folder, "trial.mp4")
        with closing(VideoWriter(path, _TRIAL_SIDE, _TRIAL_SIDE, rate, codecs.encoder)) as writer:
            for index in range(_TRIAL_FRAMES):
                writer.write(from_rgb(ramp), float(index / rate))
        with closing(VideoReader(path, codecs.decoder)) as reader:
            errors = [np.abs(frame.image - ramp.astype(int)).mean() for frame in reader.frames()]
    return reader.decoder == codecs.decoder and len(errors) == _TRIAL_FRAMES and max(errors) < 4


def _passes(codecs: Codecs) -> bool:
    with suppress(Exception):  # a missing driver shows as any of many errors
        return survives(codecs)
    return False


@cache
def best_codecs() -> Codecs:
    import av
    from av.codec.hwaccel import hwdevices_available

    from .decoding import JETSON
    from .video_writer import ENCODERS

    decoders = [name for name in DECODERS if name in hwdevices_available()]
    if JETSON_RELEASE.exists():  # elsewhere, starting GStreamer would only cost time
        decoders.insert(0, JETSON)
    encoders = [x for x in ENCODERS if x != SOFTWARE.encoder and x in av.codecs_available]
    return Codecs(
        next((name for name in decoders if _passes(Codecs(decoder=name))), SOFTWARE.decoder),
        next((name for name in encoders if _passes(Codecs(encoder=name))), SOFTWARE.encoder),
    )
