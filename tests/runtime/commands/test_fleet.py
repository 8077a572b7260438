import json
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from making import CLI, cli, tiny_bundle, write_video
from PIL import Image
from reading import lines, wait_until

from adventrt.runtime import AdventrtError, Predictor, infer, mine
from adventrt.runtime.bundle import Bundle
from adventrt.runtime.files import new_folder
from adventrt.runtime.frames import Size
from adventrt.runtime.media.sources import open_source
from adventrt.runtime.results.recording import Options
from adventrt.runtime.results.summary_file import new_summaries
from adventrt.train.data.layouts import open_labelled
from adventrt.train.data.streets import draw_street

# Ray's dashboard process asks cloud metadata services about the machine even with usage
# statistics off, so the cluster starts without it.
CLUSTER = """
import sys, ray
from unittest.mock import patch
size = {"num_cpus": 1, "num_gpus": 0, "object_store_memory": 80e6}
with patch("ray._private.node.Node.start_api_server"):
    started = ray.init("local", _temp_dir=sys.argv[1], **size)
print(started.address_info["gcs_address"], flush=True)
sys.stdin.read()
ray.shutdown()
"""


@pytest.fixture
def drives(clip):
    Path("drives/deeper").mkdir(parents=True)
    for name in ("a.mp4", "deeper/b.MP4"):
        shutil.copy(clip, Path("drives", name))
    return Path("drives")


def test_a_second_run_does_only_what_is_unfinished_and_keeps_what_differs(bundle, drives):
    Path("drives/bad.mp4").write_text("not a video")
    first = infer(drives, model=bundle)
    assert first["failed"] == ["drives/bad.mp4"] and first["frames"] == 24
    summary = Path("outputs/batch/b/summary.json")
    summary.write_text(summary.read_text().replace('"complete": true', '"complete": false'))
    shutil.copy(drives / "a.mp4", drives / "bad.mp4")
    again = infer(drives, model=bundle)
    assert [bool(x.get("skipped")) for x in again["sources"]] == [True, False, False]
    assert os.listdir("outputs") == ["batch"] and len(lines("outputs/batch/b")) == 12
    with pytest.raises(AdventrtError, match="--overwrite"):
        infer(drives, model=bundle, out="outputs/batch", save="labels")
    os.utime(drives / "a.mp4", (1, 1))
    with pytest.raises(AdventrtError, match="--overwrite"):
        infer(drives, model=bundle, out="outputs/batch")
    assert infer(drives, model=bundle, out="outputs/batch", overwrite=True)["frames"] == 36


def test_a_new_drive_of_the_same_name_leaves_the_others_their_folders(bundle, drives):
    infer(drives, model=bundle, out="out", save="none")
    Path("drives/0").mkdir()
    shutil.copy(drives / "a.mp4", "drives/0/a.mp4")
    again = infer(drives, model=bundle, out="out", save="none")
    assert {x["source"]: x["out"] for x in again["sources"] if not x.get("skipped")} == {
        "drives/0/a.mp4": "out/a-2"
    }
    with pytest.raises(AdventrtError, match="several sources' results"):
        infer(drives / "a.mp4", model=bundle, out="out")


def test_a_default_folder_is_claimed_at_once_and_not_left_empty():
    with new_folder(Path("outputs"), "a") as first, new_folder(Path("outputs"), "a") as second:
        assert (first.name, second.name) == ("a", "a-2")
    assert not Path("outputs").exists()


@pytest.fixture
def cluster(monkeypatch):
    pytest.importorskip("ray")
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # keeps it on loopback
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        TemporaryDirectory() as short,
        subprocess.Popen([sys.executable, "-c", CLUSTER, short], **pipes) as head,
    ):
        address = head.stdout.readline().strip()
        assert address.startswith("127.0.0.1:")
        yield address, head.pid


def writer_of(path, process):
    """The descendant of `process` that has the file open."""
    if any(
        os.path.realpath(x) == str(path.resolve()) for x in Path(f"/proc/{process}/fd").iterdir()
    ):
        return process
    children = " ".join(x.read_text() for x in Path(f"/proc/{process}/task").glob("*/children"))
    return next(filter(None, (writer_of(path, int(child)) for child in children.split())), None)


