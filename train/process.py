"""Settings that hold for a whole process, which a library call must leave as it found them."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch

from .checkpoints import pick_device

_TRIM_THRESHOLD, _MMAP_MAX = -1, -4  # glibc's M_TRIM_THRESHOLD and M_MMAP_MAX


def keep_freed_memory(device: str = "auto") -> None:
    """Speed up training on a CPU, for a process that does nothing else. It cannot be undone.

    glibc would unmap each large tensor and fault it in again, which costs a third of a step.
    `device` is the one that `train` will be given.

        keep_freed_memory("cpu")
        train(source="labelled", device="cpu")
    """
    if pick_device(device).type == "cpu" and platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_MAX, 0)
        mallopt(_TRIM_THRESHOLD, 2**31 - 1)


@contextmanager
def training_settings(device: torch.device) -> Iterator[None]:
    """PyTorch's global settings for training. They and its random state are put back afterwards."""
    on_gpu = device.type == "cuda"
    benchmark, checksums = torch.backends.cudnn.benchmark, torch.serialization.get_crc32_options()
    torch.backends.cudnn.benchmark = True  # every view has one size
    torch.serialization.set_crc32_options(True)
    try:
        with (
            torch.cuda.device(device) if on_gpu else nullcontext(),
            torch.random.fork_rng([device] if on_gpu else []),
            torch.enable_grad(),
        ):
            yield
    finally:
        torch.backends.cudnn.benchmark = benchmark
        torch.serialization.set_crc32_options(checksums)
