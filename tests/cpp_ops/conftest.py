import ctypes
import subprocess

import pytest
from making import ROOT

from adventrt.cpp_ops import cpu


@pytest.fixture(scope="session")
def sixteen_lanes(tmp_path_factory):
    library = tmp_path_factory.mktemp("lanes") / "kernels.so"
    sources = (ROOT / "cpp_ops/csrc").glob("cpu_*.cpp")
    baseline, *others = sorted(sources, key=lambda path: path.stem != "cpu_baseline")
    flags = ["-std=c++17", "-O1", "-fPIC", "-Wno-psabi"]
    subprocess.run(["g++", *flags, "-DLANES=16", "-c", baseline, "-o", f"{library}.o"], check=True)
    subprocess.run(["g++", *flags, "-shared", f"{library}.o", *others, "-o", library], check=True)
    return ctypes.CDLL(str(library))


@pytest.fixture(params=["baseline", "AVX2", "AVX-512", "16 portable lanes"])
def each_instruction_set(request, monkeypatch):
    index = request.param_index
    if request.param == "16 portable lanes":
        monkeypatch.setattr(cpu, "_library", request.getfixturevalue("sixteen_lanes"))
        index = 0
    elif index > cpu._instruction_set:
        pytest.skip(f"this processor has no {request.param}")
    monkeypatch.setattr(cpu, "_instruction_set", index)
