"""The starter model, adapted to unlabelled frames alone: the defaults beside plain MinEnt.

No label trains anything. Stop it at any time; the same command goes on where it was.
"""

import argparse
import json
from pathlib import Path

from measuring import data, print_table

from adventrt.runtime.console import show_messages
from adventrt.train import evaluate, train
from adventrt.train.process import keep_freed_memory
from adventrt.train.runs import CONFIG, WEIGHTS

DOMAINS = ("kitti", "sim", "own")
STARTER = "starter"
METHODS = {"default": {}, "minent": {"method": "minent"}}


def half_of(folder: Path, out: Path, first: int, kinds: tuple[str, ...]) -> Path:
    """Links to every second frame."""
    for kind in kinds:
        (out / kind).mkdir(parents=True, exist_ok=True)
        for file in sorted((folder / kind).iterdir())[first::2]:
            if not (out / kind / file.name).exists():
                (out / kind / file.name).symlink_to(file.resolve())
    return out


def frames_of(domain: str, out: Path) -> tuple[Path, dict]:
    """The unlabelled target, and what `evaluate` scores on."""
    if domain == "kitti":
        return data("data/kitti-train/images"), {"data": data("data/kitti-val")}
    if domain == "own":
        return data("data/real-train/images"), {"data": data("data/real-val"), "only": "Seq05VD*"}
    sim = data("data/sim")
    scored = half_of(sim, out / "sim-scored", 1, ("images", "labels"))
    (scored / "classes.txt").write_bytes((sim / "classes.txt").read_bytes())
    return half_of(sim, out / "sim-adapted", 0, ("images",)) / "images", {"data": scored}


def adapted(folder: Path, target: Path, settings: dict) -> Path:
    if not (folder / CONFIG).exists():
        train(init=STARTER, target=target, out=folder, device="cpu", **settings)
    elif not (folder / WEIGHTS).exists():
        train(resume=folder, device="cpu")
    return folder


def scores(domain: str, name: str, out: Path) -> dict:
    file = out / f"{domain}-{name}.json"
    if not file.exists():
        target, scored = frames_of(domain, out)
        model = name if name == STARTER else adapted(file.with_suffix(""), target, METHODS[name])
        file.write_text(json.dumps(evaluate(model, device="cpu", **scored)))
    return json.loads(file.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--domains", nargs="+", choices=DOMAINS, default=DOMAINS)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--out", type=Path, default=Path("runs/benchmark/no-source"))
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    show_messages()
    keep_freed_memory("cpu")
    names = (STARTER, *options.methods)
    found = {(d, name): scores(d, name, options.out) for name in names for d in options.domains}
    rows = []
    for domain in options.domains:
        for name in names:
            report = found[domain, name]
            change = report["miou"] - found[domain, STARTER]["miou"]
            by_class = (f"{100 * (iou or 0):.0f}" for iou in report["iou"].values())
            miou = f"{100 * report['miou']:.1f}"
            rows.append((domain, name, miou, f"{100 * change:+.1f}", *by_class))
    header = ("Target", "Model", "mIoU", "Change", *report["iou"])
    print_table("The starter, adapted with no source", header, rows)


if __name__ == "__main__":
    main()
