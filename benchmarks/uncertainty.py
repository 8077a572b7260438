"""What the shift alarm costs, and what mining finds.

Bundles named on the command line are mined with too.
"""

import statistics
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
from measuring import data, print_table

from adventrt.runtime import Predictor, ShiftAlarm, infer, mine
from adventrt.runtime.media.sources import open_source
from adventrt.train.data import open_masks

MINED = 12
_WARM_UP = 10  # frames


def cost() -> None:
    """As a mean, since the alarm looks for dirt on only some frames."""
    with Predictor(device="cpu", threads=1) as predictor:
        alarm, rows = ShiftAlarm(predictor.bundle.baseline), []
        for name in ("highway-540p.mp4", "park-1080p.mp4"):
            whole, ours = [], []
            for frame, _ in zip(
                open_source(data(f"data/videos/{name}")).frames(), range(70), strict=False
            ):
                result, started = predictor.process(frame), perf_counter()
                alarm.update(result)
                ours.append(result.stage_ms["statistics"] + 1e3 * (perf_counter() - started))
                whole.append(sum(result.stage_ms.values()))
            part, total = statistics.mean(ours[_WARM_UP:]), statistics.mean(whole[_WARM_UP:])
            rows.append((name, f"{part:.2f}", f"{total:.1f}", f"{part / total:.1%}"))
    print_table("On one core", ("Clip", "Statistics and alarm, ms", "Frame, ms", "Share"), rows)


def mining(predictor: Predictor) -> None:
    labelled, errors = open_masks(data("data/real-val")), {}
    for index, image in enumerate(labelled.images):
        rgb, truth = labelled.read(index)
        errors[image.name] = (predictor.predict(rgb).labels != truth)[truth != 255].mean()
    with TemporaryDirectory() as folder:
        infer(
            data("data/real-val"), model=predictor.bundle.path, out=Path(folder, "out"), save="none"
        )
        frames = mine(Path(folder, "out"), top=MINED, out=Path(folder, "mined"))["frames"]
    average = np.mean(list(errors.values()))
    chosen = {
        "All, as a random draw's mean": average,
        f"The {MINED} mined": np.mean([errors[Path(frame["file"]).name] for frame in frames]),
        f"The {MINED} truly worst": np.mean(sorted(errors.values())[-MINED:]),
    }
    rows = [(name, f"{x:.1%}", f"{x / average:.2f}x") for name, x in chosen.items()]
    print_table(
        f"Mining {len(errors)} day and dusk frames with {predictor.bundle}",
        ("Frames", "Pixel error", "Ratio"),
        rows,
    )


if __name__ == "__main__":
    for model in ("starter", *sys.argv[1:]):
        with Predictor(model, device="cpu") as miner:
            mining(miner)
    cost()
