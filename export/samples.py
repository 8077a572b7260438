"""The frames that an export is calibrated and checked on, at the network's size."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..cpp_ops import resize
from ..runtime.bundle import Interface
from ..runtime.console import progress
from ..runtime.errors import AdventrtError
from ..runtime.files import StrPath
from ..runtime.frames import Rgb
from ..runtime.media.sources import ImageSequence, Source, open_source, videos_in
from ..runtime.monitor.ranking import evenly
from ..train.data.labelled import MaskSet
from ..train.data.streets import draw_street

SAMPLE_FRAMES = 32
_MOST_VIDEOS = 8
_BLANK_SPREAD = 3  # levels of standard deviation


@dataclass(frozen=True)
class Samples:
    calibration: list[Rgb]
    check: list[Rgb]
    """Other frames than `calibration`, unless there is only one."""
    extremes: list[Rgb]
    """Black, white and noise, on which the output must stay finite."""
    real: bool


def _spread_over(source: Source, interface: Interface) -> list[Rgb]:
    """Frames that show something, evenly spaced, found in one pass with flat memory."""
    kept: list[Rgb] = []
    stride, wait = 1, 0
    with closing(source):
        if isinstance(source, ImageSequence):  # no need to decode those that will be dropped
            source.files = source.files[:: max(len(source.files) // (4 * SAMPLE_FRAMES), 1)]
            source.expected_frames = len(source.files)
        with progress("Sampling frames", source.expected_frames) as advance:
            for frame in source.frames(keep_yuv=True):
                advance()
                wait -= 1
                if wait > 0 or (rgb := frame.rgb())[::8, ::8].std((0, 1)).max() < _BLANK_SPREAD:
                    continue
                kept.append(resize(rgb, interface.input_size.shape, interface.resize_filter))
                if len(kept) > 2 * SAMPLE_FRAMES:
                    kept, stride = kept[::2], 2 * stride
                wait = stride
    return evenly(kept, SAMPLE_FRAMES)


def gather_samples(
    name: StrPath | None, interface: Interface, labelled: MaskSet | None = None
) -> Samples:
    """From the user's footage; else from their labelled frames; else from generated streets."""
    size = interface.input_size
    shape = (*size.shape, 3)
    noise = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    extremes = [np.zeros(shape, np.uint8), np.full(shape, 255, np.uint8), noise]
    if name is not None:
        names = evenly(videos_in(name) or [name], _MOST_VIDEOS)
        found = [x for one in names for x in _spread_over(open_source(one), interface)]
    elif labelled:
        images = ImageSequence(Path(labelled.pairs[0][0].anchor), [x for x, _ in labelled.pairs])
        found = _spread_over(images, interface)
    else:
        found = [draw_street(size, seed, fog=seed > 1)[0] for seed in range(4)]
    if not (frames := evenly(found, SAMPLE_FRAMES)):
        raise AdventrtError(
            f"{name or '--labelled'} shows only blank frames; give --frames ordinary footage"
        )
    return Samples(
        frames[::2], frames[1::2] or frames, extremes, name is not None or bool(labelled)
    )
