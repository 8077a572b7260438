"""Map the repository root onto the `adventrt` namespace package and compile the CPU kernels."""

import sys
from glob import glob

from setuptools import Extension, __version__, find_namespace_packages, setup
from setuptools.command.build_py import build_py

LAYERS = ["cpp_ops*", "export*", "runtime*", "train*"]

# JetPack 6's pip lets the system's setuptools build this, which would install "UNKNOWN-0.0.0".
if int(__version__.split(".")[0]) < 77:
    sys.exit(
        f"setuptools {__version__} is too old to build adventrt, and an old pip is why it was "
        "used; run `pip install -U pip`, then install again"
    )


class BuildWithoutThisFile(build_py):
    def find_package_modules(self, package, package_dir):
        modules = super().find_package_modules(package, package_dir)
        return [module for module in modules if module[:2] != ("adventrt", "setup")]


subpackages = find_namespace_packages(include=LAYERS, exclude=["*__pycache__", "*.testing"])
setup(
    package_dir={"adventrt": "."},
    packages=["adventrt", *(f"adventrt.{name}" for name in subpackages)],
    cmdclass={"build_py": BuildWithoutThisFile},
    # The library has a plain C interface and never calls Python, so one wheel serves 3.10 and up.
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
    ext_modules=[
        Extension(
            "adventrt.cpp_ops._cpu_kernels",
            sources=sorted(glob("cpp_ops/csrc/cpu_*.cpp")),
            depends=sorted(glob("cpp_ops/csrc/*.h")),
            extra_compile_args=["-std=c++17", "-O3", "-g0", "-ffp-contract=fast", "-pthread"],
            extra_link_args=["-pthread"],
            py_limited_api=True,
        )
    ],
)
