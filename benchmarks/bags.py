"""`infer` on a long bag beside the same JPEGs in a folder: time, and memory as the bag grows.

The network is tiny and nothing is saved, so that reading counts for as much as it ever could.
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from measuring import CLI, print_table

sys.path.append(str(Path(__file__).parents[1] / "tests/support"))

FRAMES = int(sys.argv[1]) if len(sys.argv) > 1 else 10_000
ROUNDS, SIZE = 2, (320, 180)
BAGS = {"ROS 2, MCAP": "mcap", "ROS 2, SQLite": "sqlite3", "ROS 1": "ros1"}


def write_inputs(folder: Path) -> None:
    from making import tiny_bundle
    from recorded import compressed, encoded, write_bag

    from adventrt.runtime.frames import Size
    from adventrt.train.data.streets import draw_street

    jpegs = [encoded(draw_street(Size(*SIZE), seed, fog=False)[0], "JPEG") for seed in range(20)]
    jpegs = [jpegs[index % len(jpegs)] for index in range(FRAMES)]
    tiny_bundle(folder / "model")
    (folder / "jpegs").mkdir()
    for index, jpeg in enumerate(jpegs):
        (folder / f"jpegs/{index}.jpg").write_bytes(jpeg)
    messages = [compressed(jpeg, "bgr8; jpeg compressed bgr8") for jpeg in jpegs]
    for form in BAGS.values():
        write_bag(folder / form, {"/front/image/compressed": messages}, form)
    write_bag(folder / "short", {"/front/image/compressed": messages[: FRAMES // 10]})


def measured(folder: Path, name: str) -> tuple[float, float]:
    """The whole command's seconds, and its peak memory in MB."""
    words = ["infer", name, "--model", "model", "--save", "none", "--out", "out", "--overwrite"]
    started = time.perf_counter()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen([*CLI, *words, "--device", "cpu"], cwd=folder, **quiet)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode == 0, f"infer failed on {name}"
    return time.perf_counter() - started, usage.ru_maxrss / 1024


if __name__ == "__main__":
    from multiprocessing import get_context

    names = {"JPEGs in a folder": "jpegs", **BAGS, f"MCAP of {FRAMES // 10} frames": "short"}
    with TemporaryDirectory() as scratch:
        # In a process of its own, as a child's peak memory starts from its parent's.
        writer = get_context("spawn").Process(target=write_inputs, args=[Path(scratch)])
        writer.start()
        writer.join()
        runs = [{x: measured(Path(scratch), x) for x in names.values()} for _ in range(ROUNDS)]
    seconds = {name: median(run[name][0] for run in runs) for name in names.values()}
    rows = [
        (
            title,
            f"{seconds[name]:.1f} s",
            "" if name == "short" else f"{seconds[name] / seconds['jpegs']:.2f}x",
            f"{max(run[name][1] for run in runs):.0f} MB",
        )
        for title, name in names.items()
    ]
    header = ("Source", "Time", "Of the folder's (at most 1.2x)", "Peak memory")
    print_table(f"{FRAMES} frames of {SIZE[0]}x{SIZE[1]}, whole command", header, rows)
