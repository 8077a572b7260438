"""Adaptation methods side by side: one network, one schedule, and each run's last weights.

Runs go one to a core. Stop it at any time; the same command goes on where it was.
"""

import argparse
import json
import os
import statistics
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from measuring import CLI, THREADS, data, print_table

from adventrt.train.defaults import resolve_config
from adventrt.train.runs import CONFIG, WEIGHTS

# Small views, for minutes a run on one core.
SEGMENTER = {"size": "288x216", "crop": "192x160", "batch": 3, "steps": 1800}
DETECTOR = {"task": "detect", "crop": "160x160", "batch": 4, "steps": 1000}
SIM_SIZE = "448x216"  # the simulator's frames are wider
CEILING, DUSK = "target labels", "0001TP"
ENSEMBLE = ("advent", "minent+er")
SEGMENTER_DEFAULT, DETECTOR_DEFAULT = (
    resolve_config(None, {"task": task, "source": "any", "target": "any"}).adaptation.method
    for task in ("segment", "detect")
)
SEEDS = {
    "sim-to-real": {
        "source": 3,
        "minent": 1,
        "minent+er": 1,
        "minent+cp": 1,
        "advent": 3,
        "style+mix": 3,
        SEGMENTER_DEFAULT: 3,
        CEILING: 1,
    },
    "day-to-dusk": {"source": 1, "style+mix": 1, SEGMENTER_DEFAULT: 1},
    "clear-to-fog": {"source": 3, "minent+er": 3, "advent": 3, DETECTOR_DEFAULT: 3},
}


def part_of(folder: Path, out: Path, *, dusk: bool) -> Path:
    """Links to the frames of one time of day."""
    for kind in ("images", "labels"):
        (out / kind).mkdir(parents=True, exist_ok=True)
        for file in (folder / kind).iterdir():
            if file.name.startswith(DUSK) == dusk and not (out / kind / file.name).exists():
                (out / kind / file.name).symlink_to(file.resolve())
    (out / "classes.txt").write_bytes((folder / "classes.txt").read_bytes())
    return out


def domains(shift: str, out: Path) -> tuple[Path, ...]:
    """The source, the target and the frames that score."""
    if shift == "clear-to-fog":
        return tuple(data(f"data/boxes-{name}") for name in ("clear", "fog-train", "fog-val"))
    train, val = data("data/real-train"), data("data/real-val")
    if shift == "sim-to-real":
        return data("data/sim"), train, val
    return (
        part_of(train, out / "data/day", dusk=False),
        part_of(train, out / "data/dusk", dusk=True),
        part_of(val, out / "data/dusk-val", dusk=True),
    )


def adventrt(*arguments: object) -> dict:
    command = [*CLI, *map(str, arguments), "--device", "cpu", "--json"]
    alone = os.environ | {"OMP_NUM_THREADS": "1", "OPENCV_FOR_THREADS_NUM": "1"}
    return json.loads(subprocess.run(command, env=alone, stdout=subprocess.PIPE, check=True).stdout)


def print_scores(title: str, reports: dict[str, list[dict]]) -> None:
    """The headline is mIoU, or a detector's AP50 for vehicles: no other class has enough boxes."""
    first = next(iter(reports.values()))[0]
    key, headline = ("iou", "mIoU") if "iou" in first else ("ap50", "Vehicle AP50")
    rows = []
    for method, found in reports.items():
        seeds = [100 * report.get("miou", report[key]["vehicle"]) for report in found]
        by_class = (statistics.mean(100 * (r[key][c] or 0) for r in found) for c in first[key])
        mean, each = f"{statistics.mean(seeds):.1f}", ", ".join(f"{x:.1f}" for x in seeds)
        rows.append((method, mean, each, *(f"{x:.0f}" for x in by_class)))
    classes = [f"{c} ({first['boxes'][c]})" if "boxes" in first else c for c in first[key]]
    print_table(title, ("Method", headline, "By seed", *classes), rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shift", nargs="?", default="sim-to-real", choices=SEEDS)
    parser.add_argument("--methods", nargs="+", help="these only, with one seed each")
    parser.add_argument("--set", type=json.loads, default={}, help="more settings, as JSON")
    parser.add_argument("--tune", action="store_true", help="score on the target's own labels")
    parser.add_argument("--out", type=Path)
    options = parser.parse_args()
    if options.set and not options.out:
        parser.error("--set makes other runs; give them their own --out")
    out = options.out or Path("runs/benchmark", options.shift)
    out.mkdir(parents=True, exist_ok=True)
    source, target, val = domains(options.shift, out)
    val = target if options.tune else val
    seeds = dict.fromkeys(options.methods, 1) if options.methods else SEEDS[options.shift]

    def run(job: tuple[str, int]) -> dict:
        method, seed = job
        folder, recipe = out / f"{method}-{seed}", out / f"{method}-{seed}.toml"
        settings = {"source": str(source), "target": str(target), "method": method, "seed": seed}
        settings |= DETECTOR if options.shift == "clear-to-fog" else SEGMENTER
        if method == CEILING:
            settings |= {"source": str(target), "method": "source"}
        elif options.shift == "sim-to-real":
            settings["source_size"] = SIM_SIZE
        settings |= options.set
        recipe.write_text("".join(f"{k} = {json.dumps(v)}\n" for k, v in settings.items()))
        if not (folder / CONFIG).exists():
            adventrt("train", "--recipe", recipe, "--out", folder)
        elif not (folder / WEIGHTS).exists():
            adventrt("train", "--resume", folder)
        return adventrt("eval", folder, "--data", val)

    jobs = [(method, seed) for seed in range(3) for method, count in seeds.items() if seed < count]
    reports: dict[str, list[dict]] = {method: [] for method in seeds}
    with ThreadPoolExecutor(THREADS) as pool:
        for (method, _), report in zip(jobs, pool.map(run, jobs), strict=True):
            reports[method].append(report)
    if options.shift == "sim-to-real" and set(ENSEMBLE) <= set(reports):
        members = (out / f"{method}-0" for method in ENSEMBLE)
        reports["ensemble"] = [adventrt("eval", *members, "--data", val)]
    print_scores(f"{options.shift}, scored on {val.name}", reports)


if __name__ == "__main__":
    main()
