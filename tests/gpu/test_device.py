import gc
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing

import pytest

from adventrt.cpp_ops.device import open_device


def wait_for_the_gpu(device, owner):
    device.synchronize()


def take_memory(device, owner):
    device.allocate(64, owner)


def take_pinned_memory(device, owner):
    device.pinned(64, owner)


def free_memory(device, owner):
    owner.close()


def open_another(device, owner):
    open_device().close()


@pytest.mark.parametrize(
    "call", [wait_for_the_gpu, take_memory, take_pinned_memory, free_memory, open_another]
)
def test_nothing_waits_for_the_context_while_another_thread_captures(device, call):
    called = []

    def disturb(other, owner):
        with other.current():
            call(other, owner)

    with (
        closing(open_device()) as other,
        ThreadPoolExecutor(1) as pool,
        device.current(),
        ExitStack() as owner,
        ExitStack() as others,
    ):
        stream, address = device.stream(owner), device.allocate(64, owner)
        other.allocate(64, others)

        def work():
            device.zero(address, 64, stream)
            called.append(pool.submit(disturb, other, others))
            wait(called, timeout=0.2)

        device.capture(work, stream, owner)()
        called[0].result()
        device.synchronize()


def test_the_collector_cannot_close_anything_in_the_middle_of_a_capture(device):
    collecting = []
    with device.current(), ExitStack() as owner:
        device.capture(lambda: collecting.append(gc.isenabled()), device.stream(owner), owner)
    assert not any(collecting) and gc.isenabled()


def on_a_driver_for(cuda, code, monkeypatch):
    monkeypatch.setenv("ADVENTRT_HOST_DRIVER", cuda)
    monkeypatch.setenv("ADVENTRT_CUDA_LIBRARY", "cuda-bindings")
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr


@pytest.mark.parametrize(
    ("cuda", "expected"),
    [
        ("11040", "serves CUDA 11.4, and 12 is needed; install NVIDIA's driver 525"),
        ("12060", "CUDA 13, and this one serves 12.6; install the [driver12] extra"),
    ],
)
def test_an_old_driver_gets_the_versions_and_the_cure(host_driver, monkeypatch, cuda, expected):
    code = "from adventrt.cpp_ops.device import open_device; open_device()"
    assert expected in on_a_driver_for(cuda, code, monkeypatch).splitlines()[-1]


def test_the_host_driver_has_only_the_functions_of_its_version(host_driver, monkeypatch):
    code = "from cuda.bindings import driver; driver.cuEventElapsedTime(0, 0)"
    assert "cuEventElapsedTime" in on_a_driver_for("12060", code, monkeypatch).splitlines()[-1]
