import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import closing
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from browsing import page_in_a_browser
from making import CLI, colour_bars, tiny_bundle, write_video
from PIL import Image
from reading import decoded, lines

from adventrt.runtime import AdventrtError, Predictor, infer
from adventrt.runtime.commands.bench import bench
from adventrt.runtime.media.video_writer import VideoWriter, from_rgb


def test_saved_maps_are_what_the_predictor_gives(bundle, clip):
    report = infer(clip, model=bundle, out="out", save="video, Labels,entropy", device="cpu")
    assert report["frames"] == len(decoded("out/overlay.mp4")) == 12
    with Predictor(bundle, device="cpu") as predictor:
        for line, result in zip(lines("out"), predictor.stream(clip), strict=True):
            labels, entropy = (
                Image.open(f"out/{k}/{result.index:06d}.png") for k in ("labels", "entropy")
            )
            assert labels.mode == "P" and np.array_equal(labels, result.labels)
            assert np.abs(np.asarray(entropy) / 65535 - result.entropy).max() < 1e-5
            assert line["mean_entropy"] == pytest.approx(result.entropy.mean(), abs=1e-5)
            assert line["class_shares"]["blue"] == pytest.approx(
                (result.labels == 2).mean(), abs=1e-5
            )


@pytest.mark.parametrize(
    "times", [[i * Fraction(1001, 30000) for i in range(8)], [0, 0.01, 0.05, 0.5, 0.51, 2]]
)
def test_output_times_equal_input_times(bundle, times):
    write_video("in.mp4", [colour_bars()] * len(times), rate=Fraction(30000, 1001), times=times)
    infer("in.mp4", model=bundle, out="out")
    expected = pytest.approx(list(map(float, times)), abs=1e-4)
    assert [line["time"] for line in lines("out")] == expected
    assert [frame.time for frame in decoded("out/overlay.mp4")] == expected


def test_a_night_s_gap_is_shortened_in_the_video():
    with closing(VideoWriter(Path("gap.mp4"), 320, 64, Fraction(25))) as writer:
        for moment in (0, 0.04, 40000, 40000.04):
            writer.write(from_rgb(colour_bars()), moment)
    assert [x.time for x in decoded("gap.mp4")] == pytest.approx([0, 0.04, 3600.04, 3600.08])


def test_every_frame_gets_a_result_when_the_size_changes(bundle):
    parts = [write_video(f"{h}.ts", [colour_bars(h)] * 5).read_bytes() for h in (64, 96)]
    Path("joined.ts").write_bytes(b"".join(parts))
    infer("joined.ts", model=bundle, out="out", save="video,labels")
    assert [Image.open(f"out/labels/{i:06d}.png").height for i in range(10)] == [64] * 5 + [96] * 5
    assert np.diff([frame.time for frame in decoded("out/overlay.mp4")]) == pytest.approx(
        [0.04] * 9
    )


@pytest.mark.parametrize("size", [(1, 1), (321, 241), (5000, 20), (20, 5000)])
def test_one_image_of_any_size_gives_an_even_video_and_a_picture(size):
    classes = tuple(f"a class with a long name {i}" for i in range(150))
    tiny_bundle("many", [np.ones((150, 3))], classes=classes)
    Image.new("RGB", size).save("still.png")
    infer("still.png", model="many", out="out")
    (frame,) = decoded("out/overlay.mp4")
    assert (frame.format.name, frame.width % 2, frame.height % 2) == ("yuv420p", 0, 0)
    assert Image.open("out/overlay.png").size == (frame.width, frame.height)


def test_earlier_results_are_kept_unless_told_and_then_never_mixed(bundle, clip):
    infer(clip, model=bundle, out="out", save="labels")
    Path("out/notes.txt").write_text("mine")
    with pytest.raises(AdventrtError, match="--overwrite"):
        infer(clip, model=bundle, out="out")
    Path("junk.png").write_text("junk")
    with pytest.raises(AdventrtError, match="junk"):
        infer("junk.png", model=bundle, out="out", overwrite=True)
    assert len(lines("out")) == 12
    infer(clip, model=bundle, out="out", overwrite=True, max_frames=3)
    assert len(lines("out")) == 3
    assert sorted(os.listdir("out")) == ["frames.jsonl", "notes.txt", "overlay.mp4", "summary.json"]
    with pytest.raises(AdventrtError, match="would be overwritten"):
        infer("out/overlay.mp4", model=bundle, out="out", overwrite=True)


def test_a_data_set_s_labels_are_neither_read_nor_replaced(bundle, streets):
    shutil.copytree(streets / "fog", "data")
    with pytest.raises(AdventrtError, match="no earlier result"):
        infer("data", model=bundle, out="data", save="labels", overwrite=True)
    assert infer("data", model=bundle, save="none")["frames"] == 8


