import ctypes
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from making import ROOT
from oracle import assert_distrusted, assert_matches, cases

from adventrt.cpp_ops.arguments import EntropyArgs
from adventrt.cpp_ops.device import KERNELS
from adventrt.cpp_ops.plans import entropy_plan

CROSS_COMPILER, EMULATOR = "aarch64-linux-gnu-g++", "qemu-aarch64"


@pytest.mark.parametrize("capability", [(8, 7), (8, 9), (9, 0), (11, 0)])
def test_the_cuda_source_compiles(capability):
    from adventrt.cpp_ops.device_bindings import compile_kernels

    cubin = compile_kernels(capability)
    assert all(f".text.{name}".encode() in cubin for name in KERNELS)


@pytest.fixture(scope="module")
def on_arm(tmp_path_factory):
    if not (shutil.which(CROSS_COMPILER) and shutil.which(EMULATOR)):
        pytest.skip(f"needs {CROSS_COMPILER} and {EMULATOR}")
    program = tmp_path_factory.mktemp("arm") / "replay"
    sources = [*(ROOT / "cpp_ops/csrc").glob("cpu_*.cpp"), ROOT / "cpp_ops/testing/replay.cpp"]
    flags = ["-std=c++17", "-O3", "-ffp-contract=fast", "-static", "-Wall", "-Werror"]
    subprocess.run([CROSS_COMPILER, *flags, *sources, "-o", program], check=True)

    def entropy_map(logits, shape, corners):
        plan = entropy_plan(logits.shape, shape, corners, 32)
        maps = {"labels": np.zeros(shape, np.uint8), "entropy": np.zeros(shape, np.float32)}
        image, fields = bytearray(128), {**plan, "logits": logits, **maps}
        for name, value in fields.items():
            if isinstance(value, np.ndarray):
                fields[name] = len(image)
                image += value.tobytes() + bytes(-value.nbytes % 16)
        image[: ctypes.sizeof(EntropyArgs)] = bytes(EntropyArgs(**fields))
        command = [EMULATOR, program, str(len(plan["runs"]))]
        image = subprocess.run(command, input=image, capture_output=True, check=True).stdout
        return [
            np.frombuffer(image, array.dtype, array.size, fields[name]).reshape(shape)
            for name, array in maps.items()
        ]

    return entropy_map


@settings(max_examples=25)
@given(case=cases(), broken=cases(broken=True))
def test_the_neon_build_matches_float64(on_arm, case, broken):
    assert_matches(*on_arm(*case), case[0], case[2])
    assert_distrusted(*on_arm(*broken), broken[0], broken[2])


@pytest.mark.parametrize("library", ["cuda-bindings", "pycuda"])
def test_the_gpu_suite_passes_on_the_host_driver(library, tmp_path):
    from native import build_host_driver, driver_module

    linked = driver_module("pycuda", "_driver*.so") if library == "pycuda" else None
    if library == "pycuda" and not (linked and shutil.which("nvcc")):
        pytest.skip("PyCUDA or nvcc is not installed")
    build_host_driver(tmp_path, linked)
    environment = os.environ | {
        "LD_LIBRARY_PATH": str(tmp_path),
        "ADVENTRT_CUDA_LIBRARY": library,
        "ADVENTRT_HOST_DRIVER": "1",
    }
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/gpu"]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-2000:]
    assert " passed" in done.stdout and "no GPU" not in done.stdout
