"""The script that a capable user would write in our place: OpenCV around another runtime."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice, product
from pathlib import Path

import cv2
import numpy as np
import onnx
from measuring import THREADS, median_seconds
from peers import FORMS, Run, with_maps

from adventrt.runtime.bundle import ONNX, Bundle
from adventrt.runtime.workers import mapped

Maps = tuple[np.ndarray, np.ndarray]
Runner = Callable[[bytes, int], Run]


def captured(video: Path) -> Iterator[np.ndarray]:
    capture = cv2.VideoCapture(str(video))
    while (frame := capture.read())[0]:
        yield frame[1]
    capture.release()


@dataclass(frozen=True)
class Script:
    """Decoding overlaps the network, and every resize is OpenCV's quickest."""

    input_size: tuple[int, int]
    segment: Callable[[np.ndarray], Maps]
    """From the network's input, 1xHxWx3 RGB, to labels and entropy of any size."""
    streams: int

    def _maps(self, bgr: np.ndarray) -> Maps:
        small = cv2.cvtColor(cv2.resize(bgr, self.input_size), cv2.COLOR_BGR2RGB)
        labels, entropy = self.segment(small[None])
        size = bgr.shape[1::-1]
        if labels.shape == bgr.shape[:2]:
            return labels, entropy
        nearest = cv2.INTER_NEAREST_EXACT
        return cv2.resize(labels, size, interpolation=nearest), cv2.resize(entropy, size)

    def labels(self, video: Path, frames: int | None) -> Iterator[np.ndarray]:
        maps = mapped(self._maps, islice(captured(video), frames), self.streams)
        return (labels for labels, _ in maps)


def _numpy_maps(logits: np.ndarray, shape: tuple[int, int]) -> Maps:
    """Class by class, in OpenCV and NumPy. It is for networks whose corners are not aligned."""
    planes = [cv2.resize(plane, shape[::-1]) for plane in logits]
    best, labels = planes[0], np.zeros(shape, np.uint8)
    for label, plane in enumerate(planes[1:], 1):
        np.putmask(labels, plane > best, label)
        best = np.maximum(best, plane)
    total, weighted = np.zeros((2, *shape), np.float32)
    for plane in planes:
        plane -= best
        power = cv2.exp(plane)
        total += power
        cv2.accumulateProduct(power, plane, weighted)
    return labels, (cv2.log(total) - weighted / total) / np.float32(math.log(len(logits)))


def script(
    bundle: Bundle, runner: Runner, shape: tuple[int, int], form: str, streams: int
) -> Script:
    """It makes its maps at `shape`: in the graph, in one of `FORMS`, or after it, in `numpy`."""
    content, interface = bundle.read(ONNX), bundle.interface
    if form != "numpy":
        content = with_maps(onnx.load_from_string(content), shape, interface.align_corners, form)
    run = runner(content, streams)

    def segment(rgb: np.ndarray) -> Maps:
        outputs = run(rgb)
        if form == "numpy":
            return _numpy_maps(outputs[0][0], shape)
        return outputs[0][0, 0], outputs[1][0, 0]

    return Script(interface.input_size, segment, streams)


def quickest(bundle: Bundle, runner: Runner, shape: tuple[int, int], video: Path) -> Script:
    """Of every form and number of streams, found by trying."""
    settings = product((*FORMS, "numpy"), {1, THREADS})
    scripts = {pair: script(bundle, runner, shape, *pair) for pair in settings}
    rivals = {pair: lambda x=x: deque(x.labels(video, 24), 0) for pair, x in scripts.items()}
    seconds = median_seconds(rivals, 3)
    form, streams = best = min(seconds, key=seconds.get)
    print(f"Maps at {shape[1]}x{shape[0]}: the {form} form, on {streams} streams")
    return scripts[best]
