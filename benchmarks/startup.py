"""From start to exit: `--help`, and `infer` on one image."""

import subprocess
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from measuring import CLI, median_seconds, print_table
from PIL import Image

from adventrt.runtime.bench import pattern_frame
from adventrt.runtime.frames import Size

if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        Image.fromarray(pattern_frame(Size(960, 540), 0)).save(Path(folder, "one.png"))
        run = partial(subprocess.run, cwd=folder, capture_output=True, check=True)
        commands = {x: partial(run, [*CLI, *x.split()]) for x in ("--help", "infer one.png")}
        rows = [(name, f"{seconds:.2f}") for name, seconds in median_seconds(commands, 5).items()]
    print_table("Start to exit", ("Command", "Seconds"), rows)
