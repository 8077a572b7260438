"""The few things that the GPU pipeline asks of a CUDA driver library."""

import ctypes
import gc
import os
import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

KERNEL_SOURCE = Path(__file__).with_name("csrc") / "kernels.cu"
KERNELS = re.findall(r"__global__\s+void\s+(?:__\w+__\(.*?\)\s+)?(\w+)", KERNEL_SOURCE.read_text())
COMPILER_FLAGS = ("--std=c++17", "--ftz=true", "--prec-div=false")
BLOCK_THREADS = 128
JETSON_RELEASE = Path("/etc/nv_tegra_release")
LIBRARIES = {"cuda-bindings": "device_bindings", "pycuda": "device_pycuda"}

Work = Callable[[], None]

CONTEXT_LOCK = threading.RLock()
"""CUDA forbids waiting for a whole context while any thread captures a graph. So a capture holds
this, and so does every call that may wait for the context: a synchronisation, taking or freeing
memory, loading or unloading a module, and another library's set-up or teardown."""


def with_context_lock(function: Callable[..., Any], *arguments: Any) -> Any:
    with CONTEXT_LOCK:
        return function(*arguments)


@contextmanager
def capturing() -> Iterator[None]:
    """Surrounds any capture. The collector waits, as it could close a predictor in this thread."""
    with CONTEXT_LOCK:
        collecting = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if collecting:
                gc.enable()


class DeviceError(RuntimeError):
    """The GPU cannot be had, or a call to its driver failed."""


class Device(ABC):
    """One GPU's primary context, which PyTorch and TensorRT share, with our kernels loaded.

    Call every method inside `with device.current()`. Addresses and streams are the driver's own
    integers. Whatever is created with an `owner` is released when that stack closes.
    """

    library: str
    ordinal: int
    name: str
    capability: tuple[int, int]

    def __str__(self) -> str:
        return f"cuda:{self.ordinal} ({self.name})"

    @abstractmethod
    def current(self) -> AbstractContextManager[None]:
        """Make the context current on the calling thread, whichever that is."""

    @abstractmethod
    def allocate(self, size_bytes: int, owner: ExitStack) -> int: ...

    @abstractmethod
    def pinned(self, size_bytes: int, owner: ExitStack) -> NDArray[np.uint8]: ...

    @abstractmethod
    def stream(self, owner: ExitStack) -> int: ...

    @abstractmethod
    def event(self, owner: ExitStack) -> Any: ...

    @abstractmethod
    def upload(self, address: int, array: NDArray[Any], stream: int) -> None: ...

    @abstractmethod
    def download(self, array: NDArray[Any], address: int, stream: int) -> None: ...

    @abstractmethod
    def copy(self, to_address: int, from_address: int, size_bytes: int, stream: int) -> None: ...

    @abstractmethod
    def zero(self, address: int, size_bytes: int, stream: int) -> None: ...

    @abstractmethod
    def launch(
        self, kernel: str, grid: tuple[int, int], arguments: ctypes.Structure, stream: int
    ) -> None:
        """`grid` counts blocks of `BLOCK_THREADS` threads in a row."""

    @abstractmethod
    def record(self, event: Any, stream: int) -> None: ...

    @abstractmethod
    def wait(self, stream: int, event: Any) -> None:
        """Hold back the stream's later work until the event. The host does not wait."""

    @abstractmethod
    def synchronize(self, event: Any = None) -> None:
        """Block the host until the event, or with none until the GPU is idle."""

    @abstractmethod
    def elapsed_ms(self, start: Any, end: Any) -> float: ...

    def capture(self, work: Work, stream: int, owner: ExitStack) -> Work:
        """A function that queues the same as `work`: as one graph, if the library has graphs."""
        return work

    @abstractmethod
    def close(self) -> None: ...


def open_device(ordinal: int = 0) -> Device:
    """Use the first library that works, or the one that ADVENTRT_CUDA_LIBRARY names."""
    wanted = os.environ.get("ADVENTRT_CUDA_LIBRARY")
    if wanted and wanted not in LIBRARIES:
        raise DeviceError(f"ADVENTRT_CUDA_LIBRARY is {wanted!r}; choose {' or '.join(LIBRARIES)}")
    if not has_driver():
        raise DeviceError("no NVIDIA driver (libcuda.so.1) was found")
    if (served := driver_version()) < (12, 0):
        raise DeviceError(
            f"the driver serves CUDA {served[0]}.{served[1]}, and 12 is needed; "
            "install NVIDIA's driver 525 or newer, or on a Jetson JetPack 6"
        )
    problems = []
    for library in [wanted] if wanted else LIBRARIES:
        try:
            device: Device = import_module(f".{LIBRARIES[library]}", __package__).open_gpu(ordinal)
        except ImportError:
            extra = "pycuda" if library == "pycuda" else extra_for("driver")
            problems.append(f"{library} is not installed (the [{extra}] extra brings it)")
        except DeviceError as error:
            problems.append(str(error))
        else:
            return device
    raise DeviceError("; ".join(problems))


def has_driver() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def driver_version() -> tuple[int, int]:
    """The newest CUDA that the driver serves, such as (12, 6). Call it only if `has_driver()`."""
    number = ctypes.c_int()
    ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(number))
    return number.value // 1000, number.value % 1000 // 10


def extra_for(name: str) -> str:
    """The form of the extra `name` (driver, cuda, trt or rtx) that suits this machine."""
    for_cuda_12 = has_driver() and driver_version() < (13, 0)
    if JETSON_RELEASE.exists():
        return "jetpack6" if for_cuda_12 else "jetpack7"
    return f"{name}12" if for_cuda_12 else name
