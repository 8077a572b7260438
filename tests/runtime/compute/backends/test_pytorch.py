import io
import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from making import colour_bars, tiny_bundle
from PIL import Image
from torch import nn

from adventrt.runtime import Predictor
from adventrt.runtime.bundle import TORCH_PROGRAM, Bundle, sha256
from adventrt.runtime.compute.backends.pytorch import load_network

CPU = torch.device("cpu")
RGB = torch.tensor(np.random.default_rng(0).integers(0, 256, (1, 64, 96, 3), np.uint8))


def with_program(module):
    bundle, content = Bundle.open(tiny_bundle("bundle")), io.BytesIO()
    torch.export.save(torch.export.export(module.eval(), (torch.zeros(1, 3, 64, 96),)), content)
    (bundle.path / TORCH_PROGRAM).write_bytes(content.getvalue())
    bundle = replace(bundle, sha256=bundle.sha256 | {TORCH_PROGRAM: sha256(content.getvalue())})
    bundle.save_manifest()
    return bundle


class Awkward(nn.Module):
    """It records a device, types and a layout, writes in place, and ends as a detector does."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.stem, self.head = nn.Conv2d(3, 4, 4, 4), nn.Linear(4, 4)
        self.positions = torch.rand(1, 4, 16, 24)
        self.register_buffer("anchors", 4000 + torch.rand(16 * 24, 4))

    def forward(self, rgb):
        features = self.stem(rgb / 255) + self.positions.float().to(rgb.dtype)
        features[:, :2] += torch.ones(16, 24, device=rgb.device)
        return self.head(features.view(1, -1).view(4, -1).T) + self.anchors


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_all_that_a_program_recorded_moves_to_the_device(dtype):
    network = load_network(with_program(Awkward()), torch.device("meta"), dtype)
    assert network(RGB.to("meta")).is_meta


def test_layers_run_in_fp16_and_what_follows_them_in_fp32():
    module = Awkward()
    bundle, expected = with_program(module), module(RGB.permute(0, 3, 1, 2).contiguous().float())
    assert (load_network(bundle, CPU, torch.float32)(RGB) - expected).abs().max() < 5e-4
    half = load_network(bundle, CPU, torch.float16)
    with torch.profiler.profile(record_shapes=True) as profile:
        corners = half(RGB)
    layers = [e for e in profile.events() if e.name in ("aten::conv2d", "aten::linear")]
    assert [event.input_dtypes[:2] for event in layers] == [["c10::Half"] * 2] * 2
    assert (corners - expected).abs().max() < 0.01  # FP16's step at 4000 is 2


def test_infer_labels_a_folder_with_neither_pyav_nor_tensorrt():
    strongest_channel = nn.Conv2d(3, 3, 1, 4, bias=False)
    strongest_channel.weight.data = torch.eye(3)[..., None, None] / 16
    with_program(strongest_channel)
    Path("frames").mkdir()
    for index in range(2):
        Image.fromarray(colour_bars()).save(f"frames/{index}.png")
    absent = dict.fromkeys(["av", "tensorrt", "tensorrt_rtx", "onnxruntime"])
    code = f"import sys; sys.modules.update({absent}); from adventrt.cli import main; main()"
    options = ["--model", "bundle", "--backend", "torch", "--json"]
    command = [sys.executable, "-c", code, "infer", "frames", "--out", "out", *options]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    summary = json.loads(done.stdout)
    assert (summary["frames"], summary["backend"]) == (2, "torch")
    with Predictor("bundle", device="cpu", backend="onnxruntime") as predictor:
        expected = predictor.predict(colour_bars()).mean_entropy
    lines = map(json.loads, Path("out/frames.jsonl").read_text().splitlines())
    assert [line["mean_entropy"] for line in lines] == pytest.approx([expected] * 2, abs=1e-4)