def test_ray_gives_a_single_process_s_files_even_when_a_worker_is_killed(
    cluster, bundle, drives, long_clip
):
    Path("drives/bad.mp4").write_text("not a video")
    shutil.copy(long_clip, "drives/long.mp4")
    arguments = [
        "infer",
        "drives",
        "--model",
        bundle,
        "--save",
        "video,labels",
        "--max-frames",
        "700",
    ]
    with subprocess.Popen(
        [*CLI, *arguments, "--out", "spread", "--ray", cluster[0], "--json"], stdout=subprocess.PIPE
    ) as spread:
        log = Path("spread/long/frames.jsonl")
        wait_until(log.exists, 120)
        os.kill(writer_of(log, cluster[1]), signal.SIGKILL)
        report = json.loads(spread.stdout.read())
    assert (spread.returncode, report["failed"]) == (1, ["drives/bad.mp4"])
    assert cli(*arguments, "--out", "single").returncode == 1
    files = [
        {
            x.relative_to(root): x.name == "summary.json" or x.read_bytes()
            for x in Path(root).rglob("*.*")
        }
        for root in ("spread", "single")
    ]
    assert files[0] == files[1] and len(files[0]) == 700 + 2 * 12 + 3 * 3


def test_a_ray_worker_takes_up_a_bundle_that_was_calibrated_again(clip):
    fleet, shares = pytest.importorskip("adventrt.runtime.commands.fleet"), []
    bundle = Bundle.open(tiny_bundle(Path("bundle").absolute()))
    settings = {"model": bundle.path, "unknown": True, "device": "cpu"}
    for threshold in (2.0, -1.0):
        bundle = replace(bundle, calibration={"threshold": threshold, "precision": "fp32"})
        bundle.save_manifest()
        (summary,) = new_summaries([clip], {"segment": bundle}, {})
        fleet._record(summary | {"out": "out"}, settings, Options(kinds=(), max_frames=1), True)
        shares.append(lines("out")[0]["unknown_share"])
    assert shares == [0, 1]


def test_mine_writes_the_hardest_different_frames_as_a_set_that_train_reads(bundle):
    streets = [draw_street(Size(192, 96), seed, fog=False)[0] for seed in range(6)]
    hard = [(128 + (streets[n] - 128.0) / 4).astype(np.uint8) for n in (2, 4)]
    frames = [streets[0], 0 * streets[0], hard[0], hard[0], streets[3], hard[1], streets[5]]
    write_video("one.mp4", frames, rate=1)
    Path("stills").mkdir()
    for index, rgb in enumerate([hard[0], streets[1]]):
        Image.fromarray(rgb).save(f"stills/{index}.png")
    infer("one.mp4", "stills", model=bundle, out="out", save="none", segment=3)
    listed = mine("out", top=2)["frames"]
    assert sorted(x["index"] == 5 for x in listed) == [False, True] and all(
        x["index"] != 1 for x in listed
    )
    data = open_labelled("mined")
    with Predictor(bundle) as predictor:
        for index, entry in enumerate(listed):
            rgb, draft = data.read(index)
            assert min(np.abs(rgb - x.astype(int)).mean() for x in hard) < 2
            np.testing.assert_array_equal(
                rgb, list(open_source(entry["source"]).frames())[entry["index"]].image
            )
            np.testing.assert_array_equal(draft, predictor.predict(rgb).labels)
    assert cli("mine", "out", "--top", 50, "--out", "all").returncode == 0
    assert len(open_labelled("all")) == 6
    with pytest.raises(AdventrtError, match="--overwrite"):
        mine("out", out="mined")


def test_mine_refuses_what_it_cannot_read_again(bundle, drives):
    with pytest.raises(AdventrtError, match="holds no results"):
        mine(drives)
    infer(drives / "a.mp4", model=bundle, out="out")
    os.utime(drives / "a.mp4", (1, 1))
    with pytest.raises(AdventrtError, match="none of these"):
        mine("out")
