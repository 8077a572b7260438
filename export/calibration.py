"""What gives a bundle's entropy meaning: a temperature, a threshold and a baseline."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, helper, numpy_helper

from ..cpp_ops import resize
from ..runtime.baseline import Baseline
from ..runtime.bundle import OUTPUT, SEGMENT, Interface
from ..runtime.console import progress
from ..runtime.errors import AdventrtError
from ..runtime.monitor.ranking import evenly
from ..runtime.monitor.statistics import measure_baseline
from ..train.data.labelled import MaskSet
from ..train.uncertainty import PixelSample
from .graphs import clone, producers, tidied
from .parity import Network, run_graph
from .samples import Samples

ERROR_RATE = 0.05
_MOST_FRAMES = 200


def sample_pixels(networks: Sequence[Network], data: MaskSet, interface: Interface) -> PixelSample:
    table = data.ids_in(interface.classes)
    indices = evenly(range(len(data)), _MOST_FRAMES)
    sample = PixelSample(len(indices), interface.align_corners)
    with progress("Calibrating", len(indices)) as advance:
        for rgb, mask in map(data.read, indices):
            frame = resize(rgb, interface.input_size.shape, interface.resize_filter)
            sample.add(table[mask], np.mean([network(frame) for network in networks], axis=0))
            advance()
    if not len(sample):
        raise AdventrtError(f"{data.name} has no labelled pixel of the model's classes; check it")
    return sample


def calibration_of(sample: PixelSample, temperature: float, error_rate: float) -> dict[str, Any]:
    """`sample` is of the exported graph itself, so the threshold holds in its precision."""
    if not (found := sample.threshold(1, error_rate)):
        raise AdventrtError(
            f"even the surest pixels err more often than {error_rate:g}; raise --error-rate"
        )
    return {
        "temperature": temperature,
        "error_rate": error_rate,
        "threshold": found[0],
        "coverage": found[1],
        "before": sample.report(1 / temperature),
        "after": sample.report(),
    }


def baseline_of(
    model: ModelProto, target: str, samples: Samples, interface: Interface
) -> Baseline | None:
    if not samples.real or interface.task != SEGMENT:
        return None
    frames = samples.calibration + samples.check
    return measure_baseline(frames, run_graph(model, target), interface.align_corners)


def with_temperature(model: ModelProto, temperature: float) -> ModelProto:
    model = clone(model)
    raw, scale = f"{OUTPUT}/raw{len(model.graph.node)}", f"{OUTPUT}/scale{len(model.graph.node)}"
    producers(model)[OUTPUT].output[0] = raw
    model.graph.initializer.append(numpy_helper.from_array(np.array(1 / temperature, "f4"), scale))
    model.graph.node.append(helper.make_node("Mul", [raw, scale], [OUTPUT], f"{scale}/apply"))
    return tidied(model)
