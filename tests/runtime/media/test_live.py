import json
import signal
import socket
import struct
import subprocess
import time
from contextlib import closing
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from cameras import MEDIAMTX, PASSWORD, Publisher, RtspCamera, free_port, number_in
from hypothesis import given
from hypothesis import strategies as st
from making import CLI, cli
from reading import decoded, lines, wait_until

from adventrt.export import export
from adventrt.runtime import AdventrtError, Predictor, infer
from adventrt.runtime.compute.cpu_stages import CpuWork
from adventrt.runtime.media import stream_feed, v4l2
from adventrt.runtime.media.addresses import short_name, shown, without_secrets


@pytest.fixture
def camera(tmp_path):
    if not MEDIAMTX:
        pytest.skip("mediamtx is not installed")
    with closing(RtspCamera(tmp_path)) as opened:
        yield opened


def test_a_slow_model_gets_the_newest_frames_and_drops_are_counted(camera, bundle, monkeypatch):
    """It counts in frames, which a busy machine does not stretch; benchmarks/live.py has times."""
    original, newest = CpuWork.run_network, []

    def slow(*arguments, **options):
        newest.append(len(camera.publisher.sent) - 1)
        time.sleep(0.2)
        return original(*arguments, **options)

    monkeypatch.setattr(CpuWork, "run_network", slow)
    with Predictor(bundle, device="cpu") as predictor:
        results = list(predictor.stream(camera.address, max_frames=15))
    numbers = [number_in(result.labels) for result in results]
    assert np.diff(numbers).tolist() == [result.dropped + 1 for result in results[1:]]
    assert numbers[-1] - numbers[0] > 50 and np.median(np.subtract(newest, numbers)) <= 1
    assert all(r.latency >= 0.2 and abs(r.capture_time - time.time()) < 60 for r in results)


