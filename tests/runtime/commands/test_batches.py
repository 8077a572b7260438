import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from reading import lines

from adventrt.runtime import AdventrtError, infer
from adventrt.runtime.bundle import Bundle
from adventrt.runtime.files import claimed, new_folder
from adventrt.runtime.results.options import ModelSettings, Options
from adventrt.runtime.results.output_folders import placed
from adventrt.runtime.results.provenance import provenances_of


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


@pytest.mark.parametrize(
    "keywords", [{"smooth": True}, {"every": 2}, {"camera": "camera.toml"}], ids=str
)
def test_what_changes_the_results_makes_another_job(keywords, bundle, drives):
    Path("camera.toml").write_text("crop = [0, 0, 320, 90]")
    common = {"model": bundle, "out": "out", "save": "none", "max_frames": 2}
    infer(drives, **common)
    with pytest.raises(AdventrtError, match="--overwrite"):
        infer(drives, **common, **keywords)
    infer(drives, **common, **keywords, overwrite=True)
    assert infer(drives, **common, **keywords)["frames"] == 0
    if "camera" in keywords:
        Path("camera.toml").write_text("crop = [0, 0, 320, 80]")
        with pytest.raises(AdventrtError, match="--overwrite"):
            infer(drives, **common, **keywords)


def test_one_run_owns_a_folder(bundle, clip, drives):
    common = {"model": bundle, "save": "none", "max_frames": 1}
    for source in (clip, drives):
        with claimed(Path("out")), pytest.raises(AdventrtError, match="another run"):
            infer(source, out="out", overwrite=True, **common)
    with claimed(Path("out/a")):
        assert infer(drives, out="out", **common)["failed"] == ["drives/a.mp4"]
    infer(drives, **common)
    with claimed(Path("outputs/batch")):
        assert infer(drives, **common)["sources"][0]["out"] == "outputs/batch-2/a"


def test_cameras_that_differ_only_in_a_secret_keep_their_own_folders(bundle):
    names = [f"rtsp://127.0.0.1:1/video?id={number}" for number in range(11)]
    options, bundles = Options(batch=True, segment=60), {"segment": Bundle.open(bundle)}
    cameras = provenances_of(names, [None] * 11, bundles, ModelSettings(model=bundle), options)
    with placed(cameras, "out", options) as first:
        for summary in first:
            summary.folder.mkdir()
            summary.save()
    with placed(cameras, "out", replace(options, overwrite=True)) as second:
        assert [x.folder for x in second] == [x.folder for x in first]
