"""Back ends. Each does one thing: run the network from an input buffer to an output buffer.

A module's `on_cpu` gives a function from 1xHxWx3 uint8 to 1xCxHxW logits; its `on_gpu` gives a
`GpuNetwork`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ....cpp_ops.device import Work

CpuNetwork = Callable[[NDArray[np.uint8]], NDArray[Any]]
MODULES = {"tensorrt": "trt", "onnxruntime": "ort", "torch": "pytorch"}
"""In the order that `auto` tries them."""


class GpuNetwork(NamedTuple):
    input_address: int
    logits_address: int
    run: Work
    """Queues the network on the stream that it was opened with."""
