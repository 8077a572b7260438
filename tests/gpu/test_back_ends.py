from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from adventrt.runtime import AdventrtError, Predictor, infer


@pytest.fixture
def ort(backend):
    from adventrt.runtime.compute.backends import ort

    return ort


only_onnxruntime = pytest.mark.parametrize("backend", ["onnxruntime"], indirect=True)


@only_onnxruntime
def test_a_provider_that_loads_and_cannot_run_is_refused_at_once(ort, bundle, monkeypatch):
    def run(self):
        raise RuntimeError("cuDNN is unavailable")

    monkeypatch.setattr(ort._BoundSession, "run", run)
    with pytest.raises(AdventrtError, match=r"trial run \(cuDNN is unavailable\); install"):
        Predictor(bundle, device="cuda", backend="onnxruntime")


@only_onnxruntime
def test_loading_the_provider_prints_nothing_into_json(ort, bundle, monkeypatch, capsys):
    preload = ort.onnxruntime.preload_dlls
    monkeypatch.setattr(ort.onnxruntime, "preload_dlls", lambda: print("Failed") or preload())
    Predictor(bundle, device="cuda", backend="onnxruntime").close()
    assert capsys.readouterr().out == ""


def test_the_starter_labels_real_footage_alike_on_the_gpu_and_the_cpu(shared):
    pytest.importorskip("av")
    clip, labels = shared / "data/videos/highway-720p.mp4", {}
    for device in ("cuda", "cpu"):
        infer(clip, model="starter", out=device, device=device, save="labels", max_frames=3)
        files = sorted(Path(device, "labels").glob("*.png"))
        labels[device] = np.stack([Image.open(file) for file in files])
    assert labels["cuda"].shape == (3, 720, 1280)
    assert (labels["cuda"] == labels["cpu"]).mean() >= 0.995