def test_results_inside_a_source_folder_are_not_taken_for_frames(bundle):
    Image.fromarray(colour_bars()).save("only.png")
    assert [infer(".", model=bundle, save="video,labels")["frames"] for _ in range(2)] == [1, 1]


def test_defaults_take_the_newest_bundle_and_a_fresh_folder(clip):
    for age, name in enumerate(["new", "old"]):
        os.utime(tiny_bundle(f"bundles/{name}") / "model.json", (1000 - age,) * 2)
    reports = [infer(clip, max_frames=1) for _ in range(2)]
    assert reports[0]["model"] == "bundles/new"
    assert [report["sources"][0]["out"] for report in reports] == ["outputs/clip", "outputs/clip-2"]


def test_sources_with_one_name_get_a_folder_each(bundle, clip):
    write_video("clip.mp4", [colour_bars()])
    infer(clip, "clip.mp4", model=bundle, out="out")
    assert (len(lines("out/clip")), len(lines("out/clip-2"))) == (12, 1)


def test_lines_say_which_results_were_carried_and_masked_pixels_are_not_invalid(bundle, clip):
    Path("camera.toml").write_text("crop = [0, 0, 320, 90]")
    report = infer(clip, model=bundle, out="out", every=3, camera="camera.toml", device="cpu")
    assert [line["carried"] for line in lines("out")] == [False, True, True] * 4
    for line in lines("out"):
        assert "invalid_share" not in line
        assert sum(line["class_shares"].values()) == pytest.approx(1, abs=1e-5)
    summary = json.loads(Path("out/summary.json").read_text())
    assert summary == {"format": 1} | report["sources"][0] and "invalid_frames" not in summary
    assert (summary["backend"], summary["precision"]) == ("onnxruntime", "fp32")


def test_images_run_with_no_pyav_and_what_needs_it_says_so(bundle, clip, monkeypatch, caplog):
    Image.fromarray(colour_bars()).save("only.png")
    monkeypatch.setitem(sys.modules, "av", None)
    assert infer("only.png", model=bundle)["sources"][0]["files"] == [
        "frames.jsonl",
        "summary.json",
    ]
    assert "No overlay video" in caplog.text
    for source, save in (("only.png", "video"), ("only.png", "report"), (clip, "none")):
        with pytest.raises(AdventrtError, match="PyAV"):
            infer(source, model=bundle, save=save)


def test_output_that_is_not_finite_is_reported(clip):
    tiny_bundle("broken", [np.eye(3) * 3e38, np.eye(3)])
    infer(clip, model="broken", out="out", max_frames=1, device="cpu")
    assert (lines("out")[0]["invalid_share"], lines("out")[0]["mean_entropy"]) == (1, 1)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_leaves_a_playable_video_and_whole_lines(bundle, long_clip, number):
    command = [*CLI, "infer", long_clip, "--model", bundle, "--out", "out"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        log = Path("out/frames.jsonl")
        while process.poll() is None and not (log.exists() and log.read_text().count("\n") > 150):
            time.sleep(0.01)
        process.send_signal(number)
        assert b"Traceback" not in process.communicate()[1]
    written, playable = len(lines("out")), len(decoded("out/overlay.mp4"))
    assert 150 < written < 6000
    summary = json.loads(Path("out/summary.json").read_text())
    assert summary["complete"] is False and written - 1 <= summary["frames"] <= written
    if number == signal.SIGKILL:
        assert playable >= written - 60
    else:
        assert (process.returncode, playable) == (130, written)


def test_the_highway_clip_plays_in_a_browser(shared):
    infer(shared / "data/videos/highway-540p.mp4", out="out")
    assert len(lines("out")) == 221
    for line in lines("out"):
        shares = line["class_shares"]
        assert shares["road"] > 0.25 and shares["sky"] > 0.25 and shares["vegetation"] > 0.03
    Path("page.html").write_text('<video src="out/overlay.mp4" muted autoplay></video>')
    with page_in_a_browser(Path("page.html").resolve().as_uri()) as page:
        page.wait_for_function("document.querySelector('video').currentTime > 0.3")
        video = page.locator("video")
        assert video.evaluate("v => [v.videoWidth, v.duration.toFixed(2)]") == [1920, "8.84"]


def test_bench_reports_each_stage(bundle, clip):
    report = bench(clip, model=bundle, device="cpu")
    assert (report["frames"], report["size"]) == (12, "320x180")
    assert list(report["stages"]) == [
        "decode",
        "resize",
        "network",
        "entropy",
        "statistics",
        "frame",
    ]
    assert all(0 < ms["p50_ms"] <= ms["p99_ms"] for ms in report["stages"].values())
