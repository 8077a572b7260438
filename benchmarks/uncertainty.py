"""The starter model's shift alarm on the highway clips, what it costs, and what mining finds.

Bundles named on the command line are mined with too.
"""

import statistics
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
from faults import FAULTS
from measuring import data, print_table

from adventrt.runtime import Predictor, ShiftAlarm, infer, mine
from adventrt.runtime.baseline import Baseline
from adventrt.runtime.frames import Frame
from adventrt.runtime.media.sources import open_source
from adventrt.train.data import open_masks

CLIPS = {"highway-540p.mp4": (3.0, 5.0), "highway-720p.mp4": (0.4, 1.5)}  # each fault's stretch
MINED = 12


def alarms(predictor: Predictor) -> None:
    rows, baseline = [], predictor.bundle.baseline
    for name, (start, end) in CLIPS.items():
        frames = list(open_source(data(f"data/videos/{name}")).frames())
        clean = list(map(predictor.process, frames))
        for kind, fault in {"none": None, **FAULTS}.items():
            alarm = ShiftAlarm(baseline)
            for frame, result in zip(frames, clean, strict=True):
                if fault and start <= frame.time < end:
                    result = predictor.process(Frame(fault(frame.image), frame.index, frame.time))
                alarm.update(result)
            found = [f"{x.cause}, {x.raised - start:.2f} s late" for x in alarm.events]
            rows.append((name, kind, "; ".join(found) or "none"))
        if "720" in name:
            other = Baseline.of_statistics(result.statistics for result in clean)
        else:
            first_clean = clean
    alarm = ShiftAlarm(other)
    for result in first_clean:
        alarm.update(result)
    rows.append(("highway-540p.mp4, against 720p's baseline", "none", len(alarm.events) or "none"))
    print_table("Shift alarm", ("Clip", "Fault added", "Events"), rows)


def cost() -> None:
    with Predictor(device="cpu", threads=1) as predictor:
        alarm, rows = ShiftAlarm(predictor.bundle.baseline), []
        for name in ("highway-540p.mp4", "park-1080p.mp4"):
            whole, ours = [], []
            for frame, _ in zip(
                open_source(data(f"data/videos/{name}")).frames(), range(40), strict=False
            ):
                result, started = predictor.process(frame), perf_counter()
                alarm.update(result)
                ours.append(result.stage_ms["statistics"] + 1e3 * (perf_counter() - started))
                whole.append(sum(result.stage_ms.values()))
            part, total = statistics.median(ours), statistics.median(whole)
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
    with Predictor(device="cpu") as starter:
        alarms(starter)
    for model in ("starter", *sys.argv[1:]):
        with Predictor(model, device="cpu") as miner:
            mining(miner)
    cost()
