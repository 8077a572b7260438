"""The few things that the GPU pipeline asks of a CUDA driver library."""

import ctypes
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

KERNEL_SOURCE = Path(__file__).with_name("csrc") / "kernels.cu"
KERNELS = re.findall(r"__global__\s+void\s+(?:__\w+__\(.*?\)\s+)?(\w+)", KERNEL_SOURCE.read_text())
COMPILER_FLAGS = ("--std=c++17", "--ftz=true", "--prec-div=false")
BLOCK_THREADS = 128
LIBRARIES = {"cuda-bindings": "device_bindings", "pycuda": "device_pycuda"}

Work = Callable[[], None]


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
    problems = []
    for library in [wanted] if wanted else LIBRARIES:
        try:
            device: Device = import_module(f".{LIBRARIES[library]}", __package__).open_gpu(ordinal)
        except ImportError:
            extra = "pycuda" if library == "pycuda" else "cuda"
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
