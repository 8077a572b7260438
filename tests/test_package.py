import ast
import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from making import ROOT

MAY_IMPORT = {
    "cpp_ops": set(),
    "runtime": {"cpp_ops"},
    "train": {"cpp_ops", "runtime"},
    "export": {"cpp_ops", "runtime", "train"},
}


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_a_layer_imports_only_those_below_it(layer):
    reached = set()
    for path in (ROOT / layer).rglob("*.py"):
        depth = len(path.relative_to(ROOT).parts)
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level == depth:
                reached.add(node.module.split(".")[0])
            elif isinstance(node, ast.Import | ast.ImportFrom):
                assert "adventrt" not in ast.unparse(node), f"{path} must import relatively"
    assert reached == MAY_IMPORT[layer]


def run_without(modules, code, **options):
    prelude = f"import sys; sys.modules.update(dict.fromkeys({modules!r})); "
    return subprocess.run(
        [sys.executable, "-c", prelude + code], capture_output=True, text=True, **options
    )


def test_predict_needs_neither_pytorch_nor_pyav():
    code = (
        "import numpy; from adventrt.runtime import Predictor; "
        "print(Predictor().predict(numpy.zeros((9, 7, 3), 'u1')).labels.shape)"
    )
    assert run_without(["torch", "av", "onnx"], code).stdout == "(9, 7)\n"


def test_a_vehicle_builds_an_engine_for_the_starter_model_without_pytorch():
    pytest.importorskip("tensorrt_rtx")
    code = "from adventrt.cli import main; main({})"
    done = run_without(["torch", "timm", "onnxscript"], code.format(["export", "--trt", "--json"]))
    assert done.returncode == 0 and "starter model, for evaluation" in done.stderr, done.stderr
    assert Path(json.loads(done.stdout)["engine"]).is_file()
    assert "[train] extra" in run_without(["torch"], code.format(["train"])).stderr


def test_a_wheel_built_from_the_sdist_runs_outside_the_checkout(clip):
    ignored = shutil.ignore_patterns(
        ".*", "*.so", "*.egg-info", "build", "runs", "bundles", "outputs", "demo", "demo-*"
    )
    shutil.copytree(ROOT, "checkout", ignore=ignored)
    subprocess.run(
        [sys.executable, "-m", "build", "--no-isolation", "-o", "dist", "checkout"], check=True
    )
    with zipfile.ZipFile(next(Path("dist").glob("*.whl"))) as wheel:
        wheel.extractall("site")
    assert sorted(os.listdir("site/adventrt")) == ["cli.py", *sorted(MAY_IMPORT)]
    assert len(os.listdir("site")) == 2
    for needed in (
        "cpp_ops/csrc/kernels.cu",
        "cpp_ops/csrc/pixel_math.h",
        "train/recipes/streets.toml",
    ):
        assert Path("site/adventrt", needed).is_file()
    assert "LICENSE-WEIGHTS" in next(Path("site").glob("*/METADATA")).read_text()

    # Without `site`, the editable install's hook is not loaded, and only the wheel has the package.
    paths = ["site", *(path for path in sys.path if path.endswith("site-packages"))]
    code = "import sys; sys.modules['torch'] = None; from adventrt.cli import main; main()"
    done = subprocess.run(
        [sys.executable, "-S", "-c", code, "infer", clip, "--json"],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)},
        capture_output=True,
        text=True,
    )
    assert json.loads(done.stdout)["frames"] == 12, done.stderr
