"""`make test-pycuda`: the GPU suite through PyCUDA, on the host driver. It needs a CUDA toolkit."""

import os
import subprocess
import sys
import tarfile
from pathlib import Path

from making import ROOT
from native import assert_gpu_suite_passes, build_host_driver, host_environment

INSTALLED = ROOT / ".venv/pycuda"


def build_pycuda():
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "download", "--no-deps", "pycuda"], check=True)
    with tarfile.open(next(Path().glob("pycuda-*.tar.gz"))) as archive:
        archive.extractall("source", filter="data")
    (source,) = Path("source").absolute().iterdir()
    build_host_driver(Path.cwd())
    Path("libcuda.so").symlink_to("libcuda.so.1")
    options = [
        f"--cuda-root={os.environ.get('CUDA_HOME', '/usr/local/cuda')}",
        f"--cudadrv-lib-dir={Path.cwd()}",
        "--no-cuda-enable-curand",
        "--cxxflags=-O0",
    ]
    subprocess.run([sys.executable, "configure.py", *options], cwd=source, check=True)
    subprocess.run([*pip, "install", "--target", INSTALLED, source], check=True)


def test_the_gpu_suite_passes_through_pycuda(tmp_path):
    if not INSTALLED.exists():
        build_pycuda()
    build_host_driver(tmp_path, next(INSTALLED.glob("pycuda/_driver*.so")))
    assert_gpu_suite_passes(
        host_environment(tmp_path, ADVENTRT_CUDA_LIBRARY="pycuda", PYTHONPATH=str(INSTALLED))
    )
