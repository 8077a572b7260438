import errno
import io
import json
import os
import resource
import signal
import subprocess
import time
from contextlib import suppress
from http.client import HTTPConnection
from pathlib import Path

import cv2
import numpy as np
import pytest
from browsing import page_in_a_browser
from making import CLI, cli, colour_bars, tiny_detector, write_video
from mcap.exceptions import McapError
from mcap.reader import NonSeekingReader, make_reader
from mcap_ros2.decoder import DecoderFactory
from reading import decoded, lines, wait_until

from adventrt.runtime import AdventrtError, Predictor, infer
from adventrt.runtime.media import video_writer
from adventrt.runtime.media.codecs import SOFTWARE, Codecs


def messages(path, reader=make_reader):
    """By topic, as far as the file goes."""
    found = {}
    with Path(path).open("rb") as file:
        opened = reader(file, decoder_factories=[DecoderFactory()])
        with suppress(*[McapError, OSError] * (reader is NonSeekingReader)):
            for _, channel, _, message in opened.iter_decoded_messages(log_time_order=False):
                found.setdefault(channel.topic.removeprefix("/adventrt/"), []).append(message)
    return found


def test_an_independent_reader_finds_labels_entropy_and_boxes_in_the_bag(bundle, clip):
    models = {"model": bundle, "detector": tiny_detector("detector"), "device": "cpu"}
    infer(clip, out="out", save="bag", **models)
    found = messages("out/bag/bag.mcap")
    assert [x.class_name for x in found["label_info"][0].class_map] == ["red", "green", "blue"]
    with Predictor(**models) as predictor:
        for index, result in enumerate(predictor.stream(clip)):
            labels, entropy = (found[f"{kind}/compressed"][index] for kind in ("labels", "entropy"))
            for message, expected in ((labels, result.labels), (entropy, result.entropy_levels)):
                picture = cv2.imdecode(np.frombuffer(message.data, np.uint8), cv2.IMREAD_UNCHANGED)
                np.testing.assert_array_equal(picture, expected)
            assert labels.header.stamp.nanosec == 40_000_000 * index
            box, (left, top, right, bottom) = (
                found["boxes"][index].detections[0],
                result.boxes[0].xyxy,
            )
            assert box.results[0].hypothesis.class_id == result.boxes[0].name
            assert (box.bbox.center.position.x, box.bbox.size_y) == pytest.approx(
                ((left + right) / 2, bottom - top)
            )
            assert found["box_entropy"][index].data == pytest.approx(
                [x.entropy for x in result.boxes]
            )


def test_segments_are_whole_folders_that_hold_every_frame_once(bundle, clip):
    infer(clip, model=bundle, out="out", segment=0.2, save="video,labels,bag")
    parts = sorted(Path("out/segments").iterdir())
    assert [[line["index"] for line in lines(part)] for part in parts] == [
        [0, 1, 2, 3, 4],
        [5, 6, 7, 8, 9],
        [10, 11],
    ]
    for part in parts:
        video = decoded(part / "overlay.mp4")
        assert video[0].time == 0 and len(video) == len(os.listdir(part / "labels"))
        assert len(messages(part / "bag/bag.mcap")["mean_entropy"]) == len(video)
    with pytest.raises(AdventrtError, match="--overwrite"):
        infer(clip, model=bundle, out="out")
    infer(clip, model=bundle, out="out", overwrite=True)
    assert not Path("out/segments").exists()


