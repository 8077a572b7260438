"""The docs, `--help` and `help()` say what the product does."""

import inspect
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import onnx
import pytest
from making import ROOT, write_video
from onnx import helper, numpy_helper
from PIL import Image

from adventrt.cli import main
from adventrt.runtime.bundle import IR_VERSION, OPSET

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
PUBLIC = [
    f"{layer}.{name}"
    for layer in ("cpp_ops", "runtime", "train", "export")
    for name in import_module(f"adventrt.{layer}").__all__
    if name not in ("AdventrtError", "Result")
]


def commands_in(text):
    """The words after `adventrt` or `cli.py` in each line that starts with one."""
    lines = re.findall(r"^\s*(?:adventrt|python cli\.py) (.+)", text.replace("\\\n", " "), re.M)
    return [shlex.split(line, comments=True) for line in lines]


def shell_blocks(page):
    return "\n".join(re.findall(r"```sh\n(.*?)```", page.read_text(), re.S))


def assert_parses(name, *words):
    main.commands[name].make_context(name, list(words))


@pytest.mark.parametrize("name", main.commands)
def test_each_command_s_help_has_examples_that_parse(name):
    examples = commands_in(main.commands[name].epilog)
    assert examples and all(words[0] == name for words in examples)
    for words in examples:
        assert_parses(*words)


@pytest.mark.parametrize("name", PUBLIC)
def test_help_explains_every_keyword_and_gives_an_example(name):
    layer, function = name.split(".")
    public = getattr(import_module(f"adventrt.{layer}"), function)
    text = inspect.getdoc(public)
    assert [
        x for x in inspect.signature(public).parameters if not re.search(rf"\b{x}\b", text)
    ] == []
    assert re.search(rf"^    .*\b{function}\(", text, re.M)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_s_commands_parse_and_its_links_lead_somewhere(page):
    for words in commands_in(shell_blocks(page)):
        assert_parses(*words)
    for link, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / link if link else page
        assert target.exists(), link
        if heading:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            anchors = [re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in titles]
            assert heading in anchors, f"{link}#{heading}"


def write_their_model(classes):
    """As PyTorch would export one: NCHW in, and a full-size softmax out."""
    weights = np.random.default_rng(0).normal(0, 8, (classes, 3, 1, 1)).astype(np.float32)
    weights -= weights.mean(1, keepdims=True)
    graph = helper.make_graph(
        [
            helper.make_node("Conv", ["image", "weights"], ["small"], strides=[8, 8]),
            helper.make_node("Resize", ["small", "", "scales"], ["large"], mode="linear"),
            helper.make_node("Softmax", ["large"], ["scores"], axis=1),
        ],
        "theirs",
        [helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, [1, 3, 64, 128])],
        [helper.make_tensor_value_info("scores", onnx.TensorProto.FLOAT, [1, classes, 64, 128])],
        [
            numpy_helper.from_array(weights, "weights"),
            numpy_helper.from_array(np.float32([1, 1, 8, 8]), "scales"),
        ],
    )
    opsets = [helper.make_opsetid("", OPSET)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION), "model.onnx")


def test_the_tutorial_runs_as_written(streets):
    """Only its training is cut short. True masks stand in for a person's corrections."""
    pytest.importorskip("tensorrt_rtx")
    shutil.copytree(streets / "fog", "val")
    write_their_model(len(Path(shutil.copy("val/classes.txt", ".")).read_text().split()))
    images = sorted(streets.glob("clear/images/*"))
    write_video("drive.mp4", (np.asarray(Image.open(file)) for file in images), rate=1)
    Path("short.toml").write_text('pretrained = false\nsteps = 40\nbatch = 4\nsize = "128x64"')

    reports = {}
    for words in commands_in(shell_blocks(ROOT / "docs/tutorial.md")):
        if words[0] == "train":
            for frame in reports["mine"]["frames"]:
                true_mask = streets / f"clear/labels/{frame['index']:04d}.png"
                shutil.copy(true_mask, f"to-label/labels/{frame['name']}")
            words += ["--recipe", "short.toml"]
        command = [sys.executable, ROOT / "cli.py", *words, "--json"]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr + done.stdout
        reports[words[0]] = json.loads(done.stdout)

    assert os.listdir("bundles/first-trt/engines") and os.listdir("comparison/pictures")
    assert Path("results/overlay.mp4").is_file() and Path("results/report.html").is_file()
    assert reports["compare"]["miou_change"] > 0
