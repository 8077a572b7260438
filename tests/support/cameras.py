"""A camera on loopback: a real RTSP server, and a thread that publishes numbered frames."""

import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import av
import numpy as np
from reading import wait_until

MEDIAMTX = shutil.which("mediamtx") or shutil.which(
    "mediamtx", path=Path(sys.prefix, "mediamtx/bin")
)
PASSWORD, RATE = "s3cr3t-Pw", 25


def free_port(kind=socket.SOCK_STREAM):
    with socket.socket(type=kind) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def numbered(number):
    """Sixteen bars, red for 0 and green for 1."""
    bits = (number >> np.arange(16)) & 1
    return np.uint8(220 * np.eye(3))[bits].repeat(16, 0)[None].repeat(64, 0)


def number_in(labels):
    return int(labels[32, 8::16].astype(int) @ (1 << np.arange(16)))


class Publisher:
    """`sent` holds each frame's time on the monotonic clock. It reconnects as a camera would."""

    def __init__(self, address, kind):
        self.sent, self._ended = [], threading.Event()
        self._thread = threading.Thread(target=self._run, args=(address, kind), daemon=True)
        self._thread.start()

    def _run(self, address, kind):
        options = {"rtsp_transport": "tcp"} if kind == "rtsp" else {"flush_packets": "1"}
        while not self._ended.wait(0.05):
            with (
                suppress(av.FFmpegError),
                av.open(address, "w", kind, container_options=options) as out,
            ):
                settings = {"preset": "ultrafast", "tune": "zerolatency", "g": "12"}
                stream = out.add_stream("libx264", RATE, settings, width=256, height=64)
                out.start_encoding()
                start, first = time.monotonic(), len(self.sent)
                while not self._ended.wait(
                    start + (len(self.sent) - first) / RATE - time.monotonic()
                ):
                    frame = av.VideoFrame.from_ndarray(numbered(len(self.sent)), "rgb24")
                    frame.pts = len(self.sent) - first
                    self.sent.append(time.monotonic())
                    out.mux(stream.encode(frame))

    def close(self):
        self._ended.set()
        self._thread.join()


class RtspCamera:
    """Everything but RTSP over TCP on 127.0.0.1 is off."""

    def __init__(self, folder):
        self._port, self._config = free_port(), Path(folder, "mediamtx.yml")
        others = ("rtmp", "hls", "webrtc", "srt", "api", "metrics", "pprof", "playback")
        self._config.write_text(
            f"rtspAddress: 127.0.0.1:{self._port}\nrtspTransports: [tcp]\n"
            + "".join(f"{name}: false\n" for name in others)
            + f"authInternalUsers: [{{user: cam, pass: {PASSWORD}, "
            "permissions: [{action: publish}, {action: read}]}]\npaths: {front: {}}\n"
        )
        self.address = f"rtsp://cam:{PASSWORD}@127.0.0.1:{self._port}/front"
        self.start_server()
        self.publisher = Publisher(self.address, "rtsp")

    def start_server(self):
        self.server = subprocess.Popen(
            [MEDIAMTX, self._config], stdout=subprocess.DEVNULL, cwd=self._config.parent
        )

        def listening():
            assert self.server.poll() is None, "mediamtx did not start"
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self._port)) == 0

        wait_until(listening)

    def stop_server(self):
        self.server.kill()
        self.server.wait()

    def close(self):
        self.stop_server()
        self.publisher.close()
