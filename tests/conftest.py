import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from making import colour_bars, tiny_bundle, write_video

from adventrt.runtime.frames import Size
from adventrt.train.data import open_boxes
from adventrt.train.data.streets import drive, write_streets

# The networks here are tiny, and PyTorch's spinning threads crawl when tests share the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))


@pytest.fixture(autouse=True)
def leaving_shared_models_alone(request, in_an_empty_folder):
    """A test that changed one would fail others, and only in some orders."""
    names = {"bundle", "detector", "run", "detector_run"} & set(request.fixturenames)
    folders = [request.getfixturevalue(name) for name in names]
    shared = [x for x in folders if not Path(x).absolute().is_relative_to(Path.cwd())]
    manifests = {x: x.read_bytes() for folder in shared for x in Path(folder).glob("*.json")}
    yield
    assert [x for x, content in manifests.items() if x.read_bytes() != content] == []


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node, error):
    """xdist does not say which signal ended a worker."""
    if error:
        print(f"\n{node.gateway.id} ended with status {node.gateway._io.wait()}")


@pytest.fixture(scope="session")
def shared(request):
    if not os.environ.get("ADVENTRT_DATA"):
        pytest.skip("ADVENTRT_DATA does not name the folder of real data")
    return request.config.invocation_params.dir / os.environ["ADVENTRT_DATA"]


@pytest.fixture(scope="session")
def bundle(tmp_path_factory):
    """Labels each region by its strongest colour channel."""
    return tiny_bundle(tmp_path_factory.mktemp("bundle"))


@pytest.fixture(scope="session")
def clip(tmp_path_factory):
    pytest.importorskip("av")
    return write_video(tmp_path_factory.mktemp("clip") / "clip.mp4", drive(Size(320, 180), 12))


@pytest.fixture(scope="session")
def streets(tmp_path_factory) -> Path:
    folder = tmp_path_factory.mktemp("streets")
    write_streets(folder / "clear", 24, Size(128, 64), fog=False, seed=0)
    write_streets(folder / "fog", 8, Size(128, 64), fog=True, seed=1)
    return folder


@pytest.fixture(scope="session")
def run(tmp_path_factory, streets):
    """A MobileNetV3 that has learnt the main classes of the generated streets."""
    from adventrt.train import train

    out = tmp_path_factory.mktemp("trained") / "run"
    settings = {"pretrained": False, "size": "128x64", "steps": 120, "lr": 3e-3, "batch": 4}
    train(source=streets / "clear", out=out, device="cpu", **settings)
    return out


@pytest.fixture(scope="session")
def tiny_guide(tmp_path_factory):
    """Settings for a small transformer with random weights, whose patches still show colour."""
    import timm
    import torch

    torch.manual_seed(0)
    name, file = "test_vit.r160_in1k", tmp_path_factory.mktemp("guide") / "weights.pth"
    torch.save(timm.create_model(name).state_dict(), file)
    return {"guide_encoder": name, "guide_weights": file}


@pytest.fixture(scope="session")
def box_streets(tmp_path_factory) -> Path:
    folder = tmp_path_factory.mktemp("boxes") / "clear"
    write_streets(folder, 24, Size(128, 96), fog=False, seed=0, boxes=True)
    return folder


@pytest.fixture(scope="session")
def busy_street(box_streets):
    """The one of those frames with the most boxes, at three times its size."""
    data = open_boxes(box_streets)
    rgb, _ = data.read(max(range(len(data)), key=lambda index: len(data.boxes[index])))
    return rgb.repeat(3, 0).repeat(3, 1)


@pytest.fixture(scope="session")
def detector_run(tmp_path_factory, box_streets):
    """A light SSD that finds most of the cars in those streets."""
    from adventrt.train import train

    out = tmp_path_factory.mktemp("trained") / "detector"
    settings = {"pretrained": False, "size": "128x96", "steps": 200, "lr": 2e-3, "batch": 4}
    train(task="detect", source=box_streets, out=out, device="cpu", augment="none", **settings)
    return out


@pytest.fixture(scope="session")
def detector(detector_run, box_streets):
    from adventrt.export import export

    out = detector_run.with_name("bundle")
    export(detector_run, out=out, frames=box_streets, torch=True)
    return out


@pytest.fixture(scope="session")
def long_clip(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("long") / "long.mp4", [colour_bars(32)] * 6000)
