"""One AdvEnt step of DeepLab-v2, beside a plain eager loop written to the paper's recipe.

The plain loop runs in FP32, as the paper's does, and with the usual shortcuts: our precision, and
channels last. Each side has its own process, as ours tunes the allocator. On a CPU, the images are
half size.
"""

import math
import statistics
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from time import perf_counter

import numpy as np
import torch
import torch.nn.functional as F
from measuring import print_table

from adventrt.train.data.batches import Batch
from adventrt.train.defaults import resolve_config
from adventrt.train.methods import Objective
from adventrt.train.networks import DEEPLAB, build_network
from adventrt.train.networks.discriminator import discriminator
from adventrt.train.precision import dtype_for
from adventrt.train.process import keep_freed_memory
from adventrt.train.ranks import Ranks
from adventrt.train.trainer import Trainer

ON_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda" if ON_GPU else "cpu")
SHRINK, WARM_UP, STEPS = (1, 4, 20) if ON_GPU else (2, 1, 2)


def plain(batch: Batch, shortcuts: bool = False) -> Callable[[], object]:
    dtype = dtype_for("auto", DEVICE) if shortcuts else torch.float32
    layout = torch.channels_last if shortcuts else torch.contiguous_format
    autocast = partial(torch.autocast, DEVICE.type, dtype, enabled=dtype != torch.float32)
    network = build_network(DEEPLAB, 19).to(DEVICE, memory_format=layout)
    for head in (network.layer5, network.layer6):
        head.forward = head.as_written
    judges = [discriminator(19).to(DEVICE, memory_format=layout) for _ in range(2)]
    groups = [{"params": p, "lr": 2.5e-4 * multiple} for p, multiple in network.parameter_groups()]
    optimizers = [torch.optim.SGD(groups, momentum=0.9, weight_decay=5e-4)]
    optimizers += [torch.optim.Adam(judge.parameters(), 1e-4, (0.9, 0.99)) for judge in judges]

    def predict(rgb: torch.Tensor) -> list[torch.Tensor]:
        images = rgb.to(DEVICE, non_blocking=True).permute(0, 3, 1, 2)
        with autocast():
            heads = network(images.contiguous(memory_format=layout).float())
        size = rgb.shape[1:3]
        return [F.interpolate(z.float(), size, mode="bilinear", align_corners=True) for z in heads]

    def verdict(judge: torch.nn.Module, logits: torch.Tensor, domain: int) -> torch.Tensor:
        log_p = logits.log_softmax(1)
        with autocast():
            out = judge(-log_p.exp() * log_p / math.log(19)).float()
        return F.binary_cross_entropy_with_logits(out, torch.full_like(out, domain))

    def step() -> None:
        source, labels = predict(batch.source), batch.labels.to(DEVICE, non_blocking=True).long()
        sum(
            w * F.cross_entropy(z, labels) for w, z in zip((1, 0.1), source, strict=True)
        ).backward()
        target = predict(batch.target)
        pairs = zip((0.001, 0.0002), judges, target, strict=True)
        sum(w * verdict(judge.requires_grad_(False), z, 0) for w, judge, z in pairs).backward()
        for domain, heads in enumerate((source, target)):
            for judge, z in zip(judges, heads, strict=True):
                (verdict(judge.requires_grad_(True), z.detach(), domain) / 2).backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()

    return step


def ours(batch: Batch) -> Callable[[], object]:
    keep_freed_memory(DEVICE.type)
    config = resolve_config("gta5-resnet101-advent", {"cuda_graph": True})
    trainer = Trainer(
        config, Objective(config, build_network(DEEPLAB, 19), np.ones(19, int)), Ranks(DEVICE)
    )
    return lambda: trainer.train_step([batch])


SIDES = {
    "ours": ours,
    "plain, FP32": plain,
    "plain, with shortcuts": partial(plain, shortcuts=True),
}


def seconds_a_step(side: str) -> float:
    torch.backends.cudnn.benchmark = True
    source, target = (
        torch.randint(256, (1, height // SHRINK, width // SHRINK, 3), dtype=torch.uint8)
        for width, height in ((1280, 720), (1024, 512))
    )
    batch = Batch(source, source[..., 0] % 19, target, target, target[..., 0] < 0)
    batch = Batch(*(part.pin_memory() for part in batch)) if ON_GPU else batch
    step, times = SIDES[side](batch), []
    for _ in range(WARM_UP + STEPS):
        started = perf_counter()
        step()
        if ON_GPU:
            torch.cuda.synchronize()
        times.append(perf_counter() - started)
    return statistics.median(times[WARM_UP:])


def every_side() -> dict[str, float]:
    command = [sys.executable, __file__]
    return {side: float(subprocess.check_output([*command, side])) for side in SIDES}


if __name__ == "__main__":
    if sys.argv[1:]:
        print(seconds_a_step(sys.argv[1]))
    else:
        times = every_side()
        rows = [(side, f"{t:.3f}", f"{t / times['ours']:.2f}x") for side, t in times.items()]
        print_table(f"One AdvEnt step on {DEVICE}", ("Loop", "Seconds", "Against ours"), rows)
