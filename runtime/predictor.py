"""`Predictor`: a bundle on the best device and back end that work, or on those asked for."""

import re
import weakref
from collections.abc import Callable, Generator, Iterable
from contextlib import ExitStack, closing
from dataclasses import replace
from importlib import import_module
from itertools import islice
from time import perf_counter
from types import ModuleType
from typing import Any, TypeVar

import numpy as np

from ..cpp_ops.arguments import INVALID_LABEL
from ..cpp_ops.cpu import check_rgb, usable_cores
from ..cpp_ops.device import DeviceError, has_driver, open_device
from .bundle import DETECT, Bundle
from .camera import Camera
from .compute.backends import MODULES
from .compute.boxes import MIN_SCORE, find_boxes
from .compute.cpu_processor import CpuProcessor
from .compute.gpu_processor import GpuProcessor
from .compute.overlay import OverlayLayout
from .console import log
from .errors import AdventrtError
from .files import StrPath
from .frames import Frame, Logits, Result, check_frame_size
from .media.codecs import SOFTWARE
from .media.sources import Source, open_any
from .workers import Workers

Output = TypeVar("Output")


def parse_device(name: str) -> tuple[str, int]:
    """The kind of device (auto, cpu or cuda), and the GPU's number."""
    match = re.fullmatch(r"(auto|cpu|cuda)|(cuda):([0-9]{1,3})", name.strip().lower())
    if not match:
        raise AdventrtError(f"unknown --device {name!r}; choose auto, cpu, cuda or cuda:N")
    return match[1] or match[2], int(match[3] or 0)


def _backend(name: str) -> ModuleType:
    try:
        return import_module(f".compute.backends.{MODULES[name]}", __package__)
    except ModuleNotFoundError as error:
        raise AdventrtError(f"{error.name} is not installed") from error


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


