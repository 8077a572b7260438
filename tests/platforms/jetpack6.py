"""`make test-jetpack6`: the steps of docs/deployment.md, on an emulated Orin.

It needs micromamba, qemu-aarch64 and aarch64-linux-gnu-g++.
"""

import json
import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from emulated_board import build_board, install_arm_wheels
from environments import copy_checkout
from making import colour_bars, tiny_bundle, write_video
from PIL import Image

from adventrt.cpp_ops import resize
from adventrt.runtime import infer


@dataclass
class Board:
    folder: Path
    environment: dict

    def run(self, program, *arguments):
        command = [self.folder / "venv/bin" / program, *arguments]
        return subprocess.run(command, env=self.environment, capture_output=True, text=True)

    def pip_install(self, *arguments):
        return self.run("python", "-m", "pip", "install", "--no-compile", *arguments)

    def adventrt(self, *arguments):
        done = self.run("adventrt", *arguments, "--json")
        print(done.stderr, done.stdout)
        assert done.returncode == 0
        return json.loads(done.stdout)


@pytest.fixture(scope="module")
def new_board(tmp_path_factory):
    folder = tmp_path_factory.mktemp("orin")
    python, environment = build_board(folder)
    venv = [python, "-m", "venv", "--system-site-packages", "--without-pip", folder / "venv"]
    subprocess.run(venv, check=True)
    copy_checkout(folder / "checkout")
    return Board(folder, environment)


@pytest.fixture(scope="module")
def with_its_own_pip(new_board):
    return new_board.pip_install(new_board.folder / "checkout")


@pytest.fixture(scope="module")
def board(new_board, with_its_own_pip):
    checkout = new_board.folder / "checkout"
    packages = new_board.folder / "venv/lib/python3.10/site-packages"
    install_arm_wheels(packages, "pip", "-r", checkout / "pyproject.toml", "--extra=jetpack6")
    done = new_board.pip_install(f"{checkout}[jetpack6]")
    assert done.returncode == 0, done.stdout + done.stderr
    return new_board


def test_the_system_s_pip_fails_and_names_the_cure(with_its_own_pip):
    assert with_its_own_pip.returncode and "pip install -U pip" in with_its_own_pip.stderr


def test_a_bare_import_of_onnxruntime_aborts_here_as_on_the_board(board):
    assert board.run("python", "-c", "import onnxruntime").returncode == -signal.SIGABRT


def test_doctor_passes(board):
    checks = {check["name"]: check for check in board.adventrt("doctor")["checks"]}
    for name in ("CPU inference", "Video", "Export", "TensorRT", "GPU", "GPU self-test, tensorrt"):
        assert checks[name]["ok"], checks[name]
    assert "NEON" in checks["CPU inference"]["detail"].upper()
    assert "sm_87" in checks["GPU"]["detail"] and "CUDA 12.6" in checks["GPU"]["detail"]


@pytest.fixture
def clip():
    return write_video("clip.mp4", [colour_bars()[:, 32:160:2] // 2 + n for n in range(4)])


def export_with_an_engine(board, precision, clip):
    options = ["--trt", "--precision", precision, "--frames", clip, "--out", "exported"]
    report = board.adventrt("export", tiny_bundle("bundle", [np.diag([3, 4, 5]) / 64]), *options)
    assert report["precision"] == precision and Path(report["engine"]).is_file()


def test_a_bundle_is_exported_and_labels_a_video_on_both_devices(board, clip):
    export_with_an_engine(board, "fp16", clip)
    labels = {}
    for device, backend in (("cuda", "tensorrt"), ("cpu", "onnxruntime")):
        options = ["--model", "exported", "--device", device, "--save", "labels,video"]
        summary = board.adventrt("infer", clip, *options, "--out", device)
        assert (summary["frames"], summary["backend"]) == (4, backend)
        labels[device] = np.asarray(Image.open(f"{device}/labels/000003.png"))
    assert len(np.unique(labels["cpu"])) > 1
    infer(clip, model="exported", device="cpu", save="labels", out="x86")
    on_x86 = np.asarray(Image.open("x86/labels/000003.png"))
    assert all((on_arm == on_x86).mean() >= 0.995 for on_arm in labels.values())


@pytest.mark.parametrize("shape", [(31, 45), (150, 211)])
def test_the_neon_resize_gives_what_this_processor_s_does(board, shape):
    rgb = np.random.default_rng(0).integers(0, 256, (67, 101, 3), np.uint8)
    np.save("rgb.npy", rgb)
    code = (
        "import numpy as np; from adventrt.cpp_ops import resize; "
        f"np.save('resized.npy', resize(np.load('rgb.npy'), {shape}, 'bicubic'))"
    )
    done = board.run("python", "-c", code)
    assert done.returncode == 0, done.stderr
    assert np.abs(np.load("resized.npy").astype(int) - resize(rgb, shape, "bicubic")).max() <= 1


def test_a_bundle_is_quantised(board, clip):
    export_with_an_engine(board, "int8", clip)
