import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from environments import make_environment, uv
from making import ROOT, tiny_bundle
from native import build_empty_tensorrt

from adventrt.runtime import AdventrtError
from adventrt.runtime.bundle import STARTER, STARTER_FP16, Bundle
from adventrt.runtime.compute.engine_builder import (
    EngineBuildError,
    attach_timings,
    build_plan,
    shared_logger,
)
from adventrt.runtime.compute.engines import build_engine, engine_path

ORIN = SimpleNamespace(name="Orin", capability=(8, 7))
TRT = SimpleNamespace(__name__="tensorrt", __version__="10.3.0")


@pytest.fixture
def rtx():
    return pytest.importorskip("tensorrt_rtx")


def test_other_weights_size_precision_gpu_or_version_get_another_engine():
    from adventrt.export import export

    first = Bundle.open(tiny_bundle("a"))
    others = [
        tiny_bundle("b", [np.eye(3)]),
        tiny_bundle("c", size=(64, 64)),
        export("a", precision="fp16")["bundle"],
    ]
    names = [engine_path(b, TRT, ORIN).name for b in (first, *map(Bundle.open, others))]
    names += [
        engine_path(first, TRT, SimpleNamespace(name="Thor", capability=(11, 0))).name,
        engine_path(first, SimpleNamespace(__name__="tensorrt", __version__="10.16.1"), ORIN).name,
    ]
    assert len(set(names)) == 6


@pytest.mark.parametrize("folder", [STARTER, STARTER_FP16])
def test_the_starter_model_s_engines_stay_out_of_the_package(folder):
    path = engine_path(replace(Bundle.open("starter"), path=folder), TRT, ORIN)
    assert path.is_relative_to(os.environ["XDG_CACHE_HOME"])


def test_the_file_is_a_bare_plan(rtx):
    bundle = Bundle.open(tiny_bundle("bundle"))
    plan = build_engine(bundle, rtx, None).read_bytes()
    logger = shared_logger(rtx)
    builder = rtx.Builder(logger)
    network = builder.create_network(0)
    rtx.OnnxParser(network, logger).parse(bundle.read("model.onnx"))
    direct = bytes(builder.build_serialized_network(network, builder.create_builder_config()))
    assert plan[:16] == direct[:16]


@pytest.mark.filterwarnings("ignore:.*Timing cache operations")
def test_a_missing_or_damaged_timing_cache_gives_an_empty_one(rtx):
    config = rtx.Builder(shared_logger(rtx)).create_builder_config()
    empty = bytes(attach_timings(config, Path("timings")).serialize())
    Path("timings").write_bytes(b"damaged")
    assert bytes(attach_timings(config, Path("timings")).serialize()) == empty


def test_a_graph_that_cannot_be_built_gives_the_cause(rtx):
    import onnx

    model = onnx.load(tiny_bundle("bundle") / "model.onnx")
    model.graph.node[-1].op_type = "NoSuchLayer"
    with pytest.raises(EngineBuildError, match="NoSuchLayer"):
        build_plan(rtx, model.SerializeToString(), Path("timings"), for_this_gpu=False)
    with pytest.raises(AdventrtError, match="laid out for a CPU"):
        build_engine(replace(Bundle.open("bundle"), target="cpu"), rtx, None)


@pytest.mark.parametrize(
    ("wheel", "python"),
    [
        pytest.param("cu12-bindings==10.3.*", "3.10", id="JetPack 6"),
        pytest.param("cu13-bindings==10.16.*", "3.12", id="JetPack 7"),
        pytest.param("cu13-bindings==11.4.*", sys.executable, id="latest"),
    ],
)
def test_every_name_that_we_use_is_in_each_version_s_bindings(wheel, python, rtx):
    python = make_environment(Path("venv"), python)
    uv("pip", "install", "-p", python, "--no-deps", "--target", ".", f"tensorrt-{wheel}")
    version = wheel.split("==")[1].removesuffix("*")
    build_empty_tensorrt(Path.cwd(), "tensorrt_bindings/tensorrt.so", version.split(".")[0])
    done = subprocess.run(
        [python, ROOT / "tests/support/tensorrt_calls.py"],
        env=os.environ | {"LD_LIBRARY_PATH": str(Path.cwd()), "PYTHONPATH": str(Path.cwd())},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith(version)

    source = "".join(
        (ROOT / "runtime/compute" / f).read_text() for f in ("engine_builder.py", "backends/trt.py")
    )
    owners = r"_?trt(?:\.[A-Z]\w+)?|builder|parser|config|timings|_?runtime|_?engine|_context"
    used = set(re.findall(rf"\b(?:{owners})\.([a-zA-Z]\w*)", source))
    only_rtx = {
        "CURRENT",
        "num_compute_capabilities",
        "set_compute_capability",
        "is_stream_capturable",
    }
    assert used - set(done.stdout.split()) == only_rtx
    assert only_rtx < {
        *dir(rtx.ComputeCapability),
        *dir(rtx.IBuilderConfig),
        *dir(rtx.IExecutionContext),
    }
