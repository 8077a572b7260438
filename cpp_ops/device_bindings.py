"""`Device` over NVIDIA's cuda-bindings, with calls common to its 12.x and 13.x."""

import ctypes
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import numpy as np
from cuda.bindings import __version__, nvrtc
from cuda.bindings import driver as cu
from numpy.typing import NDArray

from .device import (
    BLOCK_THREADS,
    COMPILER_FLAGS,
    CONTEXT_LOCK,
    KERNEL_SOURCE,
    KERNELS,
    Device,
    DeviceError,
    Work,
    capturing,
    driver_version,
    extra_for,
)


def _call(function: Any, *arguments: Any) -> Any:
    try:
        status, *values = function(*arguments)
    except RuntimeError as error:  # the library, or this function in it, cannot be loaded
        raise DeviceError(f"{function.__name__}: {str(error).splitlines()[0]}") from error
    if status:
        raise DeviceError(f"{function.__name__} failed with {status.name}")
    return values[0] if values else None


def _call_locked(function: Any, *arguments: Any) -> Any:
    with CONTEXT_LOCK:
        return _call(function, *arguments)


def _check_driver() -> None:
    needed, (major, minor) = int(__version__.split(".")[0]), driver_version()
    if major < needed:
        raise DeviceError(
            f"cuda-bindings {__version__} needs a driver for CUDA {needed}, and this one serves "
            f"{major}.{minor}; install the [{extra_for('driver')}] extra, or a newer driver"
        )


def _check_compiler(capability: tuple[int, int]) -> None:
    try:
        known = _call(nvrtc.nvrtcGetSupportedArchs)
    except DeviceError as error:
        raise DeviceError(
            f"cuda-bindings {__version__} finds no NVRTC of its CUDA version; "
            f"install the [{extra_for('driver')}] extra, or the CUDA toolkit"
        ) from error
    wanted = 10 * capability[0] + capability[1]
    if wanted in known:
        return
    _, major, minor = nvrtc.nvrtcVersion()
    cure = "install the [driver12] extra" if wanted < min(known) else "install a newer NVRTC"
    raise DeviceError(
        f"NVRTC {major}.{minor} (sm_{min(known)} to sm_{max(known)}) does not know this GPU's "
        f"sm_{wanted}; {cure}"
    )


@cache
def compile_kernels(capability: tuple[int, int]) -> bytes:
    """The kernels' machine code for one kind of GPU. This needs no GPU."""
    _check_compiler(capability)
    source, target = KERNEL_SOURCE.read_bytes(), f"sm_{capability[0]}{capability[1]}"
    flags = [*COMPILER_FLAGS, f"--gpu-architecture={target}", f"-I{KERNEL_SOURCE.parent}"]
    program = _call(nvrtc.nvrtcCreateProgram, source, b"kernels.cu", 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), [f.encode() for f in flags])
        if status:
            log = bytes(_call(nvrtc.nvrtcGetProgramLogSize, program))
            _call(nvrtc.nvrtcGetProgramLog, program, log)
            raise DeviceError(f"NVRTC cannot compile for {target}: {log[:-1].decode().strip()}")
        cubin = bytes(_call(nvrtc.nvrtcGetCUBINSize, program))
        _call(nvrtc.nvrtcGetCUBIN, program, cubin)
        return cubin
    finally:
        _call(nvrtc.nvrtcDestroyProgram, program)


