"""What the benchmarks share: timing side by side, tables, and their inputs."""

import os
import platform
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from adventrt.cpp_ops.cpu import instruction_set, usable_cores
from adventrt.runtime.bundle import ONNX, Bundle, sha256

THREADS = usable_cores()
CLI = [sys.executable, str(Path(__file__).resolve().parents[1] / "cli.py")]


def data(name: str) -> Path:
    if not os.environ.get("ADVENTRT_DATA"):
        print("Skipped: ADVENTRT_DATA does not name the folder of real data")
        sys.exit(0)
    return Path(os.environ["ADVENTRT_DATA"], name)


def median_seconds(rivals: dict[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """Rivals take turns, so that a drift in the machine's speed meets them all."""
    times: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(rounds):
        for name, run in rivals.items():
            time.sleep(0.05)  # lets the last rival's threads stop spinning
            started = time.perf_counter()
            run()
            times[name].append(time.perf_counter() - started)
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n{title}\n({platform.machine()}, {instruction_set()}, {THREADS} threads)\n")
    for row in chain([header, ["---"] * len(header)], rows):
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def seeded_deeplab(path: Path) -> Path:
    """A file in the published layout, whose random weights give logits of a usual spread."""
    import torch

    from adventrt.train.networks import DEEPLAB, build_network

    torch.manual_seed(0)
    state = build_network(DEEPLAB, 19).state_dict()
    for key, value in state.items():
        if value.ndim == 4:
            gain = 0.02 if key == "conv1.weight" else 1
            value.normal_(0, gain * (2 / value[0].numel()) ** 0.5)
        elif key.endswith("bn3.weight"):
            value.fill_(0.1)
    torch.save({key: value for key, value in state.items() if "num_batches" not in key}, path)
    return path


def wholly_int8(source: Bundle, video: Path, out: Path) -> str:
    """`export`'s quantiser without its gate, which random weights' near-ties would fail."""
    import onnx

    from adventrt.export.precision import Lowering
    from adventrt.export.samples import gather_samples

    model = onnx.load_from_string(source.read(ONNX))
    samples = gather_samples(video, source.interface)
    samples = replace(samples, calibration=samples.calibration[::4])
    content = Lowering(
        model, "int8", "cpu", samples, source.interface
    ).wholly_int8.SerializeToString()
    out.mkdir()
    (out / ONNX).write_bytes(content)
    hashes = {ONNX: sha256(content)}
    replace(
        source, path=out, sha256=hashes, precision="int8", target="cpu", receipt={}
    ).save_manifest()
    return str(out)
