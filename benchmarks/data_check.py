"""The check before training, on 25,000 generated masks of GTA5's size."""

import os
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from measuring import print_table

from adventrt.runtime.frames import Size
from adventrt.train.data.checking import count_labels
from adventrt.train.data.layouts import open_labelled
from adventrt.train.data.streets import write_streets

IMAGES, DIFFERENT = 25_000, 10

if __name__ == "__main__":
    with TemporaryDirectory() as name:
        os.environ["XDG_CACHE_HOME"], folder = name, Path(name, "data")
        write_streets(folder, DIFFERENT, Size(1914, 1052), fog=False, seed=0)
        for index in range(DIFFERENT, IMAGES):
            for pattern in ("images/{:04d}.jpg", "labels/{:04d}.png"):
                (folder / pattern.format(index)).hardlink_to(
                    folder / pattern.format(index % DIFFERENT)
                )
        rows = []
        for attempt in ("The first time", "Later"):
            started = time.perf_counter()
            count_labels(open_labelled(folder))
            rows.append((attempt, f"{time.perf_counter() - started:.1f}"))
    print_table(f"Checking {IMAGES} labelled images", ("When", "Seconds"), rows)
