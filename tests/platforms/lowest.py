"""`make test-lowest`: Python 3.10, no PyTorch, and the lowest version of each board library."""

import json
import subprocess
import sys

import pytest
import tomllib
from environments import copy_checkout, make_environment, uv
from making import ROOT
from native import build_host_driver, host_environment
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

EXTRAS = ("export", "jetpack6", "ros", "driver12")
ON_THE_CPU = [
    "tests/runtime/commands/test_infer.py",
    "tests/runtime/compute/backends/test_ort.py",
    "tests/runtime/media",
    "tests/runtime/monitor",
    "tests/runtime/results/test_outputs.py",
    "tests/runtime/test_predictor.py",
    "tests/export/test_precision.py",
]
ON_THE_HOST_DRIVER = ["tests/gpu/test_kernels.py", "tests/gpu/test_back_ends.py"]


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    folder = copy_checkout(tmp_path_factory.mktemp("lowest") / "checkout")
    install = ["pip", "install", "--python", make_environment(folder / ".venv", "3.10")]
    extras = [f"--extra={name}" for name in EXTRAS]
    uv(*install, "--resolution", "lowest-direct", "-r", folder / "pyproject.toml", *extras)
    uv(*install, "--no-deps", "--editable", folder)
    uv(*install, "pytest", "hypothesis", "mcap-ros2-support", "playwright")
    return folder


def test_each_library_is_at_its_lower_bound(checkout):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lines = [line for name in EXTRAS for line in project["optional-dependencies"][name]]
    listing = [sys.executable, "-m", "uv", "pip", "list", "--format=json", "-p", checkout / ".venv"]
    installed = {
        row["name"]: row["version"] for row in json.loads(subprocess.check_output(listing))
    }
    for wanted in map(Requirement, [*project["dependencies"], *lines]):
        applies = not wanted.marker or wanted.marker.evaluate({"python_version": "3.10"})
        if applies and wanted.name != "adventrt":
            (bound,) = (Version(s.version) for s in wanted.specifier if s.operator == ">=")
            assert Version(installed[canonicalize_name(wanted.name)]) == bound, wanted


def run_tests(checkout, paths, environment=None):
    command = [checkout / ".venv/bin/python", "-m", "pytest", "-q", "-p", "without_pytorch", *paths]
    subprocess.run(command, cwd=checkout, env=environment, check=True)


def test_the_runtime_works_on_the_cpu(checkout):
    run_tests(checkout, ON_THE_CPU)


def test_the_gpu_pipeline_works_on_a_driver_for_cuda_12_6(checkout, tmp_path):
    build_host_driver(tmp_path)
    run_tests(checkout, ON_THE_HOST_DRIVER, host_environment(tmp_path, "12060"))
