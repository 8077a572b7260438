"""Stand-ins for NVIDIA's shared libraries."""

import os
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

from making import ROOT

# The only reasons for which a GPU test may skip on the host driver.
_EXPECTED_SKIP = re.compile(
    "needs a real GPU|no model.pt2|only TensorRT has|no file of its own|ADVENTRT_DATA does not"
)


def _refusing_stubs(folder, module, pattern):
    """A source file that defines each matching symbol that `module` imports, so that it loads."""
    listing = subprocess.run(["nm", "-Du", module], capture_output=True, text=True, check=True)
    names = re.findall(rf" U ({pattern})$", listing.stdout, re.MULTILINE)
    source = folder / "stubs.cpp"
    source.write_text(
        "".join(f'extern "C" __attribute__((weak)) int {n}() {{ return 801; }}\n' for n in names)
    )
    return source


def _link(folder, name, *sources, compiler="g++"):
    flags = ["-std=c++17", "-O2", "-shared", "-fPIC", f"-Wl,-soname,{name},-Bsymbolic"]
    subprocess.run([compiler, *flags, *sources, "-o", folder / name], check=True)


def build_host_driver(folder, linked_module=None, compiler="g++"):
    stubs = [_refusing_stubs(folder, linked_module, r"cu\w+")] if linked_module else []
    _link(folder, "libcuda.so.1", ROOT / "cpp_ops/testing/driver.cpp", *stubs, compiler=compiler)


def host_environment(folder, cuda="13020", **more):
    """For a process that takes the host driver in `folder` as its GPU."""
    return os.environ | {"LD_LIBRARY_PATH": str(folder), "ADVENTRT_HOST_DRIVER": cuda, **more}


def assert_gpu_suite_passes(environment):
    """A missing library must not turn the suite into skips that pass."""
    report = Path("gpu-suite.xml").resolve()
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/gpu"]
    done = subprocess.run(
        [*command, f"--junitxml={report}"],
        cwd=ROOT,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-2000:]
    cases = ElementTree.parse(report).findall(".//testcase")
    skips = [skip.get("message") for case in cases for skip in case.findall("skipped")]
    assert not [reason for reason in skips if not _EXPECTED_SKIP.search(reason)], done.stdout
    assert len(skips) < len(cases) / 2, done.stdout
    print(done.stdout)


def build_empty_tensorrt(folder, bindings, major):
    """Enough for TensorRT's Python bindings to import and show their signatures."""
    stubs = _refusing_stubs(folder, bindings, r"\w+_INTERNAL|(?:get|init)\w*(?:Plugin|Nv)\w+")
    for name in ("nvinfer", "nvinfer_plugin", "nvonnxparser"):
        _link(folder, f"lib{name}.so.{major}", stubs)
