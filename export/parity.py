"""Running an export's graph on this CPU, to compare it with what it was made from."""

from collections.abc import Callable

import numpy as np
from onnx import ModelProto

from ..runtime.bundle import INPUT
from ..runtime.compute.backends.ort import open_session
from ..runtime.frames import Logits, Rgb
from .half import has_half, with_explicit_rounding

Network = Callable[[Rgb], Logits]


def run_graph(model: ModelProto, target: str) -> Network:
    """The graph on this CPU, with the arithmetic that its target will use."""
    half = has_half(model)
    content = (with_explicit_rounding(model) if half else model).SerializeToString()
    session = open_session(content, integer_kernels=target == "cpu", literal=half)
    return lambda rgb: np.asarray(session.run(None, {INPUT: rgb[None]})[0][0])
