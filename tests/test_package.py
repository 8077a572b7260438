import ast
import json
import os
import subprocess
import sys
import venv
import zipfile
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest
from environments import copy_checkout
from making import ROOT

LAYERS = ["cpp_ops", "export", "runtime", "train"]
# From the top down. A module may import those of its own place, and of any place after it.
PLACES = [
    "cli",
    "export",
    "train",
    "runtime.__init__",
    "runtime.commands",
    "runtime.results",
    "runtime.predictor",
    "runtime.compute",
    "runtime.media",
    "runtime.monitor",
    "runtime",
    "cpp_ops",
]
SOURCES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): path
    for path in [ROOT / "cli.py", *(p for layer in LAYERS for p in (ROOT / layer).rglob("*.py"))]
}


def names_imported(module, statements):
    """In full, with ours under `adventrt`."""
    package = ".".join(["adventrt", *module.split(".")[:-1]])
    for node in statements:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parent = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{parent}.{alias.name}" for alias in node.names)


def module_holding(name):
    for candidate in (name, f"{name}.__init__"):
        if candidate in SOURCES:
            return candidate
    return module_holding(name.rsplit(".", 1)[0])


@pytest.fixture(scope="module")
def imports():
    """By module, the modules of ours that it imports, inside functions too."""
    return {
        module: {
            module_holding(name.removeprefix("adventrt."))
            for name in names_imported(module, ast.walk(ast.parse(path.read_text())))
            if name.startswith("adventrt.")
        }
        for module, path in SOURCES.items()
    }


def depth(module):
    return next(i for i, place in enumerate(PLACES) if f"{module}.".startswith(f"{place}."))


def test_imports_run_one_way(imports):
    assert "runtime.predictor" in imports["runtime.commands.inference"]
    upward = [
        f"{module} imports {other}"
        for module, others in imports.items()
        for other in others
        if depth(other) < depth(module)
    ]
    assert not upward


def test_no_modules_import_each_other_in_a_cycle(imports):
    TopologicalSorter(imports).prepare()


def test_every_folder_of_the_runtime_has_its_place():
    folders = {f"runtime.{path.parent.name}" for path in ROOT.glob("runtime/*/*.py")}
    assert folders <= set(PLACES)


def test_nothing_imports_onnxruntime_before_its_guard_can_run():
    unguarded = [
        module
        for module, path in SOURCES.items()
        for name in names_imported(module, ast.parse(path.read_text()).body)
        if name.split(".")[0] == "onnxruntime"
    ]
    assert not unguarded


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
    checkout = copy_checkout(Path("checkout"))
    subprocess.run(
        [sys.executable, "-m", "build", "--no-isolation", "-o", "dist", "checkout"], check=True
    )
    with zipfile.ZipFile(next(Path("dist").glob("*.whl"))) as wheel:
        wheel.extractall("site")
    assert sorted(os.listdir("site/adventrt")) == ["cli.py", *LAYERS]
    assert len(os.listdir("site")) == 2
    for path in (path for layer in LAYERS for path in (checkout / layer).rglob("*")):
        only_for_building = path.suffix == ".cpp" or "testing" in path.relative_to(checkout).parts
        assert only_for_building or Path("site/adventrt", path.relative_to(checkout)).exists()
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


def make(*arguments):
    """What make would run, beside a `.venv` that is up to date."""
    for name in ("Makefile", ".python-version", "pyproject.toml", "setup.py"):
        Path(name).write_bytes((ROOT / name).read_bytes())
    venv.create(".venv", symlinks=True)
    Path(".venv/.dev").touch()
    environment = {"PATH": f"{Path('bin').absolute()}:{os.defpath}"}
    command = ["make", "--dry-run", "setup", *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def program(name, prints):
    Path("bin").mkdir(exist_ok=True)
    Path("bin", name).write_text(f"#!/bin/sh\necho {prints}\n")
    Path("bin", name).chmod(0o755)


def test_make_keeps_an_environment_of_its_python_whatever_python3_is():
    program("python3", prints="python3.99")
    done = make()
    assert done.returncode == 0 and "Nothing to be done" in done.stdout


def test_make_replaces_an_environment_of_another_python():
    program("newer", prints="python3.99")
    commands = make("PYTHON=newer").stdout
    assert "newer -m venv --clear" in commands and "pip install" in commands


def test_make_says_in_one_line_how_to_get_a_missing_python():
    (line,) = make("PYTHON=python3.99").stderr.splitlines()
    assert "python3.99 is missing" in line and "uv python install" in line
