import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from making import ROOT, tiny_bundle
from measuring import seeded_deeplab
from PIL import Image

from adventrt.export import export, precision
from adventrt.runtime import AdventrtError, Predictor
from adventrt.runtime.frames import Size
from adventrt.train import evaluate
from adventrt.train.checkpoints import load_checkpoint
from adventrt.train.data.streets import draw_street


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    return seeded_deeplab(tmp_path_factory.mktemp("published") / "advent.pth")


@pytest.fixture(scope="module")
def resnet(tmp_path_factory, streets):
    from adventrt.train import train

    out = tmp_path_factory.mktemp("resnet") / "run"
    settings = {"pretrained": False, "size": "128x64", "steps": 60, "batch": 4, "lr": 2e-3}
    train(source=streets / "clear", arch="resnet18", out=out, **settings)
    return out


@pytest.mark.parametrize("size", ["128x64", "131x77"])
@pytest.mark.parametrize("source", ["run", "published"])
def test_even_and_odd_sizes_agree_with_pytorch_at_every_border(source, size, request):
    path = request.getfixturevalue(source)
    bundle = export(path, size=size)["bundle"]
    network = load_checkpoint(path).network
    rgb = draw_street(Size.parse(size), 5, fog=False)[0]
    with torch.no_grad():
        logits = network(torch.tensor(rgb).permute(2, 0, 1)[None].float())[0]
    full = torch.nn.functional.interpolate(
        logits, rgb.shape[:2], mode="bilinear", align_corners=network.align_corners
    )[0]
    with Predictor(bundle, device="cpu") as predictor:
        result = predictor.predict(rgb)
    expected = torch.special.entr(full.softmax(0)).sum(0).numpy() / np.log(len(full))
    assert np.abs(result.entropy - expected).max() < 1e-3
    same = result.labels == full.argmax(0).numpy()
    assert min(border.mean() for border in (same[0], same[-1], same[:, 0], same[:, -1])) > 0.98

    content = Path(bundle, "model.onnx").read_bytes()
    model = onnx.load_from_string(content)
    onnx.checker.check_model(model, full_check=True)
    assert [(o.domain, o.version) for o in model.opset_import] == [("", 19)]
    assert not {"BatchNormalization", "Div"} & {node.op_type for node in model.graph.node}
    assert b"layer5" not in content and os.fsencode(ROOT) not in content


def test_the_reference_checkpoint_is_reproduced(shared):
    subprocess.run([sys.executable, shared / "reference/make_checkpoint.py", "a.pth"], check=True)
    expected = np.load(shared / "reference/advent_expected.npz")
    network = load_checkpoint("a.pth").network
    keys = dict(
        x.split("\t") for x in (shared / "reference/advent_keys.tsv").read_text().splitlines()
    )
    assert set(keys) == set(network.state_dict())
    rgb = torch.tensor(expected["rgb"]).permute(2, 0, 1)[None].float()
    with torch.no_grad():
        heads = network.heads((rgb - network.mean).flip(1), auxiliary=True)
    for head, name in zip(heads, ("logits", "aux_logits"), strict=True):
        assert np.abs(head[0].numpy() - expected[name]).max() < 1e-3
    with Predictor(export("a.pth", size="320x192")["bundle"], device="cpu") as predictor:
        result = predictor.predict(expected["rgb"])
    assert predictor.classes[13] == "car"
    assert (result.labels == expected["labels"]).mean() >= 0.999
    assert np.abs(result.entropy - expected["entropy"]).max() < 1e-3


def test_untrained_head_branches_are_left_out_of_an_import(published):
    state = torch.load(published)
    for branch in (2, 3):
        state[f"layer6.conv2d_list.{branch}.weight"].normal_(0, 0.01)
    torch.save(state, "adaptsegnet.pth")
    for path, used in (("adaptsegnet.pth", [True, True, False, False]), (published, [True] * 4)):
        head = load_checkpoint(path).network.layer6.conv2d_list
        assert [bool(branch.weight.any() or branch.bias.any()) for branch in head] == used


def test_a_pickle_that_would_run_code_is_refused():
    class Payload:
        def __reduce__(self):
            return Path.touch, (Path("ran"),)

    torch.save({"conv1.weight": Payload()}, "foreign.pth")
    with pytest.raises(AdventrtError, match="not an ADVENT"):
        export("foreign.pth")
    assert not Path("ran").exists()


