"""Adaptation methods side by side: one network, one schedule, and each run's last weights.

Runs go one to a core. Stop it at any time; the same command goes on where it was.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from measuring import THREADS, data, print_table

from adventrt.train.config import TrainConfig
from adventrt.train.runs import CONFIG, WEIGHTS

CLI = [sys.executable, str(Path(__file__).parents[1] / "cli.py")]
RECIPE = Path(__file__).with_suffix(".toml")
CEILING, DUSK = "target labels", "0001TP"
METHODS = ("source", "minent", "minent+er", "minent+cp", "advent", TrainConfig.method, CEILING)
REPEATED = ("source", "advent", TrainConfig.method)
ENSEMBLE = ("advent", "minent+er")


def part_of(folder: Path, out: Path, *, dusk: bool) -> Path:
    """Links to the frames of one time of day."""
    for kind in ("images", "labels"):
        (out / kind).mkdir(parents=True, exist_ok=True)
        for file in (folder / kind).iterdir():
            if file.name.startswith(DUSK) == dusk and not (out / kind / file.name).exists():
                (out / kind / file.name).symlink_to(file.resolve())
    (out / "classes.txt").write_bytes((folder / "classes.txt").read_bytes())
    return out


def domains(shift: str, out: Path) -> tuple[Path, Path, Path]:
    """The source, the target and the frames that score."""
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "shift", nargs="?", default="sim-to-real", choices=["sim-to-real", "day-to-dusk"]
    )
    parser.add_argument("--methods", nargs="+", default=list(dict.fromkeys(METHODS)))
    parser.add_argument("--seeds", type=int, default=3, help=f"for {', '.join(REPEATED)}")
    parser.add_argument(
        "--tune", action="store_true", help="score on the target, sparing the test frames"
    )
    parser.add_argument("--recipe", type=Path, default=RECIPE)
    parser.add_argument("--out", type=Path)
    options = parser.parse_args()
    out = options.out or Path("runs/benchmark", f"{options.shift}-{options.recipe.stem}")
    source, target, val = domains(options.shift, out)
    val = target if options.tune else val

    def run(job: tuple[str, int]) -> dict:
        method, seed = job
        folder = out / f"{method}-{seed}"
        given = ["--source", source, "--target", target, "--method", method]
        given = ["--source", target] if method == CEILING else given
        if not (folder / CONFIG).exists():
            adventrt("train", *given, "--recipe", options.recipe, "--seed", seed, "--out", folder)
        elif not (folder / WEIGHTS).exists():
            adventrt("train", "--resume", folder)
        return adventrt("eval", folder, "--data", val)

    jobs = [(m, s) for s in range(options.seeds) for m in options.methods if not s or m in REPEATED]
    reports: dict[str, list[dict]] = {method: [] for method in options.methods}
    with ThreadPoolExecutor(THREADS) as pool:
        for (method, _), report in zip(jobs, pool.map(run, jobs), strict=True):
            reports[method].append(report)
    if set(ENSEMBLE) <= set(reports):
        members = (out / f"{method}-0" for method in ENSEMBLE)
        reports["ensemble"] = [adventrt("eval", *members, "--data", val)]

    classes, rows = list(next(iter(reports.values()))[0]["iou"]), []
    for method, found in reports.items():
        seeds = [100 * report["miou"] for report in found]
        by_class = (statistics.mean(100 * (r["iou"][c] or 0) for r in found) for c in classes)
        mean, each = f"{statistics.mean(seeds):.1f}", ", ".join(f"{x:.1f}" for x in seeds)
        rows.append((method, mean, each, *(f"{x:.0f}" for x in by_class)))
    print_table(
        f"{options.shift}, scored on {val.name}", ("Method", "mIoU", "By seed", *classes), rows
    )


if __name__ == "__main__":
    main()
