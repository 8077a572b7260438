import ctypes
import shutil
import subprocess

import numpy as np
import pytest
from hypothesis import given, settings
from making import ROOT
from native import assert_gpu_suite_passes, build_host_driver, host_environment
from oracle import assert_distrusted, assert_matches, cases

from adventrt.cpp_ops.arguments import EntropyArgs
from adventrt.cpp_ops.device import KERNELS, DeviceError
from adventrt.cpp_ops.plans import entropy_plan

CROSS_COMPILER, EMULATOR = "aarch64-linux-gnu-g++", "qemu-aarch64"


@pytest.mark.parametrize("capability", [(8, 7), (8, 9), (9, 0), (11, 0)])
def test_the_cuda_source_compiles(capability):
    from adventrt.cpp_ops.device_bindings import compile_kernels

    cubin = compile_kernels(capability)
    assert all(f".text.{name}".encode() in cubin for name in KERNELS)


@pytest.mark.parametrize(("capability", "cure"), [((6, 1), "driver12"), ((99, 0), "newer NVRTC")])
def test_a_gpu_that_nvrtc_does_not_know_gets_the_versions_and_the_cure(capability, cure):
    from adventrt.cpp_ops.device_bindings import compile_kernels

    with pytest.raises(
        DeviceError, match=rf"NVRTC 13.*sm_{capability[0]}{capability[1]}; .*{cure}"
    ):
        compile_kernels(capability)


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


def test_the_gpu_suite_passes_on_the_host_driver(tmp_path):
    build_host_driver(tmp_path)
    assert_gpu_suite_passes(host_environment(tmp_path))
