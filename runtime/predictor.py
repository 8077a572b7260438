"""`Predictor`: a bundle on the best device and back end that work, or on those asked for."""

import itertools
import re
import threading
import weakref
from collections.abc import Callable, Generator, Iterable
from contextlib import ExitStack, closing
from time import monotonic
from typing import Any, TypeVar

import numpy as np

from ..cpp_ops.cpu import check_rgb
from .bundle import DETECT, SEGMENT, Bundle
from .camera import Camera
from .compute.boxes import MIN_SCORE
from .compute.finishing import Finishing
from .compute.history import History, InTime
from .compute.hot_path import HotPath
from .compute.overlay import OverlayLayout
from .compute.placing import Placement, Wish, place
from .compute.stages import Request
from .errors import AdventrtError
from .files import StrPath
from .frames import Frame, Logits, Result, check_frame_size
from .media.sources import Source, open_any
from .workers import Workers

Output = TypeVar("Output")


def parse_device(name: str) -> tuple[str, int]:
    """The kind of device (auto, cpu or cuda), and the GPU's number."""
    match = re.fullmatch(r"(auto|cpu|cuda)|(cuda):([0-9]{1,3})", name.strip().lower())
    if not match:
        raise AdventrtError(f"unknown --device {name!r}; choose auto, cpu, cuda or cuda:N")
    return match[1] or match[2], int(match[3] or 0)


def _checked(rgb: Any) -> Any:
    array = getattr(rgb, "__cuda_array_interface__", None)
    check_rgb(np.broadcast_to(np.zeros((), array["typestr"]), array["shape"]) if array else rgb)
    check_frame_size(rgb.shape[1], rgb.shape[0], "the frame")
    return rgb


def open_models(model: StrPath, detector: StrPath | None, *, unknown: bool) -> dict[str, Bundle]:
    """By task, with `model` first."""
    bundles = [Bundle.open(name) for name in (model, detector) if name is not None]
    if detector is not None and bundles[1].interface.task != DETECT:
        raise AdventrtError(f"--detector {detector} is a segmenter; give it as --model")
    if detector is not None and bundles[0].interface.task == DETECT:
        raise AdventrtError(
            f"--model {model} is a detector too; give a segmenter, or no --detector"
        )
    if unknown and not bundles[0].calibration:
        raise AdventrtError(
            f"--unknown needs a calibrated segmenter; export {model} with --labelled"
        )
    return {bundle.interface.task: bundle for bundle in bundles}


def _in_time(bundle: Bundle, *, smooth: bool, every: int, unknown: bool) -> InTime | None:
    if not isinstance(every, int) or every < 1:
        raise AdventrtError(f"--every is {every!r}; it must be a whole number from 1")
    if not smooth and every == 1:
        return None
    if bundle.interface.task != SEGMENT:
        raise AdventrtError(
            f"--smooth and --every carry a segmenter's logits, and {bundle.path} is a detector; "
            "leave them out, or give it as --detector"
        )
    if unknown and every > 1:
        raise AdventrtError(
            "--unknown's error rate does not hold on carried logits; leave out --every or --unknown"
        )
    return InTime(smooth, every, bundle.logits_size.shape)


def _unknown_threshold(placement: Placement) -> float:
    """Each precision has errors of its own, so a threshold keeps its promise only in one."""
    bundle = placement.bundles[SEGMENT]
    assert bundle.calibration
    fitted, running = bundle.calibration["precision"], placement.precision_of(bundle)
    if fitted != running:
        raise AdventrtError(
            f"--unknown's threshold was fitted in {fitted}, and {bundle.path} runs in {running}; "
            "export it on this machine with --labelled, to fit it again"
        )
    return float(bundle.calibration["threshold"])


