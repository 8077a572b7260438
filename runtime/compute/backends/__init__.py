"""Back ends. Each does one thing: run the network from an input buffer to an output buffer.

A new one is a module here that fits `Backend`, and a row of `BACKENDS`.
"""

from collections.abc import Callable
from contextlib import ExitStack
from importlib import import_module
from typing import Any, NamedTuple, Protocol, cast

import numpy as np
from numpy.typing import NDArray

from ....cpp_ops.device import Device, Work
from ...bundle import Bundle
from ...errors import AdventrtError

CpuNetwork = Callable[[NDArray[np.uint8]], NDArray[Any]]
"""From 1xHxWx3 uint8 to 1xCxHxW logits, which are the caller's to keep. Any thread may call it."""
MOST_CALLERS = 4
"""Of one `CpuNetwork`, that are worth having at once."""


class GpuNetwork(NamedTuple):
    input_address: int
    logits_address: int
    run: Work
    """Queues the network on the stream that it was opened with."""


class Backend(Protocol):
    """Both raise `AdventrtError` if they cannot run the bundle. Its row says which it needs."""

    def on_cpu(self, bundle: Bundle, threads: int, alone: bool) -> CpuNetwork:
        """With `alone`, it runs a frame at a time on `threads`.

        Otherwise each caller works on its own frame, and `threads - 1` more threads may help.
        """

    def on_gpu(self, bundle: Bundle, device: Device, stream: int, owner: ExitStack) -> GpuNetwork:
        """`device` is current, and `owner` releases what this takes."""


class Row(NamedTuple):
    module: str
    on_cpu: bool
    on_gpu: bool


BACKENDS = {
    "tensorrt": Row("trt", on_cpu=False, on_gpu=True),
    "onnxruntime": Row("ort", on_cpu=True, on_gpu=True),
    "openvino": Row("openvino", on_cpu=True, on_gpu=False),
    "torch": Row("pytorch", on_cpu=True, on_gpu=True),
}
"""In the order that `auto` tries them on a GPU."""
DEFAULT_ON_CPU = "onnxruntime"


def load_backend(name: str) -> Backend:
    try:
        return cast(Backend, import_module(f".{BACKENDS[name].module}", __name__))
    except ModuleNotFoundError as error:
        raise AdventrtError(f"{error.name} is not installed") from error
