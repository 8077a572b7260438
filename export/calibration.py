"""What gives a bundle's entropy meaning: a temperature, a threshold and a baseline."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import ModelProto, helper, numpy_helper

from ..cpp_ops import resize
from ..runtime.baseline import Baseline
from ..runtime.bundle import OUTPUT, Interface
from ..runtime.console import progress
from ..runtime.errors import AdventrtError
from ..runtime.monitor.ranking import evenly
from ..runtime.monitor.statistics import THUMBNAIL, measure
from ..train.data.labelled import MaskSet
from ..train.uncertainty import PixelSample
from .graphs import clone, producers, tidied
from .parity import Network
from .samples import Samples

ERROR_RATE = 0.05
_MOST_FRAMES = 200


@dataclass(frozen=True, kw_only=True)
class Calibration:
    temperature: float
    """All that the graph divides its logits by, this export's part and any earlier one's."""
    error_rate: float
    threshold: float
    coverage: float
    before: dict[str, Any]
    """`eval`'s uncertainty scores with no temperature."""
    after: dict[str, Any]
    precision: str


def sample_pixels(network: Network, data: MaskSet, interface: Interface) -> PixelSample:
    table = data.ids_in(interface.classes)
    indices = evenly(range(len(data)), _MOST_FRAMES)
    sample = PixelSample(len(indices), interface.align_corners)
    with progress("Calibrating", len(indices)) as advance:
        for rgb, mask in map(data.read, indices):
            frame = resize(rgb, interface.input_size.shape, interface.resize_filter)
            sample.add(table[mask], network(frame))
            advance()
    if not len(sample):
        raise AdventrtError(f"{data.name} has no labelled pixel of the model's classes; check it")
    return sample


def calibration_of(
    sample: PixelSample, temperature: float, error_rate: float, precision: str
) -> Calibration:
    """`sample` is of the export as it will run, so the threshold holds in its precision."""
    if not (found := sample.threshold(1, error_rate)):
        raise AdventrtError(
            f"even the surest pixels err more often than {error_rate:g}; raise --error-rate"
        )
    threshold, coverage = found
    return Calibration(
        temperature=temperature,
        error_rate=error_rate,
        threshold=threshold,
        coverage=coverage,
        before=sample.report(1 / temperature),
        after=sample.report(),
        precision=precision,
    )


def baseline_of(network: Network, samples: Samples, interface: Interface) -> Baseline:
    """Frame by frame, as they may come from cameras with different masks."""
    return Baseline.of_statistics(
        measure(sample.rgb, network(sample.rgb), interface.align_corners, sample.scene(THUMBNAIL))
        for sample in samples.calibration + samples.check
    )


def with_temperature(model: ModelProto, temperature: float) -> ModelProto:
    model = clone(model)
    raw, scale = f"{OUTPUT}/raw{len(model.graph.node)}", f"{OUTPUT}/scale{len(model.graph.node)}"
    producers(model)[OUTPUT].output[0] = raw
    model.graph.initializer.append(numpy_helper.from_array(np.array(1 / temperature, "f4"), scale))
    model.graph.node.append(helper.make_node("Mul", [raw, scale], [OUTPUT], f"{scale}/apply"))
    return tidied(model)