class Predictor:
    """Labels, entropy and boxes for frames of any size. Several threads may call it at once.

    `model` is a segmenter, with or without a `detector` beside it, or a detector alone.
    """

    def __init__(
        self,
        model: StrPath = "starter",
        *,
        detector: StrPath | None = None,
        min_score: float = MIN_SCORE,
        unknown: bool = False,
        device: str = "auto",
        backend: str = "auto",
        threads: int | None = None,
    ) -> None:
        kind, ordinal = parse_device(device)
        if backend != "auto" and backend not in MODULES:
            raise AdventrtError(f"unknown back end {backend!r}; choose auto, {', '.join(MODULES)}")
        if not 0 < min_score < 1:
            raise AdventrtError(f"--min-score is {min_score}; it must be between 0 and 1")
        self.bundles, self._min_score = open_models(model, detector, unknown=unknown), min_score
        self.bundle, self.detector = next(iter(self.bundles.values())), self.bundles.get(DETECT)
        self.interface, calibration = self.bundle.interface, self.bundle.calibration
        self._unknown_above = calibration["threshold"] if unknown and calibration else None
        self.precision = self.bundle.precision
        self.classes = list(self.interface.classes)
        self._owned = ExitStack()
        self._finalizer = weakref.finalize(self, self._owned.close)

        processor: CpuProcessor | GpuProcessor | None = None
        needs_gpu = kind == "cuda" or (kind == "auto" and backend == "tensorrt")
        suits_gpu = any(bundle.target != "cpu" for bundle in self.bundles.values())
        if needs_gpu or (kind == "auto" and suits_gpu and has_driver()):
            try:
                processor = self._open_on_gpu(ordinal, backend)
            except (AdventrtError, DeviceError) as error:
                if needs_gpu:
                    raise AdventrtError(
                        f"cannot run on the GPU: {error}; `adventrt doctor` lists the fixes"
                    ) from error
                log.warning(f"Not using the GPU: {error}")
        if processor is None:
            self.backend = "onnxruntime" if backend == "auto" else backend
            on_cpu = _backend(self.backend).on_cpu
            processor = CpuProcessor(self.bundles, on_cpu, threads or usable_cores())
        self._processor: CpuProcessor | GpuProcessor | None = processor
        self.device, self._workers = processor.device, Workers(processor.frames_in_flight)
        self._owned.callback(self._workers.close)

    def _open_on_gpu(self, ordinal: int, backend: str) -> GpuProcessor:
        problems = []
        with ExitStack() as owner:
            device = owner.enter_context(closing(open_device(ordinal)))
            for name in MODULES if backend == "auto" else [backend]:
                try:
                    processor = GpuProcessor(self.bundles, device, _backend(name).on_gpu)
                except AdventrtError as error:
                    problems.append(f"{name}: {error}")
                    continue
                for problem in problems:
                    log.info(f"Passed over {problem}")
                self.backend = name
                owner.callback(processor.close)
                self._owned.push(owner.pop_all())
                return processor
        raise AdventrtError("; ".join(problems))

    def __str__(self) -> str:
        names = " + ".join(map(str, self.bundles.values()))
        precisions = " + ".join(bundle.precision for bundle in self.bundles.values())
        return f"{names} | device: {self.device} | back end: {self.backend}, {precisions}"

    def _open_processor(self) -> CpuProcessor | GpuProcessor:
        if (processor := self._processor) is None:
            raise AdventrtError("this predictor is closed")
        return processor

    def predict(self, rgb: Any) -> Result:
        """`rgb` is HxWx3 uint8: a NumPy array, or on a GPU a torch, CuPy or PyCUDA array too."""
        return self.process(Frame(_checked(rgb)))

    def logits(self, rgb: Any) -> Logits:
        """`model`'s own output: for a segmenter CxHxW, before upsampling."""
        return self._open_processor().logits(_checked(rgb), self.interface.task)

    def process(
        self, frame: Frame, layout: OverlayLayout | None = None, *, maps: bool = True
    ) -> Result:
        """`predict` for a source's frame. Without `maps`, they may be left on the GPU."""
        return self._process(self._open_processor(), frame, layout, maps)

    def _process(
        self,
        processor: CpuProcessor | GpuProcessor,
        frame: Frame,
        layout: OverlayLayout | None,
        maps: bool,
    ) -> Result:
        result, output = processor.process(
            frame, layout, maps=maps or self._unknown_above is not None
        )
        if self._unknown_above is not None:
            unknown = result.entropy > self._unknown_above
            np.putmask(result.labels, unknown, INVALID_LABEL)
            if layout and result.overlay is not None:
                layout.blank_out(result.overlay, unknown)
            result = replace(result, unknown_share=int(np.count_nonzero(unknown)) / unknown.size)
        if self.detector is None or output is None:
            return result.stamped(frame.capture)
        started = perf_counter()
        boxes = find_boxes(output, self.detector.interface, frame.shape, self._min_score)
        result.stage_ms["boxes"] = 1e3 * (perf_counter() - started)
        overlay = result.overlay
        if layout:
            overlay = layout.plain(frame) if overlay is None else overlay
            layout.draw_boxes(overlay, boxes or [], self.detector.colours, frame.shape)
        return replace(result, overlay=overlay, boxes=boxes).stamped(frame.capture)

    def process_all(
        self,
        frames: Iterable[Frame],
        finish: Callable[[Result], Output],
        layout: OverlayLayout | None = None,
        *,
        maps: bool = True,
        source: Source | None = None,
        camera: Camera | None = None,
    ) -> Generator[Output, None, None]:
        """`process`, then `finish`, in order. Streams from several threads take equal turns.

        Frames go several at once, unless their `source` is live or has only one.
        """
        processor = self._open_processor()
        refreshed = source.refreshed if source else None
        singly = source is not None and (refreshed or source.expected_frames == 1)

        def work(frame: Frame) -> Output:
            alone = singly and self._workers.streams == 1  # then it may have every thread
            chosen = processor if alone else processor.for_streams
            return finish(
                self._process(chosen, refreshed(frame) if refreshed else frame, layout, maps)
            )

        return (self._workers.one_by_one if singly else self._workers.overlapped)(frames, work)

    def stream(
        self, source: StrPath, *, max_frames: int | None = None, patience: float | None = None
    ) -> Generator[Result, None, None]:
        """A file's results are computed a few ahead; a live source's are of its newest frame."""
        with closing(open_any(source, SOFTWARE, patience)) as opened:
            frames = islice(opened.frames(keep_yuv=True), max_frames)
            yield from self.process_all(frames, lambda result: result, source=opened)

    def close(self) -> None:
        self._processor = None
        self._finalizer()

    def __enter__(self) -> "Predictor":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
