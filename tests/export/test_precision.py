from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from making import chain_graph, tiny_bundle
from onnx import TensorProto, numpy_helper
from PIL import Image

from adventrt.export import drafts, export, exporting, precision
from adventrt.export.comparing import expected_of
from adventrt.export.gates import gate_for, misses
from adventrt.export.graphs import layer_precisions, producers, tensor_types
from adventrt.export.half import has_half, to_half, to_single
from adventrt.export.int8 import quantise
from adventrt.export.parity import run_graph
from adventrt.export.ranges import measure_ranges
from adventrt.export.samples import Sample, gather_samples
from adventrt.runtime import AdventrtError, Predictor
from adventrt.runtime.bundle import Bundle
from adventrt.runtime.compute.engine_builder import EngineBuildError
from adventrt.runtime.frames import Size
from adventrt.train import evaluate

EYE = np.eye(3)
WHITE = np.full((64, 96, 3), 255, np.uint8)


def test_the_cpu_check_sees_fp16_overflow():
    model = chain_graph(Size(96, 64), [EYE * 1000, EYE / 16000], 4)
    assert np.isfinite(run_graph(model, "any")(WHITE)).all()
    assert not np.isfinite(run_graph(to_half(model, []), "any")(WHITE)).any()


def test_layers_that_would_overflow_stay_fp32_so_extreme_frames_stay_finite():
    report = export(tiny_bundle("loud", [EYE * 1000, EYE / 16000, EYE]), precision="fp16")
    assert report["receipt"]["layers"] == {"fp32": 2, "fp16": 1}
    with Predictor(report["bundle"], device="cpu") as predictor:
        for sample in gather_samples(None, predictor.interface).extremes:
            result = predictor.predict(sample.rgb)
            assert (
                result.labels.max() < 3 and 0 <= result.entropy.min() <= result.entropy.max() <= 1
            )


def test_a_precision_that_is_not_in_the_graph_is_an_error(bundle, monkeypatch):
    monkeypatch.setattr(precision, "to_half", lambda model, keep: model)
    with pytest.raises(AdventrtError, match=r"no layer .* fp16"):
        export(bundle, precision="fp16")


def bars():
    """Three strong colours, which leave no near-ties for INT8 to turn."""
    picture = np.kron(np.uint8(60 + 140 * EYE)[None], np.ones((64, 32, 1), np.uint8))
    Image.fromarray(picture).save("bars.png")
    return "bars.png"


def test_the_layer_that_quantises_badly_is_found_and_left_out():
    # The middle layer reads a tensor whose last channel is a thousand times the others.
    spread, gather = np.vstack([EYE, [1000] * 3]), np.hstack([EYE, np.zeros((3, 1))])
    weights = [EYE, EYE, spread, gather / 64, EYE]
    report = export(tiny_bundle("uneven", weights), precision="int8", frames=bars())
    model = onnx.load(Path(report["bundle"], "model.onnx"))
    made_by = producers(model)
    quantised = {n.name for n in model.graph.node if n.op_type == "Conv" and n.input[1] in made_by}
    assert "conv0" in quantised and not {"conv2", "conv3"} & quantised


