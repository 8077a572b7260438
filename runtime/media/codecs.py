"""Hardware video codecs. FFmpeg lists those it was built with, so each must first pass a trial."""

from contextlib import closing, suppress
from fractions import Fraction
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

ENCODERS = {
    "h264_nvenc": {"preset": "p2", "rc": "vbr", "cq": "27", "bf": "0"},
    "h264_qsv": {"global_quality": "25", "bf": "0"},
    "h264_videotoolbox": {"b": "8M"},
    "libx264": {"preset": "ultrafast", "crf": "25"},
}
"""With their options, in the order that they are tried."""
DECODERS = ("cuda", "vaapi", "videotoolbox")
_TRIAL_SIDE, _TRIAL_FRAMES = 256, 2


class Codecs(NamedTuple):
    decoder: str = "software"
    encoder: str = "libx264"

    def __str__(self) -> str:
        return f"decoder: {self.decoder} | encoder: {self.encoder}"

    def accelerator(self) -> Any:
        """For `av.open`. A stream that the hardware cannot take is decoded in software."""
        from av.codec.hwaccel import HWAccel

        return None if self.decoder == SOFTWARE.decoder else HWAccel(self.decoder)


SOFTWARE = Codecs()


def survives(codecs: Codecs) -> bool:
    """Whether a grey ramp comes back from the encoder and the decoder. Errors are theirs."""
    from .video_reader import VideoReader
    from .video_writer import VideoWriter, from_rgb

    ramp = np.broadcast_to(
        np.arange(_TRIAL_SIDE, dtype=np.uint8)[:, None], (_TRIAL_SIDE,) * 2 + (3,)
    )
    with TemporaryDirectory() as folder:
        path = Path(folder, "trial.mp4")
        with closing(
            VideoWriter(path, _TRIAL_SIDE, _TRIAL_SIDE, Fraction(25), codecs.encoder)
        ) as writer:
            for index in range(_TRIAL_FRAMES):
                writer.write(from_rgb(ramp.copy()), index / 25)
        with closing(VideoReader(path, codecs)) as reader:
            errors = [np.abs(frame.image - ramp.astype(int)).mean() for frame in reader.frames()]
    return len(errors) == _TRIAL_FRAMES and max(errors) < 4


def _passes(codecs: Codecs) -> bool:
    with suppress(Exception):  # a missing driver shows as any of many errors
        return survives(codecs)
    return False


@cache
def best_codecs() -> Codecs:
    import av
    from av.codec.hwaccel import hwdevices_available

    decoders = (Codecs(decoder=name) for name in DECODERS if name in hwdevices_available())
    hardware = (name for name in ENCODERS if name != SOFTWARE.encoder)
    encoders = (Codecs(encoder=name) for name in hardware if name in av.codecs_available)
    decoding, encoding = (next(filter(_passes, tried), SOFTWARE) for tried in (decoders, encoders))
    return Codecs(decoding.decoder, encoding.encoder)
