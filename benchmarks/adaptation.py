"""What adaptation gains: each method, a few labels, and mined frames, by class.

Runs go one to a core, and each is scored with its last weights. Stop it at any time; the same
command goes on where it was.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from measuring import CLI, THREADS, data, print_table

from adventrt.train.runs import CONFIG, WEIGHTS

SHORT = {"steps": 600, "batch": 4, "frozen_stride": 8}
DETECTOR = {"task": "detect", "crop": "160x160", "batch": 4, "steps": 1000}
DUSK, UNSEEN_DRIVE, FEW = "0001TP", "Seq05VD*", 20
CHOSEN_ON = 83  # the first fog frames, on which the detector's default was chosen


@dataclass(frozen=True)
class Row:
    """A setting's value may be a function of the seed, which is called when the run starts."""

    name: str
    settings: dict
    seeds: int = 1


@dataclass(frozen=True)
class Table:
    val: Path
    rows: list[Row]
    tuning: Path | None = None
    """Labels of the target's own frames, for `--tune`."""
    only: tuple[str, ...] = ("*",)
    """The table is printed for each of these parts of `val`."""


def adventrt(*arguments: object) -> dict:
    command = [*CLI, *map(str, arguments), "--device", "cpu", "--json"]
    alone = os.environ | {"OMP_NUM_THREADS": "1", "OPENCV_FOR_THREADS_NUM": "1"}
    return json.loads(subprocess.run(command, env=alone, stdout=subprocess.PIPE, check=True).stdout)


def stems(folder: Path) -> list[str]:
    return sorted(file.stem for file in (folder / "images").iterdir())


@dataclass
class Lab:
    out: Path
    overrides: dict
    _locks: dict[Path, threading.Lock] = field(default_factory=dict)

    def part_of(self, folder: Path, name: str, kept: Iterable[str]) -> Path:
        """A set of links to some of a set's frames."""
        part, wanted = self.out / "data" / name, set(kept)
        for file in folder.rglob("*.*"):
            link = part / file.relative_to(folder)
            if (file.stem in wanted or file.parent == folder) and not link.exists():
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(file.resolve())
        return part

    def trained(self, row: Row, seed: int) -> Path:
        folder = self.out / f"{row.name.replace(', ', '-').replace(' ', '-')}-{seed}"
        with self._locks.setdefault(folder, threading.Lock()):
            if not (folder / CONFIG).exists():
                settings = {k: x(seed) if callable(x) else x for k, x in row.settings.items()}
                settings |= {"seed": seed} | self.overrides
                recipe = folder.with_name(f"{folder.name}.toml")
                lines = (f"{key} = {json.dumps(x, default=str)}\n" for key, x in settings.items())
                recipe.write_text("".join(lines))
                started = time.monotonic()
                adventrt("train", "--recipe", recipe, "--out", folder)
                (folder / "minutes").write_text(f"{(time.monotonic() - started) / 60:.0f}")
            elif not (folder / WEIGHTS).exists():
                adventrt("train", "--resume", folder)
        return folder

    def report(self, row: Row, seed: int, val: Path, only: str) -> dict:
        folder = self.trained(row, seed)
        file = folder / f"{val.name}-{only.strip('*')}.json"
        if not file.exists():
            file.write_text(json.dumps(adventrt("eval", folder, "--data", val, "--only", only)))
        minutes = (folder / "minutes").read_text() if (folder / "minutes").exists() else ""
        return json.loads(file.read_text()) | {"minutes": minutes}

    def with_drawn(self, seed: int) -> list[Path]:
        real = data("data/real-train")
        drawn = random.Random(seed).sample(stems(real), FEW)
        return [data("data/sim"), self.part_of(real, f"drawn-{seed}", drawn)]

    def with_mined(self, miner: Row, seed: int) -> list[Path]:
        """The frames that `mine` chooses with that row's model, with their true labels."""
        real, work = data("data/real-train"), self.out / "data" / f"mining-{seed}"
        bundle, results, mined = work / "bundle", work / "results", work / "mined"
        run, again = self.trained(miner, seed), "--overwrite"
        subprocess.run([*CLI, "export", run, "--out", bundle, again], check=True, stdout=2)
        adventrt(
            "infer", real / "images", "--model", bundle, "--save=none", "--out", results, again
        )
        frames = adventrt("mine", results, "--top", FEW, "--out", mined, again)["frames"]
        chosen = [Path(frame["file"]).stem for frame in frames]
        return [data("data/sim"), self.part_of(real, f"mined-{seed}", chosen)]


