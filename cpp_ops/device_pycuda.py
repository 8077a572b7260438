"""`Device` over PyCUDA. It has no graphs, and it compiles the kernels with `nvcc`."""

import ctypes
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import numpy as np
import pycuda.driver as cu
from numpy.typing import NDArray
from pycuda.compiler import SourceModule

from .device import (
    BLOCK_THREADS,
    COMPILER_FLAGS,
    CONTEXT_LOCK,
    KERNEL_SOURCE,
    KERNELS,
    Device,
    DeviceError,
    with_context_lock,
)

_NON_BLOCKING = 1


@contextmanager
def _our_errors() -> Iterator[None]:
    try:
        yield
    except cu.Error as error:
        raise DeviceError(f"PyCUDA: {str(error).splitlines()[0]}") from error


@cache
def _primary_context(ordinal: int) -> Any:
    """Kept for good: dropping it makes PyCUDA detach a context that other libraries share."""
    return cu.Device(ordinal).retain_primary_context()


class PyCudaDevice(Device):
    library = "pycuda"

    def __init__(self, ordinal: int) -> None:
        with _our_errors():
            cu.init()
            gpu = cu.Device(ordinal)
            self.ordinal, self.name, self.capability = ordinal, gpu.name(), gpu.compute_capability()
            self._context = _primary_context(ordinal)
        # PyCUDA frees each of these with its last reference, so callers get only numbers.
        self._streams: dict[int, Any] = {}
        self._events: dict[int, Any] = {}
        with self.current(), CONTEXT_LOCK:
            try:
                self._module = SourceModule(
                    KERNEL_SOURCE.read_text(),
                    options=list(COMPILER_FLAGS),
                    include_dirs=[str(KERNEL_SOURCE.parent)],
                    no_extern_c=True,
                )
            except OSError as error:
                raise DeviceError(
                    "PyCUDA needs nvcc; add the CUDA toolkit's bin/ to PATH"
                ) from error
            self._kernels = {name: self._module.get_function(name) for name in KERNELS}

    @contextmanager
    def current(self) -> Iterator[None]:
        with _our_errors():
            self._context.push()
            try:
                yield
            finally:
                cu.Context.pop()

    def allocate(self, size_bytes: int, owner: ExitStack) -> int:
        allocation = with_context_lock(cu.mem_alloc, size_bytes)
        owner.callback(with_context_lock, allocation.free)
        return int(allocation)

    def pinned(self, size_bytes: int, owner: ExitStack) -> NDArray[np.uint8]:
        array = with_context_lock(cu.pagelocked_empty, size_bytes, np.uint8)
        owner.callback(with_context_lock, array.base.free)
        return np.asarray(array)

    def stream(self, owner: ExitStack) -> int:
        stream = cu.Stream(_NON_BLOCKING)
        self._streams[stream.handle] = stream
        owner.callback(self._streams.pop, stream.handle)
        return int(stream.handle)

    def event(self, owner: ExitStack) -> Any:
        event = cu.Event(cu.event_flags.BLOCKING_SYNC)
        self._events[id(event)] = event
        owner.callback(self._events.pop, id(event))
        return id(event)

    def upload(self, address: int, array: NDArray[Any], stream: int) -> None:
        cu.memcpy_htod_async(address, array, self._streams[stream])

    def download(self, array: NDArray[Any], address: int, stream: int) -> None:
        cu.memcpy_dtoh_async(array, address, self._streams[stream])

    def copy(self, to_address: int, from_address: int, size_bytes: int, stream: int) -> None:
        cu.memcpy_dtod_async(to_address, from_address, size_bytes, self._streams[stream])

    def zero(self, address: int, size_bytes: int, stream: int) -> None:
        cu.memset_d8_async(address, 0, size_bytes, self._streams[stream])

    def launch(
        self, kernel: str, grid: tuple[int, int], arguments: ctypes.Structure, stream: int
    ) -> None:
        packed = np.void(bytes(arguments))
        self._kernels[kernel](
            packed, block=(BLOCK_THREADS, 1, 1), grid=grid, stream=self._streams[stream]
        )

    def record(self, event: Any, stream: int) -> None:
        self._events[event].record(self._streams[stream])

    def wait(self, stream: int, event: Any) -> None:
        self._streams[stream].wait_for_event(self._events[event])

    def synchronize(self, event: Any = None) -> None:
        if event is None:
            with_context_lock(cu.Context.synchronize)
        else:
            self._events[event].synchronize()

    def elapsed_ms(self, start: Any, end: Any) -> float:
        return float(self._events[end].time_since(self._events[start]))

    def close(self) -> None:
        with self.current(), CONTEXT_LOCK:
            del self._kernels, self._module


open_gpu = PyCudaDevice