class Predictor:
    """Labels, entropy and boxes for frames of any size. Several threads may call it at once.

        with Predictor("bundles/mine") as predictor:
            result = predictor.predict(rgb)
            result.labels, result.entropy

    model: a segmenter's bundle, `starter`, or a detector's bundle to run alone.
    detector: a detector's bundle, to run beside the segmenter.
    min_score: the lowest score of a box.
    unknown: give the label 255 to pixels whose entropy is above the bundle's calibrated threshold.
    camera: a TOML file with the camera's `mask` and `crop`.
    smooth: blend earlier frames' logits into each frame's, so that labels hold still.
    every: run the segmenter on one frame in this many, and carry its logits between.
    device: auto, cpu, cuda or cuda:N.
    backend: auto, tensorrt, onnxruntime, openvino or torch.
    threads: CPU threads; every core by default.

    For `smooth` and `every`, each `stream` has its own history, and calls of `predict` share one.
    """

    def __init__(
        self,
        model: StrPath = "starter",
        *,
        detector: StrPath | None = None,
        min_score: float = MIN_SCORE,
        unknown: bool = False,
        camera: StrPath | Camera | None = None,
        smooth: bool = False,
        every: int = 1,
        device: str = "auto",
        backend: str = "auto",
        threads: int | None = None,
    ) -> None:
        wish = Wish(*parse_device(device), backend, threads)
        if not 0 < min_score < 1:
            raise AdventrtError(f"--min-score is {min_score}; it must be between 0 and 1")
        self.bundles = open_models(model, detector, unknown=unknown)
        self.bundle, self.detector = next(iter(self.bundles.values())), self.bundles.get(DETECT)
        self.interface, self.classes = self.bundle.interface, list(self.bundle.interface.classes)
        self.camera = None if camera is None else Camera.open(camera)
        in_time = _in_time(self.bundle, smooth=smooth, every=every, unknown=unknown)

        with ExitStack() as owner:
            placement = place(self.bundles, wish, owner)
            stages, self.backend = placement.stages, placement.backend
            self.device = stages.device
            self._precisions = [placement.precision_of(x) for x in placement.bundles.values()]
            self.precision = self._precisions[0]
            threshold = _unknown_threshold(placement) if unknown else None
            workers = owner.enter_context(closing(Workers(stages.frames_in_flight(every))))
            finishing = Finishing(self.bundles, min_score, threshold)
            self._path: HotPath | None = HotPath(stages, finishing, in_time, workers)
            self._history = owner.enter_context(History(in_time, stages)) if in_time else None
            self._finalizer = weakref.finalize(self, owner.pop_all().close)
        self._indices, self._one_call = itertools.count(), threading.Lock()
        self._first_call: float | None = None

    def __str__(self) -> str:
        names = " + ".join(map(str, self.bundles.values()))
        precisions = " + ".join(self._precisions)
        return f"{names} | device: {self.device} | back end: {self.backend}, {precisions}"

    def _open_path(self) -> HotPath:
        if (path := self._path) is None:
            raise AdventrtError("this predictor is closed")
        return path

    def _request(self, layout: OverlayLayout | None, maps: bool, camera: Camera | None) -> Request:
        path = self._open_path()
        maps = maps or path.finishing.unknown_above is not None
        return Request(layout, maps, camera or self.camera, path.in_time is not None)

    def predict(self, rgb: Any, time: float | None = None) -> Result:
        """`rgb` is HxWx3 uint8: a NumPy array, or on a GPU a torch, CuPy or PyCUDA array too.

        `time` is the frame's, in seconds. By default it is the time since the first call, which
        suits a camera's callback. Give it for recorded frames: the shift alarm goes by it, and a
        pause of over a second ends the history of `smooth` and `every`.
        """
        now = monotonic()
        if self._first_call is None:
            self._first_call = now
        if time is None:
            time = max(now - self._first_call, 0)
        return self.process(Frame(_checked(rgb), next(self._indices), time))

    def logits(self, rgb: Any, *, alone: bool = True) -> Logits:
        """`model`'s own output for this frame alone: for a segmenter CxHxW, before upsampling.

        With a camera, they cover its crop. A call that is `alone` takes every CPU thread; where
        several threads call at once, it is faster to say that they are not.
        """
        frame, task = Frame(_checked(rgb)), self.interface.task
        with self._open_path().stages.prepare(frame, Request(camera=self.camera), alone) as work:
            work.run_network(task)
            return work.logits(task)

    def process(
        self, frame: Frame, layout: OverlayLayout | None = None, *, maps: bool = True
    ) -> Result:
        """`predict` for a source's frame. Without `maps`, they may be left on the GPU."""
        path, request = self._open_path(), self._request(layout, maps, None)
        if self._history is None:
            return path.process(frame, request, None, alone=True)
        with self._one_call:  # a later turn must not hold a GPU's last lane while it waits
            return path.process(frame, request, self._history.next_turn(), alone=True)

    def process_all(
        self,
        frames: Iterable[Frame],
        encode: Callable[[Result], Output],
        layout: OverlayLayout | None = None,
        *,
        maps: bool = True,
        source: Source | None = None,
        camera: Camera | None = None,
    ) -> Generator[Output, None, None]:
        """`process`, then `encode`, in order. Streams from several threads take equal turns.

        Frames go several at once, unless their `source` is live or has only one. `camera` is this
        stream's, in place of the predictor's.
        """
        return self._open_path().stream(frames, self._request(layout, maps, camera), encode, source)

    def stream(
        self, source: StrPath, *, max_frames: int | None = None, patience: float | None = None
    ) -> Generator[Result, None, None]:
        """A result for each frame of a video, a folder of images, a bag or a live source.

            for result in predictor.stream("drive.mp4"):
                print(result.time, result.mean_entropy)

        A file's results are computed a few ahead; a live source's are of its newest frame.
        Of a bag's several cameras, name one, as in "drive.mcap#/front/image".

        max_frames: stop after this many.
        patience: give up on a live source that is silent for this many seconds.
        """
        with closing(open_any(source, patience=patience)) as opened:
            frames = itertools.islice(opened.frames(keep_yuv=True), max_frames)
            yield from self.process_all(frames, _as_it_is, source=opened)

    def close(self) -> None:
        self._path = self._history = None
        self._finalizer()

    def __enter__(self) -> "Predictor":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _as_it_is(result: Result) -> Result:
    return result
