"""Reading what `infer` wrote."""

import json
import time
from pathlib import Path

import av


def lines(folder):
    path = Path(folder, "frames.jsonl")
    return list(map(json.loads, path.read_text().splitlines())) if path.exists() else []


def decoded(path):
    with av.open(str(path)) as container:
        assert container.streams.video[0].codec_context.name == "h264"
        return list(container.decode(video=0))


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return value
