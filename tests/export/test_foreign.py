"""Graphs as other tools write them, each against an answer worked out in NumPy."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

from adventrt.cpp_ops import entropy_map, resize
from adventrt.export import export
from adventrt.export.foreign.description import Description
from adventrt.runtime import AdventrtError, Predictor
from adventrt.runtime.bundle import Bundle
from adventrt.runtime.compute.backends.ort import open_session
from adventrt.runtime.frames import Size
from adventrt.train.data.streets import draw_street

SIZE = Size(96, 64)
FRAME = draw_street(SIZE, 11, fog=False)[0]
MEAN, STD = (100, 120, 140), (50, 60, 70)
STATED = {"classes": "a,b,c,d", "mean": MEAN, "std": STD}
WEIGHTS = np.random.default_rng(0).normal(0, 0.3, (4, 3, 4, 4)).astype("f4")
FOUR_TIMES = np.float32([1, 1, 4, 4])
TENT = np.outer(*[1 - np.abs(np.arange(8) - 3.5) / 4] * 2).astype("f4")


def step(op_type, *constants, **attributes):
    return op_type, constants, attributes


def upsample(rule="half_pixel", mode="linear", scales=FOUR_TIMES):
    return step("Resize", "", scales, mode=mode, coordinate_transformation_mode=rule)


SOFTMAX, SIGMOID = step("Softmax", axis=1), step("Sigmoid")
ARGMAX, TO_NHWC = step("ArgMax", axis=1), step("Transpose", perm=[0, 2, 3, 1])


def model_file(
    after=(), before=(), *, channels=4, shape=(1, 3, 64, 96), kind="f4", weights="f4", opset=17
):
    """A convolution of stride 4 between two chains of nodes."""
    nodes, constants, name = [], [], "rgb"
    convolution = step("Conv", WEIGHTS[:channels].astype(weights), strides=[4, 4])
    for number, (op_type, values, attributes) in enumerate([*before, convolution, *after]):
        inputs = [x if isinstance(x, str) else f"c{number}_{i}" for i, x in enumerate(values)]
        constants += [
            numpy_helper.from_array(np.asarray(x), input_name)
            for x, input_name in zip(values, inputs, strict=True)
            if not isinstance(x, str)
        ]
        nodes.append(helper.make_node(op_type, [name, *inputs], [f"t{number}"], **attributes))
        name = f"t{number}"
    nodes[-1].output[0] = "logits"
    image = helper.make_tensor_value_info(
        "rgb", helper.np_dtype_to_tensor_dtype(np.dtype(kind)), shape
    )
    ends = [image], [helper.make_empty_tensor_value_info("logits")]
    graph = helper.make_graph(nodes, "theirs", *ends, constants)
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets)
    onnx.save(onnx.shape_inference.infer_shapes(model), "theirs.onnx")
    return "theirs.onnx"


def true_logits(mean=MEAN, std=STD, bgr=False, channels=4):
    values = (FRAME - np.float32(mean)) / np.float32(std)
    cells = values[..., :: -1 if bgr else 1].reshape(16, 4, 24, 4, 3)
    logits = np.einsum("yixjc,kcij->kyx", cells, WEIGHTS[:channels])
    return np.concatenate([0 * logits, logits]) if channels == 1 else logits


def logits_of(report):
    with Predictor(report["bundle"], device="cpu") as predictor:
        return predictor.logits(FRAME), predictor.interface.align_corners


def tent_convolution(weight, **attributes):
    return step("ConvTranspose", weight, strides=[4, 4], pads=[2] * 4, **attributes)


@pytest.mark.parametrize(
    ("after", "corners"),
    [
        ([], False),
        ([SOFTMAX], False),
        ([upsample("pytorch_half_pixel")], False),
        ([upsample("align_corners"), SOFTMAX], True),
        ([step("LogSoftmax", axis=1), upsample()], False),
        ([upsample(), SIGMOID], False),
        ([upsample("align_corners"), SOFTMAX, ARGMAX, step("Cast", to=TensorProto.UINT8)], True),
        ([TO_NHWC, upsample(scales=np.float32([1, 4, 4, 1])), step("Softmax")], False),
        ([upsample(), TO_NHWC, step("Reshape", [1, -1, 4]), step("Softmax")], False),
        ([upsample(), TO_NHWC, step("ArgMax", axis=3, keepdims=0), step("Cast", to=1)], False),
        ([step("Resize", "", "", [1, 4, 108, 192], mode="linear")], False),
        ([tent_convolution(np.tile(TENT, (4, 1, 1, 1)), group=4), SOFTMAX], False),
        ([tent_convolution(np.eye(4, dtype="f4")[..., None, None] * TENT), ARGMAX], False),
    ],
)
def test_a_graph_is_cut_back_to_its_smallest_logits(after, corners):
    logits, align_corners = logits_of(export(model_file(after), **STATED))
    assert logits == pytest.approx(true_logits(), abs=1e-3) and align_corners == corners


@pytest.mark.parametrize("real", [False, True])
@pytest.mark.parametrize(
    ("after", "size"),
    [
        ([upsample("asymmetric")], SIZE),
        ([upsample("asymmetric", "nearest")], SIZE),
        ([upsample(mode="cubic")], SIZE),
        ([SOFTMAX, upsample()], SIZE),
        ([tent_convolution(np.tile(TENT**2, (4, 1, 1, 1)), group=4)], SIZE),
        ([upsample(scales=np.float32([1, 1, 2, 2]))] * 2, Size(48, 32)),
        ([ARGMAX, step("Cast", to=1), upsample("asymmetric", "nearest")], SIZE),
    ],
)
def test_larger_logits_are_kept_where_our_upsampling_would_differ(after, size, real):
    Image.fromarray(FRAME).save("frame.png")
    report = export(model_file(after), frames="frame.png" if real else None, **STATED)
    logits, _ = logits_of(report)
    model = onnx.load("theirs.onnx")
    model.ir_version = 9
    planes = ((FRAME - np.float32(MEAN)) / np.float32(STD)).transpose(2, 0, 1)[None]
    own = open_session(model.SerializeToString()).run(None, {"rgb": planes})[0][0]
    labels = own[0] if len(own) == 1 else own.argmax(0)
    assert logits.shape[1:] == size.shape
    assert (entropy_map(logits, SIZE.shape)[0] == labels).mean() >= 0.999


@pytest.mark.parametrize(
    "after",
    [[upsample()], [upsample(), SIGMOID], [upsample(), SIGMOID, step("Greater", np.float32(0.5))]],
)
def test_one_channel_becomes_a_background_and_a_foreground(after):
    report = export(model_file(after, channels=1), **STATED | {"classes": "road"})
    assert logits_of(report)[0] == pytest.approx(true_logits(channels=1), abs=1e-3)
    assert Bundle.open(report["bundle"]).interface.classes == ("background", "road")


def test_probabilities_from_other_operators_are_not_taken_for_logits():
    hard = step("HardSigmoid", alpha=0.01)
    logits, _ = logits_of(export(model_file([hard], channels=1), **STATED | {"classes": "a,b"}))
    expected = 0.5 + 0.01 * true_logits(channels=1)[1]
    assert 1 / (1 + np.exp(-logits[1])) == pytest.approx(expected, abs=1e-4)


def test_a_weighted_sum_of_probabilities_is_not_taken_for_logits():
    halved = [SIGMOID, step("Mul", np.float32(0.5)), step("Add", "t2")]
    logits, _ = logits_of(export(model_file(halved, channels=1), **STATED | {"classes": "a,b"}))
    assert np.array_equal(logits.argmax(0), true_logits(channels=1).argmax(0))


TO_NCHW, TO_FLOAT = step("Transpose", perm=[0, 3, 1, 2]), step("Cast", to=1)


@pytest.mark.parametrize(
    ("form", "options"),
    [
        ({"shape": (1, 64, 96, 3), "before": [TO_NCHW]}, {}),
        ({"shape": ("n", 3, "h", "w")}, {"size": "96x64"}),
        ({"shape": ("n", "h", "w", "c"), "before": [TO_NCHW]}, {"size": "96x64"}),
        ({"shape": (2, 3, 64, 96)}, {}),
        ({"shape": (3, 64, 96), "before": [step("Unsqueeze", [0])]}, {}),
        ({"kind": "f2", "weights": "f2"}, {}),
        ({"kind": "f2", "before": [TO_FLOAT]}, {}),
        ({"kind": "f8", "before": [TO_FLOAT]}, {}),
        (
            {"kind": "u1", "shape": (1, 64, 96, 3), "before": [TO_NCHW, TO_FLOAT]},
            {"mean": 0, "std": 1},
        ),
        ({"opset": 6}, {}),
        ({"opset": 11, "after": [TO_NHWC, step("Softmax", axis=3)]}, {}),
        ({"opset": onnx.defs.onnx_opset_version(), "after": [upsample()]}, {}),
    ],
)
def test_each_form_of_input_gives_the_same_logits_and_builds(form, options):
    pytest.importorskip("tensorrt_rtx")
    stated = STATED | options
    report = export(model_file(**form), trt=True, precision="fp32", **stated)
    expected = true_logits(stated["mean"], stated["std"])
    assert logits_of(report)[0] == pytest.approx(expected, abs=0.01)
    assert report["receipt"]["layers"] == {"fp32": 1} and Path(report["engine"]).exists()


@pytest.mark.parametrize(
    ("opset", "last"),
    [
        (7, step("Upsample", mode="linear", scales=[1.0, 1, 4, 4])),
        (9, step("Upsample", FOUR_TIMES)),
        (10, step("Resize", FOUR_TIMES, mode="linear")),
        (23, step("Gelu")),
    ],
)
def test_operators_of_other_opsets_keep_their_meaning(opset, last):
    receipt = export(model_file([last], opset=opset), **STATED)["receipt"]
    assert receipt["checks"]["model.onnx"]["entropy_error_max"] < 1e-4


@pytest.mark.parametrize("amounts", [(np.float32([2, 2]),), ("", [32, 48])])
def test_a_resize_of_named_axes_runs_in_int8(amounts):
    resize_two = step("Resize", "", *amounts, mode="linear", axes=[2, 3])
    strong = step("Conv", 9 * np.eye(4, dtype="f4")[..., None, None], np.float32([99, 0, 0, 0]))
    Image.fromarray(FRAME).save("frame.png")
    file = model_file([step("Relu"), resize_two, strong], opset=19)
    report = export(file, precision="int8", frames="frame.png", **STATED)
    assert report["receipt"]["layers"] == {"int8": 2} and logits_of(report)[0].shape == (4, 32, 48)


@settings(max_examples=10)
@given(
    st.tuples(*[st.integers(0, 255)] * 3),
    st.tuples(*[st.integers(20, 255)] * 3),
    st.booleans(),
    st.booleans(),
)
def test_mean_and_std_are_in_rgb_order_whether_or_not_they_fold(mean, std, bgr, folds):
    before = [] if folds else [step("Neg"), step("Neg")]
    report = export(model_file(before=before), classes="a,b,c,d", mean=mean, std=std, bgr=bgr)
    assert logits_of(report)[0] == pytest.approx(true_logits(mean, std, bgr), abs=1e-3)


def test_external_weights_a_file_of_classes_and_a_choice_of_outputs():
    model = onnx.load(model_file([step("Neg")]))
    model.graph.output.append(helper.make_tensor_value_info("t0", 1, [1, 4, 16, 24]))
    Path("models").mkdir()
    onnx.save(model, "models/Two.ONNX", save_as_external_data=True, location="w", size_threshold=0)
    Path("names.txt").write_bytes(b"\xef\xbb\xbfa\r\nb b \r\nc\r\nd\r\n\r\n")
    stated = STATED | {"classes": "names.txt", "resize": "bicubic"}
    with pytest.raises(AdventrtError, match=r"--output one of logits .* t0"):
        export("models/Two.ONNX", **stated)
    report = export("models/Two.ONNX", output="t0", **stated)
    interface = Bundle.open(report["bundle"]).interface
    assert (interface.classes, interface.resize_filter) == (("a", "b b", "c", "d"), "bicubic")
    assert logits_of(report)[0] == pytest.approx(true_logits(), abs=1e-3)
    Path("models/w").unlink()
    with pytest.raises(AdventrtError, match="file of weights"):
        export("models/Two.ONNX", output="t0", **stated)


@pytest.mark.parametrize(
    ("form", "options", "message"),
    [
        ({}, {"classes": "a,b,c"}, "scores 4 classes, and --classes names 3"),
        ({"after": [upsample(), ARGMAX]}, {"classes": "a,b"}, "scores 4 classes"),
        ({"channels": 1}, {}, "one channel"),
        ({}, {"classes": None}, "--classes"),
        ({}, {"classes": "missing.txt"}, "does not exist"),
        ({}, {"std": None}, "never guessed"),
        ({}, {"mean": "0.485,0.456,0.406", "std": "0.229,0.224,0.225"}, "multiply both by 255"),
        ({}, {"size": "64x64"}, "fixed at 96x64"),
        ({}, {"output": "nope"}, "no output 'nope'"),
        ({}, {"torch": True}, "is an ONNX file"),
        ({"shape": (1, 3, "h", "w")}, {}, "give --size"),
        ({"shape": (1, 1, 64, 96)}, {}, "three colours"),
        ({"kind": "u1", "before": [TO_FLOAT]}, {}, "--mean 0 --std 1"),
        ({"after": [step("GlobalAveragePool"), step("Flatten")]}, {}, "no logits to find"),
        ({"after": [ARGMAX, step("Mul", 60)]}, {}, "no logits to find"),
        ({"after": [SOFTMAX, step("Mul", np.float32(255))]}, {}, "scales or adds up"),
        (
            {"channels": 1, "after": [SIGMOID, step("Mul", np.float32(255))]},
            {"classes": "a,b"},
            "scales or adds up",
        ),
        ({"after": [step("Gelu", domain="com.microsoft")]}, {}, "outside the ONNX"),
        (
            {"channels": 1, "after": [SIGMOID, step("Greater", np.float32(0.9))]},
            {"classes": "a,b"},
            "no logits in it give its own answer",
        ),
    ],
)
def test_a_refusal_gives_its_reason_and_writes_nothing(form, options, message):
    with pytest.raises(AdventrtError, match=message):
        export(model_file(**form), **STATED | options)
    assert os.listdir() == ["theirs.onnx"]


@given(st.data())
def test_a_file_that_is_cut_short_is_refused(data):
    content = bytearray(Path(model_file([upsample(), SOFTMAX])).read_bytes())
    place = data.draw(st.integers(0, len(content) - 1))
    Path("theirs.onnx").write_bytes(content[:place])
    with pytest.raises(AdventrtError, match=r"^theirs\.onnx: "):
        export("theirs.onnx", **STATED)


@pytest.mark.parametrize(
    "text",
    ["id,name\n3,d\n0,a\n1,b\n2,c\n", "__ignore__\na\nb\nc\nd", "0 a\n1 b\n2 c\n3 d\n255 ignore"],
)
def test_a_list_s_header_ids_and_ignored_label_shift_no_channel(text):
    Path("classes.txt").write_text(text)
    assert Description(classes="classes.txt").class_names() == tuple("abcd")


def test_a_module_gives_the_same_bundle_as_its_file():
    import torch

    module = torch.nn.Sequential(
        torch.nn.Conv2d(3, 4, 4, 4, bias=False),
        torch.nn.Upsample(scale_factor=4, mode="bilinear", align_corners=True),
    )
    module[0].weight.data = torch.tensor(WEIGHTS)
    report = export(module, size="96x64", bgr=True, **STATED)
    logits, align_corners = logits_of(report)
    assert logits == pytest.approx(true_logits(bgr=True), abs=1e-3) and align_corners
    assert report["bundle"] == "bundles/Sequential-fp32"


def test_files_make_an_ensemble_if_their_corner_rules_agree():
    Path(model_file([upsample(), SOFTMAX])).rename("first.onnx")
    report = export("first.onnx", model_file([step("Mul", np.float32(3)), upsample()]), **STATED)
    assert logits_of(report)[0] == pytest.approx(2 * true_logits(), abs=1e-3)
    with pytest.raises(AdventrtError, match="align_corners"):
        export("first.onnx", model_file([upsample("align_corners")]), **STATED)


def test_its_options_are_refused_for_a_model_that_knows_them(bundle):
    with pytest.raises(AdventrtError, match="leave out --mean"):
        export(bundle, mean=0)


def test_it_can_be_calibrated_and_lowered_in_one_export(streets):
    names = (streets / "clear/classes.txt").read_text().splitlines()[:4]
    stated = STATED | {"classes": names, "labelled": streets / "clear", "error_rate": 0.99}
    report = export(model_file([upsample(), SOFTMAX]), precision="fp16", **stated)
    temperature = report["calibration"]["temperature"]
    assert temperature > 2 and Bundle.open(report["bundle"]).baseline is not None
    assert logits_of(report)[0] * temperature == pytest.approx(true_logits(), abs=0.05)


@pytest.mark.parametrize(
    ("name", "options", "logits_size"),
    [
        ("twinlitenet", {"classes": "other,drivable", "std": 255, "output": "da"}, (640, 360)),
        (
            "road-segmentation-adas-0001",
            {"classes": "other,road,curb,mark", "std": 1, "bgr": True},
            (448, 256),
        ),
    ],
)
def test_published_models_keep_their_labels_and_build(name, options, logits_size, shared):
    pytest.importorskip("tensorrt_rtx")
    file = shared / f"data/models/{name}.onnx"
    image = min((shared / "data/real-val/images").glob("Seq05VD*"))
    bundle = Bundle.open(export(file, mean=0, frames=image, **options)["bundle"])
    rgb = resize(np.array(Image.open(image).convert("RGB")), bundle.interface.input_size.shape)
    planes = rgb[..., :: -1 if "bgr" in options else 1].transpose(2, 0, 1)[None]
    session = open_session(file.read_bytes())
    own = session.run(None, {session.get_inputs()[0].name: planes / np.float32(options["std"])})
    with Predictor(bundle.path, device="cpu") as predictor:
        assert (predictor.predict(rgb).labels == own[0][0].argmax(0)).mean() >= 0.999
    assert bundle.logits_size == logits_size
    assert Path(export(bundle.path, trt=True, frames=image)["engine"]).exists()
