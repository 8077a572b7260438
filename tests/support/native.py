"""Stand-ins for NVIDIA's shared libraries."""

import re
import subprocess
from importlib.util import find_spec
from pathlib import Path

from making import ROOT


def driver_module(package, pattern):
    spec = find_spec(package)
    return next(Path(spec.origin).parent.glob(pattern)) if spec else None


def _refusing_stubs(folder, module, pattern):
    """A source file that defines each matching symbol that `module` imports, so that it loads."""
    listing = subprocess.run(["nm", "-Du", module], capture_output=True, text=True, check=True)
    names = re.findall(rf" U ({pattern})$", listing.stdout, re.MULTILINE)
    source = folder / "stubs.cpp"
    source.write_text(
        "".join(f'extern "C" __attribute__((weak)) int {n}() {{ return 801; }}\n' for n in names)
    )
    return source


def _link(folder, name, *sources):
    flags = ["-std=c++17", "-O2", "-shared", "-fPIC", f"-Wl,-soname,{name},-Bsymbolic"]
    subprocess.run(["g++", *flags, *sources, "-o", folder / name], check=True)


def build_host_driver(folder, linked_module=None):
    stubs = [_refusing_stubs(folder, linked_module, r"cu\w+")] if linked_module else []
    _link(folder, "libcuda.so.1", ROOT / "cpp_ops/testing/driver.cpp", *stubs)


def build_empty_tensorrt(folder, bindings, major):
    """Enough for TensorRT's Python bindings to import and show their signatures."""
    stubs = _refusing_stubs(folder, bindings, r"\w+_INTERNAL|(?:get|init)\w*(?:Plugin|Nv)\w+")
    for name in ("nvinfer", "nvinfer_plugin", "nvonnxparser"):
        _link(folder, f"lib{name}.so.{major}", stubs)