@pytest.fixture
def vgg(streets):
    from adventrt.train import train

    settings = {"pretrained": False, "size": "64x64", "steps": 2, "lr": 0.1, "method": "source"}
    return train(source=streets / "clear", arch="deeplabv2-vgg16", **settings)["run"]


@pytest.mark.parametrize("source", ["run", "resnet", "vgg", "published"])
def test_tensorrt_builds_each_architecture_in_each_precision(source, streets, request):
    pytest.importorskip("tensorrt_rtx")
    path = request.getfixturevalue(source)
    if source == "published":  # random weights leave near-ties everywhere, and a long search
        state, path = torch.load(path), "confident.pth"
        state["layer6.conv2d_list.0.bias"][0] = 100
        torch.save(state, path)
    plain = export(path, size="128x64", trt=True, precision="fp32")
    assert Path(plain["engine"]).stat().st_size > 10**6
    for lower in (None, "int8"):
        report = export(plain["bundle"], trt=True, precision=lower, frames=streets / "fog")
        layers = report["receipt"]["layers"]
        assert (report["precision"], report["target"]) == (lower or "fp16", "tensorrt")
        assert layers[report["precision"]] >= sum(layers.values()) / 3
        assert Path(report["engine"]).stat().st_size > 10**6


def test_an_ensemble_is_one_bundle_with_the_mean_of_the_logits(run, resnet, streets):
    report = export(run, resnet, torch=True)
    assert set(report["receipt"]["checks"]) == {"model.onnx", "model.pt2"}
    rgb = draw_street(Size(200, 100), 9, fog=False)[0]
    expected = np.mean([load_checkpoint(member).logits(rgb) for member in (run, resnet)], axis=0)
    for backend in ("onnxruntime", "torch"):
        with Predictor(report["bundle"], device="cpu", backend=backend) as predictor:
            assert np.abs(predictor.logits(rgb) - expected).max() < 1e-3
    scores = [
        evaluate(*m, data=streets / "fog")["miou"] for m in ([run, resnet], [report["bundle"]])
    ]
    assert scores[0] == pytest.approx(scores[1], abs=1e-3)


def test_a_bundle_in_the_right_precision_takes_its_engine_in_place(bundle, clip):
    pytest.importorskip("tensorrt_rtx")
    half = export(bundle, precision="fp16", frames=clip, notice="ours")["bundle"]
    before = Path(half, "model.onnx").read_bytes()
    report = export(half, trt=True)
    assert report["bundle"] == half and Path(half, "model.onnx").read_bytes() == before
    manifest = json.loads(Path(half, "model.json").read_text())
    assert (manifest["notice"], manifest["receipt"]["frames"]) == ("ours", "real")
    assert Path(report["engine"]).parent == Path(half, "engines")
    assert "engine" in manifest["receipt"]["unchecked"] or len(manifest["receipt"]["checks"]) == 2


def test_an_export_that_misses_its_gate_leaves_no_bundle_and_spares_the_old_one(
    bundle, monkeypatch
):
    export(bundle, out="old", precision="fp16")
    before = Path("old/model.json").read_text()
    swapped = onnx.load(tiny_bundle("swapped", [np.eye(3)[::-1] / 16]) / "model.onnx")
    monkeypatch.setattr(precision.Lowering, "fitted", swapped)
    for out in ("new/deeper", "old"):
        with pytest.raises(AdventrtError, match="misses its gate"):
            export(bundle, out=out, precision="fp16", overwrite=True)
    assert sorted(os.listdir()) == ["old", "swapped"]
    assert Path("old/model.json").read_text() == before


def test_requests_that_cannot_be_met_are_refused(bundle, clip):
    half = export(bundle, precision="fp16")["bundle"]
    Path("black").mkdir()
    Image.new("RGB", (96, 64)).save("black/0.png")
    for model, options, message in (
        (bundle, {"precision": "int8"}, "add --frames"),
        (bundle, {"precision": "int8", "frames": "black"}, "only blank frames"),
        (bundle, {"torch": True}, "--torch cannot rebuild .* not one of adventrt's networks"),
        (bundle, {"size": "64x64"}, "fixed at 96x64"),
        (bundle, {"out": half}, "--overwrite"),
        (half, {"precision": "int8", "frames": clip}, "already fp16"),
        ("nowhere", {}, "does not exist"),
    ):
        with pytest.raises(AdventrtError, match=message):
            export(model, **options)
