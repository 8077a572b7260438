"""One strongly typed engine builder, for TensorRT 10.3 to 11 and for TensorRT-RTX."""

import threading
from collections.abc import Callable
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from rich.progress import Progress, TaskID

from ...cpp_ops.device import JETSON_RELEASE, extra_for
from ..console import log, progress_display
from ..errors import AdventrtError, reason
from ..files import atomic
from ..interrupts import deferred_interrupts

RTX = "tensorrt_rtx"
_OLDEST = (10, 3)


class EngineBuildError(AdventrtError):
    """TensorRT refused this graph. Another form of the same network may still build."""


def import_tensorrt() -> Any:
    """`tensorrt` if it is installed, else `tensorrt_rtx`."""
    for name in ("tensorrt", RTX):
        try:
            trt = import_module(name)
        except ImportError as error:
            if isinstance(error, ModuleNotFoundError) and error.name == name:
                continue
            raise AdventrtError(f"{name} does not load ({reason(error)}); reinstall it") from error
        if name != RTX and tuple(map(int, trt.__version__.split(".")[:2])) < _OLDEST:
            raise AdventrtError(f"TensorRT {trt.__version__} is too old; install 10.3 or newer")
        return trt
    raise AdventrtError(f"TensorRT is not installed; {how_to_install()}")


def how_to_install() -> str:
    if JETSON_RELEASE.exists():
        return "make the virtual environment with --system-site-packages, to see JetPack's"
    return f"install the [{extra_for('trt')}] or [{extra_for('rtx')}] extra"


@cache
def shared_logger(trt: Any) -> Any:
    """TensorRT keeps its first logger for the whole process. `errors` collects what it reports."""

    class Logger(trt.ILogger):  # type: ignore[misc]
        def __init__(self) -> None:
            trt.ILogger.__init__(self)
            self.errors: list[str] = []

        def log(self, severity: Any, message: str) -> None:
            if severity in (trt.ILogger.ERROR, trt.ILogger.INTERNAL_ERROR):
                self.errors.append(message)
            log.debug(message)

    return Logger()


def failure(trt: Any, what: str, *more: str) -> str:
    """A message with the causes that were logged; the parser's own text can mislead."""
    errors = shared_logger(trt).errors
    causes = " ".join("; ".join(dict.fromkeys([*errors, *more])).split())
    errors.clear()
    return f"{trt.__name__} {trt.__version__} cannot {what}: {causes[:1000]}"


def _monitor(trt: Any, display: Progress, interrupted: Callable[[], bool]) -> Any:
    class Monitor(trt.IProgressMonitor):  # type: ignore[misc]
        def __init__(self) -> None:
            trt.IProgressMonitor.__init__(self)
            self.tasks: dict[str, TaskID] = {}
            self.lock = threading.Lock()

        def phase_start(self, phase_name: str, parent_phase: str | None, num_steps: int) -> None:
            with self.lock:
                self.tasks[phase_name] = display.add_task(phase_name, total=num_steps)

        def step_complete(self, phase_name: str, step: int) -> bool:
            with self.lock:
                if phase_name in self.tasks:
                    display.update(self.tasks[phase_name], completed=step + 1)
            return not interrupted()

        def phase_finish(self, phase_name: str) -> None:
            with self.lock:
                if phase_name in self.tasks:
                    display.remove_task(self.tasks.pop(phase_name))

    return Monitor()


def attach_timings(config: Any, path: Path) -> Any:
    """Give the builder the saved timing cache, or an empty one if that is missing or damaged."""
    for saved in (path.read_bytes() if path.is_file() else b"", b""):
        timings = config.create_timing_cache(saved)
        if timings is not None and config.set_timing_cache(timings, False):
            return timings
    return None


def build_plan(trt: Any, onnx: bytes, timing_cache: Path, *, for_this_gpu: bool) -> bytes:
    """Build in the precision of the graph's own types. TensorRT-RTX can do so with no GPU."""
    logger = shared_logger(trt)
    logger.errors.clear()
    builder = trt.Builder(logger)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse(onnx):
        details = (parser.get_error(index).desc() for index in range(parser.num_errors))
        raise EngineBuildError(failure(trt, "read the network", *details))

    config = builder.create_builder_config()
    config.clear_flag(trt.BuilderFlag.TF32)  # FP32 layers are FP32
    if trt.__name__ == RTX and for_this_gpu:
        config.num_compute_capabilities = 1
        config.set_compute_capability(trt.ComputeCapability.CURRENT, 0)
    timings = None if trt.__name__ == RTX else attach_timings(config, timing_cache)  # RTX has none

    with progress_display() as display, deferred_interrupts() as interrupted:
        config.progress_monitor = monitor = _monitor(trt, display, interrupted)
        plan = builder.build_serialized_network(network, config)
        del monitor
    if interrupted():
        raise KeyboardInterrupt
    if plan is None:
        raise EngineBuildError(failure(trt, "build an engine"))
    if timings is not None:
        with atomic(timing_cache) as file:
            file.write_bytes(bytes(timings.serialize()))
    return bytes(plan)
