"""Peak memory of `infer` by the length of the video, and start-up times."""

import os
import subprocess
from contextlib import closing
from fractions import Fraction
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from measuring import CLI, median_seconds, print_table

from adventrt.runtime.bench import pattern_frame
from adventrt.runtime.frames import Size
from adventrt.runtime.video_writer import VideoWriter, from_rgb

SIZE, LENGTHS = Size(960, 540), (300, 3000)


def peak_megabytes(*arguments: str) -> float:
    process = subprocess.Popen([*CLI, *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return usage.ru_maxrss / 1024


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        os.chdir(folder)
        pictures = [from_rgb(pattern_frame(SIZE, seed)) for seed in range(4)]
        with closing(VideoWriter(Path("long.mp4"), *SIZE, Fraction(25))) as writer:
            for index in range(max(LENGTHS)):
                writer.write(pictures[index // 25 % 4], index / 25)
        infer = ("infer", "long.mp4", "--max-frames")
        rows = [(n, f"{peak_megabytes(*infer, str(n)):.0f}") for n in LENGTHS]
        print_table(f"infer on {SIZE} video, with its overlay", ("Frames", "Peak MB"), rows)

        run = partial(subprocess.run, capture_output=True, check=True)
        commands = {" ".join(a): partial(run, [*CLI, *a]) for a in (("--help",), (*infer, "1"))}
        rows = [(name, f"{seconds:.2f}") for name, seconds in median_seconds(commands, 7).items()]
        print_table("Start to exit", ("Command", "Seconds"), rows)
