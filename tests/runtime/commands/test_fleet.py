import json
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import pytest
from making import CLI, cli, tiny_bundle
from reading import lines, wait_until

from adventrt.runtime import AdventrtError, infer
from adventrt.runtime.bundle import Bundle
from adventrt.runtime.media.codecs import SOFTWARE, Codecs
from adventrt.runtime.results.options import ModelSettings, Options
from adventrt.runtime.results.provenance import provenances_of
from adventrt.runtime.results.recording import Job
from adventrt.runtime.results.summary_file import Summary

fleet = pytest.importorskip("adventrt.runtime.commands.fleet")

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
QUIET_AND_LOCAL = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


@pytest.fixture(scope="module")
def cluster():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        patch.dict(os.environ, QUIET_AND_LOCAL),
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
            x.relative_to(root): x.name in ("summary.json", "index.html") or x.read_bytes()
            for x in Path(root).rglob("*.*")
        }
        for root in ("spread", "single")
    ]
    assert files[0] == files[1] and len(files[0]) == 700 + 2 * 12 + 3 * 3 + 1
    index = Path("spread/index.html").read_text()
    assert "1 failed, 3 finished" in index and 'href="./long/overlay.mp4"' in index


def job_for(clip, settings, options):
    bundles = {"segment": Bundle.open(settings.model)}
    (provenance,) = provenances_of([clip], [None], bundles, settings, options)
    return Job(clip, Summary(provenance, Path("out")))


def test_a_ray_worker_takes_up_a_bundle_that_was_calibrated_again(clip):
    bundle, shares = Bundle.open(tiny_bundle(Path("bundle").absolute())), []
    settings = ModelSettings(model=bundle.path, unknown=True, device="cpu")
    options = Options(save=frozenset(), max_frames=1)
    for threshold in (2.0, -1.0):
        bundle = replace(bundle, calibration={"threshold": threshold, "precision": "fp32"})
        bundle.save_manifest()
        fleet._record(job_for(clip, settings, options), settings, options)
        shares.append(lines("out")[0]["unknown_share"])
    assert shares == [0, 1]


@pytest.mark.parametrize(
    ("device", "found", "used"),
    [
        ("cpu", Codecs("cuda", "h264_nvenc"), SOFTWARE),
        ("cuda", Codecs("cuda", "h264_nvenc"), Codecs("cuda", "h264_nvenc")),
        ("cuda", Codecs("vaapi", "h264_qsv"), SOFTWARE),
    ],
)
def test_a_worker_s_codecs_use_only_the_gpu_that_it_was_given(device, found, used, monkeypatch):
    monkeypatch.setattr(fleet, "best_codecs", lambda: found)
    assert fleet._codecs(ModelSettings(model="starter", device=device), Options()) == used


def test_a_gpu_s_number_is_refused_before_any_work(bundle, clip):
    with pytest.raises(AdventrtError, match="give --device cuda"):
        infer(clip, model=bundle, ray="127.0.0.1:1", device="cuda:1")
    assert not Path("outputs").exists()


def test_a_cluster_is_asked_for_a_gpu_that_it_lacks_and_waited_for(cluster, bundle, clip):
    done = cli(
        "infer", clip, "--model", bundle, "--ray", cluster[0], "--device=cuda", "--patience=0.1"
    )
    assert "No machine has a CPU and a GPU yet" in done.stderr
    assert done.returncode == 1 and "added no machine" in done.stderr
    assert not Path("outputs").exists()