def test_json_lines_go_to_standard_output_until_their_reader_leaves(bundle, clip, long_clip):
    done = cli("infer", clip, "--model", bundle, "--out", "out", "--jsonl")
    assert list(map(json.loads, done.stdout.splitlines())) == [
        {"source": str(clip)} | x for x in lines("out")
    ]
    command = [*CLI, "infer", long_clip, "--model", bundle, "--out", "long", "--jsonl"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert b"Error" not in process.stderr.read()
    assert (
        process.returncode == 130 and len(decoded("long/overlay.mp4")) == len(lines("long")) < 6000
    )


def test_sigterm_ends_a_run_whose_lines_nobody_reads(bundle, long_clip):
    command = [*CLI, "infer", long_clip, "--model", bundle, "--out", "out", "--jsonl"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, pipesize=4096) as process:
        try:
            wait_until(lambda: len(lines("out")) > 1)
            process.terminate()
            assert process.wait(30) == 130
        finally:
            process.kill()
        assert all(map(json.loads, process.stdout))
    assert len(decoded("out/overlay.mp4")) == len(lines("out")) < 100


def test_the_results_are_on_the_disk_before_they_are_called_complete(bundle, clip, monkeypatch):
    synced = {}

    def slow_sync(path):
        time.sleep(0.01)
        is_complete = json.loads(Path("out/summary.json").read_text())["complete"]
        synced[path] = path.stat().st_size, is_complete

    monkeypatch.setattr("adventrt.runtime.results.syncing.sync", slow_sync)
    infer(clip, model=bundle, out="out", segment=0.3)
    files = list(Path("out/segments").glob("*/*"))
    assert len(files) == 4 and all(synced[x] == (x.stat().st_size, False) for x in files)

    def failing_sync(path):
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    monkeypatch.setattr("adventrt.runtime.results.syncing.sync", failing_sync)
    with pytest.raises(AdventrtError, match="Input/output error"):
        infer(clip, model=bundle, out="out", overwrite=True)
    assert not json.loads(Path("out/summary.json").read_text())["complete"]


def test_several_files_advance_together(bundle, long_clip):
    stream = io.StringIO()
    for name in "abc":
        Path(f"{name}.mp4").symlink_to(long_clip)
    infer("a.mp4", "b.mp4", "c.mp4", model=bundle, save="none", max_frames=400, jsonl=stream)
    order = [json.loads(line)["source"] for line in stream.getvalue().splitlines()]
    assert min(order[300:900].count(f"{name}.mp4") for name in "abc") > 120


@pytest.mark.parametrize("save", ["none", "video", "bag"])
def test_what_was_written_before_the_disk_filled_stays_readable(save, bundle, long_clip):
    def small_disk():
        resource.setrlimit(
            resource.RLIMIT_FSIZE, (limit := 3_000_000 if save == "bag" else 100_000, limit)
        )

    done = cli(
        "infer", long_clip, "--model", bundle, "--out", "out", "--save", save, preexec_fn=small_disk
    )
    assert (
        done.returncode == 1
        and "frames were written" in done.stderr
        and "Traceback" not in done.stderr
    )
    assert (
        len(lines("out")) > 100 and not json.loads(Path("out/summary.json").read_text())["complete"]
    )
    if save == "video":
        assert (
            infer("out/overlay.mp4", model=bundle, save="none")["frames"] > len(lines("out")) - 100
        )
    if save == "bag":
        assert (
            len(messages("out/bag/bag.mcap", NonSeekingReader)["mean_entropy"])
            > len(lines("out")) / 2
        )


def test_a_killed_run_s_bag_can_be_read(long_clip):
    command = [
        *CLI,
        "infer",
        long_clip,
        "--model",
        tiny_detector("detector"),
        "--save",
        "bag",
        "--out",
        "out",
    ]
    with subprocess.Popen(command) as process:
        wait_until(lambda: len(lines("out")) > 20)
        process.kill()
    assert messages("out/bag/bag.mcap", NonSeekingReader)["boxes"]


def test_the_live_view_shows_the_overlay_in_a_browser_and_names_stay_text(bundle):
    name = write_video("<img src=x onerror=alert(1)>.mp4", [colour_bars(32)] * 3000)
    command = [
        *CLI,
        "infer",
        name,
        "--model",
        bundle,
        "--save",
        "none",
        "--show",
        "--port",
        "0",
        "--jsonl",
    ]
    # Nobody reads its lines, so it waits with the page up.
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            address = next(line for line in process.stderr if "Live view" in line).split()[-1]
            stranger = HTTPConnection(address.split("/")[2])
            stranger.request("GET", "/status", headers={"Host": "other.invalid"})
            assert stranger.getresponse().status == 403
            with page_in_a_browser(address) as page:
                page.wait_for_function("document.querySelector('figure img')?.naturalWidth == 640")
                assert page.inner_text("figcaption").startswith(f"{name} | frame ")
                assert page.locator("img").count() == 1
                process.send_signal(signal.SIGKILL)
                page.wait_for_selector("text=adventrt is not running")
        finally:
            process.kill()


def test_the_codecs_that_passed_their_trial_are_used_and_named(bundle, clip, monkeypatch, caplog):
    """Another name for the software encoder stands in for hardware."""
    caplog.set_level("INFO", "adventrt")
    monkeypatch.setitem(video_writer.ENCODERS, "h264", {})
    monkeypatch.setattr(
        "adventrt.runtime.commands.side_by_side.best_codecs", lambda: Codecs(encoder="h264")
    )
    assert infer(clip, model=bundle, out="out")["codecs"]["encoder"] == "h264"
    assert "encoder: h264" in caplog.text and len(decoded("out/overlay.mp4")) == 12
    assert infer(clip, model=bundle, software_codecs=True)["codecs"] == SOFTWARE._asdict()
