"""`Predictor`: a bundle on the best device and back end that work, or on those asked for."""

import re
import weakref
from collections.abc import Callable, Generator, Iterable
from contextlib import ExitStack, closing
from importlib import import_module
from itertools import islice
from types import ModuleType
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ..cpp_ops.cpu import check_rgb, usable_cores
from ..cpp_ops.device import DeviceError, has_driver, open_device
from .backends import MODULES
from .bundle import Bundle
from .console import log
from .cpu_processor import CpuProcessor
from .errors import AdventrtError
from .frames import Frame, Result, check_frame_size
from .gpu_processor import GpuProcessor
from .overlay import OverlayLayout
from .pipeline import overlapped
from .sources import StrPath, open_source

Output = TypeVar("Output")


def parse_device(name: str) -> tuple[str, int]:
    """The kind of device (auto, cpu or cuda), and the GPU's number."""
    match = re.fullmatch(r"(auto|cpu|cuda)|(cuda):([0-9]{1,3})", name.strip().lower())
    if not match:
        raise AdventrtError(f"unknown --device {name!r}; choose auto, cpu, cuda or cuda:N")
    return match[1] or match[2], int(match[3] or 0)


def _backend(name: str) -> ModuleType:
    try:
        return import_module(f".backends.{MODULES[name]}", __package__)
    except ModuleNotFoundError as error:
        raise AdventrtError(f"{error.name} is not installed") from error


def _checked(rgb: Any) -> Any:
    array = getattr(rgb, "__cuda_array_interface__", None)
    check_rgb(np.broadcast_to(np.zeros((), array["typestr"]), array["shape"]) if array else rgb)
    check_frame_size(rgb.shape[1], rgb.shape[0], "the frame")
    return rgb


class Predictor:
    """Labels and entropy for frames of any size. Any thread may call it, several at once."""

    def __init__(
        self,
        model: StrPath = "starter",
        *,
        device: str = "auto",
        backend: str = "auto",
        threads: int | None = None,
    ) -> None:
        kind, ordinal = parse_device(device)
        if backend != "auto" and backend not in MODULES:
            raise AdventrtError(f"unknown back end {backend!r}; choose auto, {', '.join(MODULES)}")
        self.bundle = Bundle.open(model)
        self.interface = self.bundle.interface
        self.classes = list(self.interface.classes)
        self._owned = ExitStack()
        self._finalizer = weakref.finalize(self, self._owned.close)

        processor: CpuProcessor | GpuProcessor | None = None
        needs_gpu = kind == "cuda" or (kind == "auto" and backend == "tensorrt")
        if needs_gpu or (kind == "auto" and self.bundle.target != "cpu" and has_driver()):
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
            processor = CpuProcessor(self.bundle, on_cpu, threads or usable_cores())
        self._processor: CpuProcessor | GpuProcessor | None = processor
        self.device = processor.device

    def _open_on_gpu(self, ordinal: int, backend: str) -> GpuProcessor:
        problems = []
        with ExitStack() as owner:
            device = owner.enter_context(closing(open_device(ordinal)))
            for name in MODULES if backend == "auto" else [backend]:
                try:
                    processor = GpuProcessor(self.bundle, device, _backend(name).on_gpu)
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
        return (
            f"{self.bundle} | device: {self.device} | back end: {self.backend}, "
            f"{self.bundle.precision}"
        )

    def _open_processor(self) -> CpuProcessor | GpuProcessor:
        if (processor := self._processor) is None:
            raise AdventrtError("this predictor is closed")
        return processor

    def predict(self, rgb: Any) -> Result:
        """`rgb` is HxWx3 uint8: a NumPy array, or on a GPU a torch, CuPy or PyCUDA array too."""
        return self.process(Frame(_checked(rgb)))

    def logits(self, rgb: Any) -> NDArray[np.float32]:
        """The network's own CxHxW output, before upsampling."""
        return self._open_processor().logits(_checked(rgb))

    def process(
        self, frame: Frame, layout: OverlayLayout | None = None, *, maps: bool = True
    ) -> Result:
        """`predict` for a source's frame. Without `maps`, they may be left on the GPU."""
        return self._open_processor().process(frame, layout, maps=maps)

    def process_all(
        self,
        frames: Iterable[Frame],
        finish: Callable[[Result], Output],
        layout: OverlayLayout | None = None,
        *,
        maps: bool = True,
    ) -> Generator[Output, None, None]:
        """`process`, then `finish`, on several frames at once. The outputs keep their order."""
        processor = self._open_processor()
        streaming = processor.for_streams
        return overlapped(
            frames,
            lambda frame: finish(streaming.process(frame, layout, maps=maps)),
            processor.frames_in_flight,
        )

    def stream(
        self, source: StrPath, *, max_frames: int | None = None
    ) -> Generator[Result, None, None]:
        """Results for a video, an image or a folder of images, in order, computed a few ahead."""
        with closing(open_source(source)) as opened:
            frames = islice(opened.frames(keep_yuv=True), max_frames)
            yield from self.process_all(frames, lambda result: result)

    def close(self) -> None:
        self._processor = None
        self._finalizer()

    def __enter__(self) -> "Predictor":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