def tables(lab: Lab) -> dict[str, Table]:
    sim, real, val = data("data/sim"), data("data/real-train"), data("data/real-val")
    kitti, fog = data("data/kitti-train"), data("data/boxes-fog-val")
    day = lab.part_of(real, "day", (x for x in stems(real) if not x.startswith(DUSK)))
    dusk = lab.part_of(real, "dusk", (x for x in stems(real) if x.startswith(DUSK)))
    some_sim = lab.part_of(sim, "some-sim", stems(sim)[::5])
    to_real = {"source": sim, "target": real / "images"}
    to_fog = DETECTOR | {"source": data("data/boxes-clear"), "target": data("data/boxes-fog-train")}
    source = Row("source only, short", SHORT | {"source": sim}, 3)

    def with_few(name: str, sources: Callable[[int], list[Path]]) -> Row:
        return Row(f"20 {name}, short", SHORT | {"source": sources}, 3)

    return {
        "defaults": Table(
            val,
            [
                Row("source only", {"source": sim}),
                Row("default", to_real, 2),
                Row("target labels", {"source": real}),
            ],
            real,
            ("*", UNSEEN_DRIVE),
        ),
        "methods": Table(
            val,
            [
                source,
                Row("advent, short", SHORT | to_real | {"method": "advent"}, 3),
                Row(
                    "control, short", SHORT | {"source": sim, "target": some_sim, "method": "guide"}
                ),
                Row("default, short", SHORT | to_real),
                Row("default, 20 labelled, short", SHORT | to_real | {"source": lab.with_drawn}),
                Row("target labels, short", SHORT | {"source": real}),
            ],
            real,
            ("*", UNSEEN_DRIVE),
        ),
        "mining": Table(
            val,
            [
                source,
                with_few("drawn", lab.with_drawn),
                with_few("mined", partial(lab.with_mined, source)),
            ],
            only=("*", UNSEEN_DRIVE),
        ),
        "dusk": Table(
            val,
            [Row("day only", {"source": day}), Row("to dusk", {"source": day, "target": dusk})],
            dusk,
            (f"{DUSK}*",),
        ),
        "kitti": Table(
            data("data/kitti-val"),
            [
                Row("source only", {"source": sim}),
                Row("to KITTI", {"source": sim, "target": kitti / "images"}),
            ],
            kitti,
        ),
        "fog": Table(
            lab.part_of(fog, "fog-held-out", stems(fog)[CHOSEN_ON:]),
            [Row("clear only", to_fog | {"method": "source"}, 3), Row("to fog", to_fog, 3)],
        ),
    }


def print_scores(title: str, reports: dict[str, list[dict]]) -> None:
    """The headline is mIoU, or a detector's AP50 for vehicles: no other class has enough boxes."""
    first = next(iter(reports.values()))[0]
    key, headline = ("iou", "mIoU") if "iou" in first else ("ap50", "Vehicle AP50")
    rows = []
    for name, found in reports.items():
        seeds = [100 * report.get("miou", report[key]["vehicle"]) for report in found]
        by_class = (statistics.mean(100 * (r[key][c] or 0) for r in found) for c in first[key])
        right = [100 * r["pixel_accuracy"] for r in found if "pixel_accuracy" in r]
        rows.append(
            (
                name,
                f"{statistics.mean(seeds):.1f}",
                ", ".join(f"{x:.1f}" for x in seeds),
                f"{statistics.mean(right):.1f}" if right else "",
                found[0]["minutes"],
                *(f"{x:.1f}" for x in by_class),
            )
        )
    classes = [f"{c} ({first['boxes'][c]})" if "boxes" in first else c for c in first[key]]
    print_table(title, ("Run", headline, "By seed", "Accuracy", "Minutes", *classes), rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help="defaults, methods, mining, dusk, kitti or fog")
    parser.add_argument("--rows", nargs="+", help="only these")
    parser.add_argument("--jobs", type=int, default=THREADS, help="runs at once")
    parser.add_argument("--set", type=json.loads, default={}, help="more settings, as JSON")
    parser.add_argument("--tune", action="store_true", help="score on the target's own labels")
    parser.add_argument("--out", type=Path)
    options = parser.parse_args()
    if options.set and not options.out:
        parser.error("--set makes other runs; give them their own --out")
    lab = Lab((options.out or Path("runs/benchmark/adaptation")).absolute(), options.set)
    known = tables(lab)
    with ThreadPoolExecutor(options.jobs) as pool:
        waiting = {}
        for name in options.tables or known:
            table = known[name]
            val = table.tuning if options.tune else table.val
            if val is None:
                parser.error(f"{name} has no labels to tune on")
            rows = [row for row in table.rows if not options.rows or row.name in options.rows]
            for only in ("*",) if options.tune else table.only:
                waiting[f"{name}, scored on {val.name}/{only}"] = {
                    row.name: [pool.submit(lab.report, row, x, val, only) for x in range(row.seeds)]
                    for row in rows
                }
        for title, by_row in waiting.items():
            print_scores(title, {row: [x.result() for x in runs] for row, runs in by_row.items()})


if __name__ == "__main__":
    main()
