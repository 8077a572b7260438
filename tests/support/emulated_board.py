"""What JetPack 6 on an AGX Orin looks like to a program, built from parts that run under QEMU.

Python 3.10 is conda-forge's for aarch64, beside Ubuntu 22.04's pip and setuptools. NVRTC is the
real one. The driver and TensorRT are the stand-ins that the other tests use.
"""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

from environments import uv
from making import ROOT
from native import build_host_driver, host_environment

CORES, ONLINE = 12, 8  # its default power mode, 30 W
_COMPILER = "aarch64-linux-gnu-g++"
_C_LIBRARY = Path("/usr/aarch64-linux-gnu/lib")


def install_arm_wheels(target, *requirements):
    """From outside the emulator, where unpacking them is quick."""
    platform = ["--python-version=3.10", "--python-platform=aarch64-manylinux_2_35"]
    uv("pip", "install", *platform, "--only-binary=:all:", "--target", target, *requirements)


def _write(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(f"{text}\n")


def _write_system_files(root):
    """QEMU shows a program these in place of the host's."""
    cpu = root / "sys/devices/system/cpu"
    _write(root / "etc/nv_tegra_release", "# R36 (release), REVISION: 4.3")
    _write(cpu / "kernel_max", 255)
    _write(cpu / "possible", f"0-{CORES - 1}")
    _write(cpu / "present", f"0-{CORES - 1}")
    _write(cpu / "online", f"0-{ONLINE - 1}")
    for core in range(CORES):
        _write(cpu / f"cpu{core}/cpufreq/cpuinfo_max_freq", 2201600)
        _write(cpu / f"cpu{core}/cpufreq/cpuinfo_min_freq", 115200)
    for core in range(ONLINE):
        first = core - core % 4
        _write(cpu / f"cpu{core}/topology/core_id", core % 4)
        _write(cpu / f"cpu{core}/topology/physical_package_id", core // 4)
        _write(cpu / f"cpu{core}/topology/core_siblings_list", f"{first}-{first + 3}")
        _write(cpu / f"cpu{core}/topology/cluster_cpus_list", f"{first}-{first + 3}")
    cortex_a78ae = (
        "Features\t: fp asimd fphp asimdhp asimddp\nCPU implementer\t: 0x41\n"
        "CPU architecture: 8\nCPU variant\t: 0x0\nCPU part\t: 0xd42\nCPU revision\t: 1\n"
    )
    entries = (f"processor\t: {core}\n{cortex_a78ae}" for core in range(ONLINE))
    _write(root / "proc/cpuinfo", "\n".join(entries))
    (root / "lib").symlink_to(_C_LIBRARY)


def _install_python(prefix, root):
    create = ["micromamba", "create", "-yq", "-c", "conda-forge", "--platform", "linux-aarch64"]
    glibc = {"CONDA_OVERRIDE_GLIBC": "2.35"}
    subprocess.run([*create, "-p", prefix, "python=3.10"], env=os.environ | glibc, check=True)
    # A script takes the program's place, so that it can start itself with no help from the kernel.
    python = prefix / "bin/python3.10"
    program = python.rename(python.with_name("python-aarch64"))
    emulator = shlex.join(["qemu-aarch64", "-cpu", "neoverse-n1", "-L", str(root)])
    _write(python, f'#!/bin/sh\nexec {emulator} -0 "$0" {shlex.quote(str(program))} "$@"')
    python.chmod(0o755)

    packages = prefix / "lib/python3.10/site-packages"
    shutil.rmtree(packages)
    install_arm_wheels(packages, "pip==22.0.2", "setuptools==59.6.0", "wheel==0.37.1")
    shutil.copy(ROOT / "tests/support/host_tensorrt.py", packages / "tensorrt.py")
    return python


def build_board(folder):
    """The system's Python, and the environment variables to run it with."""
    _write_system_files(folder / "root")
    python = _install_python(folder / "python", folder / "root")
    install_arm_wheels(folder / "cuda", "nvidia-cuda-nvrtc-cu12==12.6.*")
    libraries = folder / "cuda/nvidia/cuda_nvrtc/lib"
    build_host_driver(libraries, compiler=_COMPILER)
    compilers = dict.fromkeys(("CC", "CXX"), _COMPILER) | {"CFLAGS": "", "CXXFLAGS": ""}
    linkers = dict.fromkeys(("LDSHARED", "LDCXXSHARED"), f"{_COMPILER} -shared")
    fork_safe = {"G_SLICE": "always-malloc"}  # else a forked QEMU can hang on a lock of GLib's
    return python, host_environment(libraries, "12060", **compilers, **linkers, **fork_safe)
