"""Memory, threads and file handles of `infer` over 100,000 small frames, with a tiny network."""

import json
import subprocess
import sys
from itertools import repeat
from pathlib import Path
from tempfile import TemporaryDirectory

from measuring import CLI, print_table

sys.path.append(str(Path(__file__).parents[1] / "tests/support"))
from making import colour_bars, tiny_bundle, write_video

FRAMES, PIECE = 100_000, 1000
MARKS = (5_200, 25_200, 50_200, 75_200, 99_200)  # away from the ends of segments


def held_by(process: int) -> tuple[str, str, int]:
    status = dict(
        line.split(":", 1) for line in Path(f"/proc/{process}/status").read_text().splitlines()
    )
    megabytes = int(status["VmRSS"].split()[0]) / 1024
    return (
        f"{megabytes:.0f}",
        status["Threads"].strip(),
        len(list(Path(f"/proc/{process}/fd").iterdir())),
    )


if __name__ == "__main__":
    with TemporaryDirectory() as name:
        folder = Path(name)
        piece = write_video(folder / "piece.ts", repeat(colour_bars(32), PIECE)).read_bytes()
        (folder / "long.ts").write_bytes(piece * (FRAMES // PIECE))
        command = [*CLI, "infer", "long.ts", "--model", tiny_bundle(folder / "tiny"), "--jsonl"]
        command += ["--save", "video,bag", "--segment", "20", "--show", "--port", "0"]
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE) as running:
            indices = (json.loads(line)["index"] for line in running.stdout)
            rows = [(index, *held_by(running.pid)) for index in indices if index in MARKS]
        assert running.returncode == 0
    print_table(
        "Video, bag and live view, in segments", ("Frame", "MB", "Threads", "Handles"), rows
    )