class BindingsDevice(Device):
    library = "cuda-bindings"

    def __init__(self, ordinal: int) -> None:
        _check_driver()
        _call(cu.cuInit, 0)
        count = _call(cu.cuDeviceGetCount)
        if ordinal >= count:
            raise DeviceError(f"there is no cuda:{ordinal}; this machine has {count} GPUs")
        gpu, attribute = _call(cu.cuDeviceGet, ordinal), cu.CUdevice_attribute
        self.ordinal = ordinal
        self.name = _call(cu.cuDeviceGetName, 256, gpu).split(b"\0")[0].decode()
        self.capability = (
            _call(
                cu.cuDeviceGetAttribute, attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, gpu
            ),
            _call(
                cu.cuDeviceGetAttribute, attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, gpu
            ),
        )
        cubin = compile_kernels(self.capability)
        with ExitStack() as owner:
            self._context = _call(cu.cuDevicePrimaryCtxRetain, gpu)
            owner.callback(_call_locked, cu.cuDevicePrimaryCtxRelease, gpu)
            with self.current():
                module = _call_locked(cu.cuModuleLoadData, cubin)
                owner.callback(self._unload, module)
                self._kernels = {
                    name: _call_locked(cu.cuModuleGetFunction, module, name.encode())
                    for name in KERNELS
                }
            self._owned = owner.pop_all()

    def _unload(self, module: Any) -> None:
        with self.current():
            _call_locked(cu.cuModuleUnload, module)

    @contextmanager
    def current(self) -> Iterator[None]:
        _call(cu.cuCtxPushCurrent, self._context)
        try:
            yield
        finally:
            _call(cu.cuCtxPopCurrent)

    def allocate(self, size_bytes: int, owner: ExitStack) -> int:
        address = _call_locked(cu.cuMemAlloc, size_bytes)
        owner.callback(_call_locked, cu.cuMemFree, address)
        return int(address)

    def pinned(self, size_bytes: int, owner: ExitStack) -> NDArray[np.uint8]:
        address = _call_locked(cu.cuMemHostAlloc, size_bytes, 0)
        owner.callback(_call_locked, cu.cuMemFreeHost, address)
        return np.ctypeslib.as_array((ctypes.c_uint8 * size_bytes).from_address(int(address)))

    def stream(self, owner: ExitStack) -> int:
        stream = _call(cu.cuStreamCreate, cu.CUstream_flags.CU_STREAM_NON_BLOCKING)
        owner.callback(_call, cu.cuStreamDestroy, stream)
        return int(stream)

    def event(self, owner: ExitStack) -> Any:
        # Blocking, so that a waiting thread sleeps and leaves its core to the decoder.
        event = _call(cu.cuEventCreate, cu.CUevent_flags.CU_EVENT_BLOCKING_SYNC)
        owner.callback(_call, cu.cuEventDestroy, event)
        return event

    def upload(self, address: int, array: NDArray[Any], stream: int) -> None:
        _call(cu.cuMemcpyHtoDAsync, address, array.ctypes.data, array.nbytes, stream)

    def download(self, array: NDArray[Any], address: int, stream: int) -> None:
        _call(cu.cuMemcpyDtoHAsync, array.ctypes.data, address, array.nbytes, stream)

    def copy(self, to_address: int, from_address: int, size_bytes: int, stream: int) -> None:
        _call(cu.cuMemcpyDtoDAsync, to_address, from_address, size_bytes, stream)

    def zero(self, address: int, size_bytes: int, stream: int) -> None:
        _call(cu.cuMemsetD8Async, address, 0, size_bytes, stream)

    def launch(
        self, kernel: str, grid: tuple[int, int], arguments: ctypes.Structure, stream: int
    ) -> None:
        pointers = (ctypes.c_void_p * 1)(ctypes.addressof(arguments))
        shape = (*grid, 1, BLOCK_THREADS, 1, 1)
        _call(
            cu.cuLaunchKernel,
            self._kernels[kernel],
            *shape,
            0,
            stream,
            ctypes.addressof(pointers),
            0,
        )

    def record(self, event: Any, stream: int) -> None:
        _call(cu.cuEventRecord, event, stream)

    def wait(self, stream: int, event: Any) -> None:
        _call(cu.cuStreamWaitEvent, stream, event, 0)

    def synchronize(self, event: Any = None) -> None:
        if event is None:
            _call_locked(cu.cuCtxSynchronize)
        else:
            _call(cu.cuEventSynchronize, event)

    def elapsed_ms(self, start: Any, end: Any) -> float:
        return float(_call(cu.cuEventElapsedTime, start, end))

    def capture(self, work: Work, stream: int, owner: ExitStack) -> Work:
        mode = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        with capturing():
            _call(cu.cuStreamBeginCapture, stream, mode)
            try:
                work()
            finally:
                graph = _call(cu.cuStreamEndCapture, stream)
                owner.callback(_call, cu.cuGraphDestroy, graph)
        executable = _call_locked(cu.cuGraphInstantiate, graph, 0)
        owner.callback(_call_locked, cu.cuGraphExecDestroy, executable)
        return lambda: _call(cu.cuGraphLaunch, executable, stream)

    def close(self) -> None:
        self._owned.close()


open_gpu = BindingsDevice
