"""These tests run on a GPU; with none, another test runs them on the host driver."""

import os
import sys
from contextlib import ExitStack, closing
from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np
import pytest

from adventrt.cpp_ops.device import DeviceError, has_driver, open_device
from adventrt.cpp_ops.gpu import GpuKernels
from adventrt.runtime.compute.onnxruntime_import import import_onnxruntime

ON_HOST = "ADVENTRT_HOST_DRIVER" in os.environ


@pytest.fixture(scope="session", autouse=True)
def device():
    if not has_driver():
        pytest.skip("no GPU: there is no NVIDIA driver")
    try:
        opened = open_device()
    except DeviceError as error:
        if "NO_DEVICE" not in str(error):
            raise
        pytest.skip(f"no GPU: {error}")
    with closing(opened):
        yield opened


@pytest.fixture
def host_driver():
    if not ON_HOST:
        pytest.skip("it looks inside the host driver")
    import ctypes

    return ctypes.CDLL("libcuda.so.1")


@pytest.fixture(autouse=True)
def tensorrt_on_the_host(monkeypatch):
    if ON_HOST:
        import host_tensorrt

        monkeypatch.setitem(sys.modules, "tensorrt", host_tensorrt)


@pytest.fixture
def on_gpu(device):
    """Calls `prepare(kernels, *addresses)` on copies of some arrays, runs it, and fills them in."""

    def run(prepare, *arrays):
        with device.current(), ExitStack() as owner:
            kernels = GpuKernels(device, device.stream(owner), owner)
            addresses = [kernels.constant(array) for array in arrays]
            prepare(kernels, *addresses)()
            results = [np.empty(array.shape, array.dtype) for array in arrays]
            for result, address in zip(results, addresses, strict=True):
                device.download(result, address, kernels.stream)
            device.synchronize()
        return results

    return run


@pytest.fixture(scope="session")
def exported(run, tmp_path_factory):
    from adventrt.export import export

    return export(run, out=tmp_path_factory.mktemp("exported"), torch=not ON_HOST)["bundle"]


@pytest.fixture(params=["tensorrt", "onnxruntime", "torch"])
def backend(request, monkeypatch):
    name, providers = request.param, import_onnxruntime().get_available_providers()
    if ON_HOST and name == "onnxruntime":
        _bind_onnxruntime_to_host_memory(monkeypatch)
    elif ON_HOST and name == "torch":
        pytest.skip("PyTorch's CUDA side needs a real GPU")
    elif name == "onnxruntime" and "CUDAExecutionProvider" not in providers:
        pytest.skip("onnxruntime-gpu is not installed")
    elif name == "tensorrt" and not (ON_HOST or find_spec("tensorrt") or find_spec("tensorrt_rtx")):
        pytest.skip("TensorRT is not installed")
    return name


def _bind_onnxruntime_to_host_memory(monkeypatch):
    from host_tensorrt import in_stream_order

    from adventrt.runtime.compute.backends import ort

    def open_on_gpu(bundle, device, stream, original=ort._open_on_gpu):
        session = original(bundle, device, stream)
        binding = session.io_binding()
        queue = in_stream_order(stream, lambda: session.run_with_iobinding(binding))
        return SimpleNamespace(io_binding=lambda: binding, run_with_iobinding=lambda *_: queue())

    monkeypatch.setattr(ort, "GPU_PROVIDER", "CPUExecutionProvider")
    monkeypatch.setattr(ort, "GPU_MEMORY", "cpu")
    monkeypatch.setattr(ort.onnxruntime, "preload_dlls", lambda: None)
    monkeypatch.setattr(ort, "_open_on_gpu", open_on_gpu)


@pytest.fixture
def model(backend, exported):
    """Arguments for a `Predictor` on the GPU."""
    return {"model": exported, "device": "cuda", "backend": backend}
