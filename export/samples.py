"""The frames that an export is calibrated and checked on, at the network's size."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..cpp_ops.plans import Shape
from ..runtime.bundle import Interface
from ..runtime.camera import Camera, cameras_for
from ..runtime.console import log, progress
from ..runtime.errors import AdventrtError
from ..runtime.files import StrPath
from ..runtime.frames import Frame, Rgb
from ..runtime.media.addresses import aliases_of
from ..runtime.media.sources import ImageSequence, Source, sources_in
from ..runtime.monitor.ranking import evenly
from ..train.data import open_masks
from ..train.data.labelled import MaskSet
from ..train.data.streets import draw_street
from ..train.unlabelled import open_frames, sequence_of

SAMPLE_FRAMES = 32
_MOST_SOURCES = 8
_BLANK_SPREAD = 3  # levels of standard deviation

Cameras = StrPath | Camera | Sequence[StrPath | Camera] | None


@dataclass(frozen=True, eq=False)
class Sample:
    rgb: Rgb
    """The network's input: cropped as its camera says, then resized."""
    camera: Camera | None = None
    frame_shape: Shape = (0, 0)
    """Of the whole frame, which the camera's mask is drawn over."""

    def scene(self, shape: Shape) -> NDArray[np.bool_] | None:
        """True where a map of `shape` shows the scene. None if nothing is masked."""
        return self.camera.scene(self.frame_shape, shape) if self.camera else None

    def is_blank(self) -> bool:
        sparse = self.rgb[::4, ::4]
        scene = self.scene((self.rgb.shape[0], self.rgb.shape[1]))
        pixels = sparse.reshape(-1, 3) if scene is None else sparse[scene[::4, ::4]]
        return not len(pixels) or bool(pixels.std(0).max() < _BLANK_SPREAD)


@dataclass(frozen=True)
class Samples:
    calibration: list[Sample]
    check: list[Sample]
    """Other frames than `calibration`, unless there is only one."""
    extremes: list[Sample]
    """Black, white and noise, on which the output must stay finite."""
    real: bool
    labelled: MaskSet | None = None


@dataclass(frozen=True, kw_only=True)
class Footage:
    """The user's own frames, as they named them."""

    frames: StrPath | Sequence[StrPath] | None = None
    topic: str | Sequence[str] = ()
    camera: Cameras = None
    labelled: StrPath | None = None
    only: str = "*"

    def __post_init__(self) -> None:
        if (self.topic and not self.frames) or (self.camera and not self.given):
            raise AdventrtError("--topic and --camera describe footage; give it with --frames")
        if self.only != "*" and not self.labelled:
            log.warning("--only chooses among the frames of --labelled, so it does nothing here")

    @property
    def given(self) -> bool:
        return bool(self.frames or self.labelled)


def gather_samples(footage: Footage | StrPath | None, interface: Interface) -> Samples:
    """From the user's footage; else from their labelled frames; else from generated streets."""
    if not isinstance(footage, Footage):
        footage = Footage(frames=footage)
    frames, labelled = footage.frames, footage.labelled
    names = sources_in(frames, footage.topic) if frames else []
    everything = [*names, labelled] if labelled else names
    cameras = cameras_for(footage.camera, [aliases_of(name) for name in everything])
    data = open_masks(labelled, "val", footage.only, cameras[-1:]) if labelled else None
    found = []
    if names:
        for index in evenly(range(len(names)), _MOST_SOURCES):
            found += _spread_over(open_frames(names[index]), cameras[index], interface)
    elif data:
        found = _spread_over(sequence_of(data.images), cameras[-1], interface)
    else:
        size = interface.input_size
        found = [Sample(draw_street(size, seed, fog=seed > 1)[0]) for seed in range(4)]
    if not (chosen := evenly(found, SAMPLE_FRAMES)):
        raise AdventrtError(
            f"{frames or labelled} shows only blank frames; give --frames ordinary footage"
        )
    return Samples(chosen[::2], chosen[1::2] or chosen, _extremes(interface), footage.given, data)


def _extremes(interface: Interface) -> list[Sample]:
    shape = (*interface.input_size.shape, 3)
    noise = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    return [Sample(np.zeros(shape, np.uint8)), Sample(np.full(shape, 255, np.uint8)), Sample(noise)]


def _sample_of(frame: Frame, camera: Camera | None, interface: Interface) -> Sample:
    window = camera.window(frame.shape) if camera else None
    rgb = frame.resized(interface.input_size.shape, interface.resize_filter, window)
    return Sample(rgb, camera, frame.shape)


def _spread_over(source: Source, camera: Camera | None, interface: Interface) -> list[Sample]:
    """Frames that show something, evenly spaced, found in one pass with flat memory."""
    kept: list[Sample] = []
    stride, wait = 1, 0
    with closing(source):
        if isinstance(source, ImageSequence):  # no need to decode those that will be dropped
            source.files = source.files[:: max(len(source.files) // (4 * SAMPLE_FRAMES), 1)]
            source.expected_frames = len(source.files)
        with progress("Sampling frames", source.expected_frames) as advance:
            for frame in source.frames(keep_yuv=True):
                advance()
                wait -= 1
                if wait > 0:
                    continue
                sample = _sample_of(frame, camera, interface)
                if sample.is_blank():
                    continue
                kept.append(sample)
                if len(kept) > 2 * SAMPLE_FRAMES:
                    kept, stride = kept[::2], 2 * stride
                wait = stride
    return evenly(kept, SAMPLE_FRAMES)