def test_frames_resume_after_the_server_restarts_and_the_password_stays_out(camera, bundle):
    command = [*CLI, "infer", camera.address, "--model", bundle, "--save", "video,bag", "--jsonl"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        try:
            out = wait_until(lambda: next(Path().glob("outputs/*"), None))
            wait_until(lambda: len(lines(out)) > 5)
            camera.stop_server()
            time.sleep(1)
            camera.start_server()
            wait_until(lambda: any("gap" in line for line in lines(out)[:-3]))
        finally:
            process.send_signal(signal.SIGINT)
        said = process.communicate()[0]
    written, summary = lines(out), json.loads((out / "summary.json").read_text())
    assert process.returncode == 130 and b"reconnecting" in said and b"Traceback" not in said
    assert summary["gaps"] >= 1 and summary["gap_seconds"] > 1
    assert all(a["capture_time"] <= b["capture_time"] + 1e-3 for a, b in pairwise(written))
    assert len(decoded(out / "overlay.mp4")) == len(written)
    files = [file.read_bytes() + bytes(file) for file in out.rglob("*.*")]
    assert not any(PASSWORD.encode() in content for content in (said, *files))


def test_a_stalled_camera_is_given_up_after_the_patience_and_no_frame_repeats(camera, bundle):
    numbers = []
    with (
        Predictor(bundle, device="cpu") as predictor,
        pytest.raises(AdventrtError, match="no frame for 4 s"),
    ):
        for result in predictor.stream(camera.address, patience=4):
            numbers.append(number_in(result.labels))
            if len(numbers) == 5:
                camera.server.send_signal(signal.SIGSTOP)
    assert len(numbers) >= 5 and numbers == sorted(set(numbers))


def test_a_wrong_password_fails_at_once_and_is_not_repeated(camera, bundle):
    done = cli("infer", camera.address.replace(PASSWORD, "wrong-pw"), "--model", bundle)
    assert done.returncode == 1 and "401" in done.stderr and "wrong-pw" not in done.stderr


def test_mpeg_ts_over_udp_runs_beside_a_file_and_a_source_that_dies(bundle, clip):
    address = f"udp://127.0.0.1:{free_port(socket.SOCK_DGRAM)}"
    dead = f"rtsp://cam:{PASSWORD}@127.0.0.1:{free_port()}/none"
    with closing(Publisher(address, "mpegts")):
        sources = f"{address}?localaddr=127.0.0.1", dead, clip, "missing.mp4"
        done = cli(
            "infer", *sources, "--model", bundle, "--max-frames", 20, "--patience", 4, "--json"
        )
    report = json.loads(done.stdout)
    assert done.returncode == 1 and [source["frames"] for source in report["sources"]] == [
        20,
        0,
        12,
        0,
    ]
    assert (
        report["failed"] == [shown(dead), "missing.mp4"]
        and PASSWORD not in done.stdout + done.stderr
    )
    assert "latency" in lines(report["sources"][0]["out"])[0]


def test_a_v4l2_camera_is_opened_in_the_mode_that_it_is_set_to(bundle, clip, monkeypatch):
    with pytest.raises(AdventrtError, match="/dev/null cannot be opened"):
        infer("/dev/null", model=bundle)
    code = [b"MJPG"]

    def driver(handle, request, question):
        """The offsets are those of v4l2_format and v4l2_streamparm in linux/videodev2.h."""
        answer = bytearray(question)
        assert len(question) == request >> 16 & 0x3FFF and question[0] == 1
        if request & 0xFFFF == ord("V") << 8 | 4:
            struct.pack_into("=II4s", answer, 8, 1920, 1080, code[0])
        else:
            struct.pack_into("=II", answer, 12, 1001, 60000)
        return bytes(answer)

    original, asked = stream_feed.av.open, []
    monkeypatch.setattr(v4l2.fcntl, "ioctl", driver)
    monkeypatch.setattr(
        stream_feed.av, "open", lambda name, _, **given: asked.append(given) or original(str(clip))
    )
    with Predictor(bundle, device="cpu") as predictor:
        assert next(predictor.stream("/dev/null")).shape == (180, 320)
        mode = {"input_format": "mjpeg", "video_size": "1920x1080", "framerate": "60000/1001"}
        assert asked[0]["format"] == "v4l2" and mode.items() <= asked[0]["options"].items()
        code[0] = b"RG10"
        with pytest.raises(AdventrtError, match=r"'RG10'.*gst:"):
            next(predictor.stream("/dev/null"))


def test_a_backlog_in_the_socket_counts_as_age_and_then_forces_a_reconnection(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(stream_feed, "time", type("Clock", (), {"monotonic": lambda: now[0]}))
    clock, ages = stream_feed._CaptureClock(25), []
    while not clock.is_behind:  # each frame takes twice its interval to decode
        captured = clock.of(type("Packet", (), {"dts": len(ages), "time_base": 0.04}))
        ages.append(now[0] - captured)
        now[0] += 0.08
        clock.idle()
    assert ages == pytest.approx(0.04 * np.arange(len(ages))) and 25 <= len(ages) <= 28


@given(
    st.text("ab1@/:#?=&% ", max_size=6),
    st.sampled_from(
        [
            "rtsp://cam:{}@127.0.0.1/a",
            "RTPS://cam:{}@127.0.0.1",
            "srt://127.0.0.1:9?passphrase={}",
            "rtsp://127.0.0.1/user=a_password={}_channel=1",
            "rtsp://127.0.0.1/a?channel=1&loginpas={}",
            "cam:{}@127.0.0.1:554/a",
            "rtsp://cam:{0}@127.0.0.1/a?token={0}",
            "gst:rtspsrc location=rtsp://cam:{}@127.0.0.1/a ! decodebin",
            "gst:rtspsrc location='rtsp://127.0.0.1/a?token={}' latency=0 ! decodebin",
            'gst:rtspsrc user-id=cam user-pw="{}" location=rtsp://127.0.0.1/a',
            'gst:rtspsrc user-pw = "{}" location=rtsp://127.0.0.1/a',
            "gst:srtsrc uri=srt://127.0.0.1:9 passphrase={} ! decodebin",
            "gst:rtspsrc location=rtsp://cam:{}@127.0.0.1/a ! 'video/x-raw",
            "user-pw={}",
        ]
    ),
    st.sampled_from([str, Path]),
)
def test_no_form_of_a_name_holds_its_password(middle, template, kind):
    name = kind(template.format(f"SECRET{middle}SECRET"))
    assert "SECRET" not in shown(name) + short_name(name) and "/" not in short_name(name)


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("rtsp://cam:Hunter2@127.0.0.1/a", "'rtsp://cam:Hunter2@127.0.0.1/a' is not a valid float"),
        ("rtsp://cam:Hunter2@127.0.0.1/a", "unknown --save 'rtsp://cam:hunter2@127.0.0.1/a'"),
        ("rtsp://cam:Hunter2,x@127.0.0.1/a", "unknown class 'rtsp://cam:Hunter2'"),
        ("front=rtsp://cam:Hunter2@127.0.0.1/a", "/home/rtsp:/cam:Hunter2@127.0.0.1 is missing"),
        ("gst:rtspsrc user-pw=Hunter2 ! x", 'could not set property "user-pw" to "Hunter2"'),
    ],
)
def test_a_message_that_quotes_a_name_in_any_way_loses_its_password(word, message):
    said = without_secrets(message, ["infer", word])
    assert "hunter2" not in said.lower() and "***" in said


def test_a_pipeline_with_no_secret_is_shown_whole():
    name = "gst:nvarguscamerasrc sensor-id=1 ! video/x-raw(memory:NVMM),width=1920 ! nvvidconv"
    assert shown(name) == name and short_name(name) == "gst-nvarguscamerasrc-sensor-id-1"


def test_commands_that_need_a_file_refuse_a_stream_without_its_password(bundle):
    address = f"rtsp://cam:{PASSWORD}@127.0.0.1:{free_port()}/a"
    for call, message in (
        (lambda: export(bundle, frames=address), "is a live source"),
        (lambda: infer(address.replace("rtsp", "rtps"), model=bundle), "not a kind of stream"),
    ):
        with pytest.raises(AdventrtError, match=message) as caught:
            call()
        assert PASSWORD not in str(caught.value)
    said = cli("mine", address).stderr
    assert "holds no results" in said and PASSWORD not in said