@pytest.mark.parametrize("stride", [1, 4, 16])
def test_the_gate_is_by_class_at_any_stride(stride, bundle):
    logits = np.zeros((3, 256 // stride, 384 // stride), np.float32)
    logits[0], logits[1, : 16 // stride, : 32 // stride] = 20, 80
    lost = logits * np.float32([1, 0, 1])[:, None, None]
    interface = replace(Bundle.open(bundle).interface, input_size=Size(384, 256))
    check = expected_of(lambda _: logits, [Sample(WHITE)] * 20, interface).compare(lambda _: lost)
    assert check.label_agreement > 0.98
    assert check.class_cells["red"] == pytest.approx(20 * 256 * 384 / max(stride, 8) ** 2, rel=0.02)
    missed = misses(check, gate_for("segment", "int8"))
    assert [miss[:21] for miss in missed] == ["green's lost IoU is 1"]


def int8_over_fp16(keep_until):
    model = chain_graph(Size(96, 64), [EYE, EYE, EYE, EYE / 16], 4)
    ranges = measure_ranges(model, [Sample(WHITE)])
    quantised = quantise(model, ranges, ["conv0", "conv1", "conv2"], "tensorrt")
    names = [node.name for node in quantised.graph.node]
    return to_half(quantised, names[: names.index(keep_until) + 1] if keep_until else [])


@pytest.mark.parametrize("keep_until", [None, "conv0", "conv1"])
def test_int8_over_fp16_has_no_idle_cast_and_its_layers_are_counted(keep_until):
    model = int8_over_fp16(keep_until)
    assert layer_precisions(model) == {"int8": 3, "fp16": 1}
    single = to_single(model)
    assert layer_precisions(single) == {"int8": 3, "fp32": 1} and not has_half(single)
    for graph in (model, single):
        types, made_by = tensor_types(graph), producers(graph)
        for node in graph.graph.node:
            assert node.op_type != "Cast" or types[node.input[0]] != types[node.output[0]]
            if node.name in ("conv0", "conv1", "conv2"):
                assert {made_by[name].op_type for name in node.input} == {"DequantizeLinear"}
        assert run_graph(graph, "tensorrt")(WHITE) == pytest.approx(255 / 16, rel=0.01)


@pytest.mark.parametrize("in_place", [False, True])
def test_int8_lies_over_fp32_where_it_does_not_build_over_fp16(in_place, monkeypatch, caplog):
    pytest.importorskip("tensorrt_rtx")
    build_engine = drafts.build_engine

    def as_on_an_orin(bundle, *arguments):
        if has_half(onnx.load(bundle.path / "model.onnx")):
            raise EngineBuildError("no implementation")
        return build_engine(bundle, *arguments)

    model, options = tiny_bundle("plain", [EYE, EYE / 16]), {"precision": "int8", "frames": bars()}
    if in_place:
        model, options = export(model, trt=True, **options)["bundle"], {}
    monkeypatch.setattr(drafts, "build_engine", as_on_an_orin)
    report = export(model, trt=True, **options)
    bundle = Bundle.open(report["bundle"])
    assert "over FP32" in bundle.receipt["notes"]["int8"] and "over FP32" in caplog.text
    assert bundle.precision == "int8" and "int8" in bundle.receipt["layers"]
    assert not has_half(onnx.load_from_string(bundle.read("model.onnx")))
    assert list(bundle.path.glob("engines/*")) == [Path(report["engine"])]


def test_calibrating_on_black_frames_fails_the_gate(clip, monkeypatch):
    def in_the_dark(*arguments, **options):
        samples = gather_samples(*arguments, **options)
        return replace(samples, calibration=[Sample(x.rgb // 64) for x in samples.calibration])

    monkeypatch.setattr(exporting, "gather_samples", in_the_dark)
    with pytest.raises(AdventrtError, match="misses its gate"):
        export(tiny_bundle("plain", [EYE, EYE / 16]), precision="int8", frames=clip)


def test_samples_span_the_clip_and_checks_use_other_frames(bundle):
    from making import write_video

    frames = np.zeros((300, 64, 96, 3), np.uint8)
    frames[:, :, :48], frames[:, :, 48:] = 255, (np.arange(300) * 2 // 3)[:, None, None, None]
    samples = gather_samples(write_video("ramp.mp4", frames), Bundle.open(bundle).interface)
    calibration, check = (
        [int(f.rgb[0, -1, 0]) for f in s] for s in (samples.calibration, samples.check)
    )
    assert len(calibration) == len(check) == 16 and not set(calibration) & set(check)
    assert min(calibration) < 5 and max(check) > 190


def test_each_target_gets_its_own_placement():
    bundle = Bundle.open("starter")
    model = onnx.load_from_string(bundle.read("model.onnx"))
    ranges = measure_ranges(model, gather_samples(None, bundle.interface).calibration)
    layers = [node.name for node in model.graph.node if node.op_type == "Conv"]

    for_cpu = quantise(model, ranges, layers, "cpu")
    weights = [numpy_helper.to_array(t) for t in for_cpu.graph.initializer if len(t.dims) == 4]
    assert max(np.abs(w).max() for w in weights if w.dtype == np.int8) <= 64

    for_trt = quantise(model, ranges, layers, "tensorrt")
    made_by, types = producers(for_trt), tensor_types(for_trt)
    constants = {t.name: numpy_helper.to_array(t) for t in for_trt.graph.initializer}
    assert layer_precisions(for_cpu) == layer_precisions(for_trt) == {"int8": len(layers)}
    for node in for_trt.graph.node:
        sources = [made_by[name].op_type for name in node.input if name in made_by]
        if node.op_type == "QuantizeLinear":
            assert types[node.output[0]] == TensorProto.INT8 and not constants[node.input[2]].any()
        elif node.op_type == "Add" and "Conv" in sources:
            assert sorted(sources) == ["Conv", "DequantizeLinear"]


def test_int8_keeps_the_starter_model_s_score(shared):
    data = shared / "data"
    report = export("starter", precision="int8", frames=data / "real-train")
    before, after = (evaluate(m, data=data / "real-val") for m in ("starter", report["bundle"]))
    assert report["target"] == "cpu" and before["miou"] - after["miou"] <= 0.007
