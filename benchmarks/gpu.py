"""Every GPU test and benchmark, as one table. It needs no data, no network and no PyAV."""

import statistics
import subprocess
import sys
import traceback
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
import torch
from measuring import print_table, seeded_deeplab
from peers import FORMS, torch_maps
from train_step import every_side

from adventrt.cpp_ops.device import Device, DeviceError, Work, open_device
from adventrt.cpp_ops.gpu import GpuKernels, in_order
from adventrt.export import export
from adventrt.runtime import AdventrtError, Predictor
from adventrt.runtime.commands.bench import pattern_frame
from adventrt.runtime.compute.backends import BACKENDS
from adventrt.runtime.frames import Frame, Size
from adventrt.train.checkpoints import load_checkpoint

SHAPE, LOGITS = (1080, 1920), (19, 65, 129)
REPEATS, STREAM = 20, 50
Row = tuple[str, str, str]


def median_ms(run: Work, rounds: int = 30) -> float:
    """Of a function that returns once the GPU has finished."""
    times = []
    for _ in range(3 + rounds):
        started = perf_counter()
        run()
        times.append(1e3 * (perf_counter() - started))
    return statistics.median(times[3:])


def tests() -> Iterator[Row]:
    command = [sys.executable, "-m", "pytest", "-q", "tests/gpu"]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], stdout=subprocess.PIPE, text=True)
    print(done.stdout, file=sys.stderr)
    outcome = done.stdout.splitlines()[-1]
    yield "GPU tests", f"FAILED: {outcome}" if done.returncode else outcome, "all pass"


def kernel(device: Device) -> Iterator[Row]:
    """Both sides replay a graph of launches, so neither pays for Python."""
    logits = np.random.default_rng(0).normal(0, 3, LOGITS).astype(np.float32)
    with device.current(), ExitStack() as owner:
        kernels = GpuKernels(device, device.stream(owner), owner)
        maps = [device.allocate(size * SHAPE[0] * SHAPE[1], owner) for size in (1, 2)]
        launch = kernels.entropy(kernels.constant(logits), LOGITS, *maps, SHAPE, True)
        replay = device.capture(in_order(*[launch] * REPEATS), kernels.stream, owner)
        ours = median_ms(in_order(replay, device.synchronize)) / REPEATS
    yield "Entropy kernel, 19x65x129 to 1080p", f"{1e3 * ours:.1f} µs", "40 µs"

    tensor, compiled, theirs = torch.tensor(logits).cuda()[None], torch.compile(torch_maps), []
    for form in FORMS:
        run = partial(compiled, tensor, SHAPE, True, form)
        run()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            for _ in range(REPEATS):
                run()
        theirs.append(median_ms(in_order(graph.replay, torch.cuda.synchronize)) / REPEATS)
    yield "torch.compile against it", f"{min(theirs) / ours:.1f}x", "3x"


def frames(scratch: Path) -> Iterator[Row]:
    weights, rgb = seeded_deeplab(scratch / "deeplab.pth"), pattern_frame(Size(*SHAPE[::-1]), 0)
    network = load_checkpoint(weights).network.cuda().to(memory_format=torch.channels_last)
    torch.backends.cudnn.benchmark = True

    @torch.inference_mode()
    def eager(half: bool) -> None:
        batch = torch.from_numpy(rgb).cuda()[None].permute(0, 3, 1, 2).float()
        batch = torch.nn.functional.interpolate(batch, (512, 1024), mode="bicubic", antialias=True)
        with torch.autocast("cuda", enabled=half):
            logits = network(batch)[0]
        for result in torch_maps(logits.float(), SHAPE, True):
            result.cpu()

    def streamed(predictor: Predictor) -> None:
        deque(predictor.process_all([Frame(rgb)] * STREAM, lambda result: None), maxlen=0)

    peer = min(median_ms(partial(eager, half)) for half in (False, True))
    yield "DeepLab-v2 frame, eager PyTorch at its best", f"{peer:.2f} ms", ""
    bundle = export(weights, out=scratch / "bundle", precision="fp16", torch=True)["bundle"]
    for backend in (name for name, row in BACKENDS.items() if row.on_gpu):
        try:
            predictor = Predictor(bundle, device="cuda", backend=backend)
        except AdventrtError as error:
            yield f"DeepLab-v2 frame, {backend}", f"not run: {error}", ""
            continue
        with predictor:
            ours = median_ms(partial(predictor.predict, rgb))
            inside = statistics.median(predictor.predict(rgb).stage_ms["network"] for _ in range(9))
            overlapped = median_ms(partial(streamed, predictor), 3) / STREAM
        yield f"DeepLab-v2 frame, host to host, {backend}", f"{ours:.2f} ms", "4 ms"
        yield "The same in a stream", f"{overlapped:.2f} ms", ""
        yield "Eager PyTorch against it", f"{peer / ours:.1f}x", "3x"
        yield "Its share outside the network", f"{1 - inside / ours:.0%}", "15%"


def training() -> Iterator[Row]:
    ours, *plain = every_side().values()
    yield "AdvEnt step of DeepLab-v2, as a CUDA graph", f"{1e3 * ours:.1f} ms", ""
    yield "The best plain eager loop against it", f"{min(plain) / ours:.1f}x", "2x"


if __name__ == "__main__":
    try:
        gpu = open_device()
    except DeviceError as problem:
        sys.exit(f"No GPU to measure: {problem}")
    rows: list[Row] = []
    with closing(gpu), TemporaryDirectory() as folder:
        for part in (tests(), kernel(gpu), frames(Path(folder)), training()):
            try:
                rows.extend(part)
            except Exception:  # one broken part should not hide the others' figures
                traceback.print_exc()
                rows.append((part.__name__, "FAILED", ""))
    print_table(f"{gpu}, through {gpu.library}", ("What", "Measured", "Target on an H100"), rows)
    sys.exit(any("FAILED" in row[1] for row in rows))
