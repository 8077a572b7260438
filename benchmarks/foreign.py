"""Two published ONNX segmenters, from a video file to labels and entropy at the frame's size.

Ours is `export --precision auto`. The rival runs the original under ONNX Runtime, takes labels and
entropy at the network's size, and resizes them. It gets the best of its settings: one stream or one
a core, and its maps from NumPy or from nodes added to its graph. Either way its graph is first cut
down to the one output that is wanted.
"""

import math
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import onnx
from measuring import THREADS, data, median_seconds, print_table
from onnx import TensorProto, helper, numpy_helper
from peers import onnxruntime_runner

from adventrt.export import export
from adventrt.export.graphs import tidied
from adventrt.runtime import Predictor

FRAMES, ROUNDS = 36, 3


@dataclass(frozen=True)
class Published:
    file: str
    classes: str
    std: int
    bgr: bool
    output: str
    gives_probabilities: bool


MODELS = (
    Published("twinlitenet.onnx", "other,drivable", 255, False, "da", False),
    Published(
        "road-segmentation-adas-0001.onnx",
        "other,road,curb,mark",
        1,
        True,
        "L0317_ReWeight_SoftMax/sink_port_0",
        True,
    ),
)


def rival_graph(model: Published, *, maps_inside: bool) -> bytes:
    proto = onnx.load(data(f"data/models/{model.file}"))
    graph = proto.graph
    outputs = [x for x in graph.output if x.name == model.output]

    def op(kind: str, *inputs: str, **attributes: object) -> str:
        name = f"maps{len(graph.node)}"
        graph.node.append(helper.make_node(kind, inputs, [name], **attributes))
        return name

    if maps_inside:
        classes = len(model.classes.split(","))
        constants = {
            "tiny": np.float32(1e-12),
            "weights": np.full((1, classes, 1, 1), -1 / math.log(classes), np.float32),
            "ones": np.ones((1, classes, 1, 1), np.float32),
        }
        graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in constants.items())
        p = model.output
        if not model.gives_probabilities:
            powers = op("Exp", op("Sub", p, op("ReduceMax", p, axes=[1])))
            p = op("Div", powers, op("Conv", powers, "ones"))
        entropy = op("Conv", op("Mul", p, op("Log", op("Add", p, "tiny"))), "weights")
        labels = op("Cast", op("ArgMax", p, axis=1), to=TensorProto.UINT8)
        outputs = [
            helper.make_tensor_value_info(labels, TensorProto.UINT8, None),
            helper.make_tensor_value_info(entropy, TensorProto.FLOAT, None),
        ]
    del graph.output[:]
    graph.output.extend(outputs)
    return tidied(proto).SerializeToString()


def numpy_maps(scores: np.ndarray, model: Published) -> tuple[np.ndarray, np.ndarray]:
    best, labels = scores[0], np.zeros(scores.shape[1:], np.uint8)
    for index, plane in enumerate(scores[1:], 1):  # several times as fast as argmax(0)
        np.putmask(labels, plane > best, index)
        best = np.maximum(best, plane)
    if not model.gives_probabilities:
        powers = np.exp(scores - best)
        scores = powers / powers.sum(0)
    return labels, (scores * np.log(scores + 1e-12)).sum(0) / np.float32(-math.log(len(scores)))


def rival(model: Published, video: Path, size: tuple[int, int], streams: int, maps_inside: bool):
    run = onnxruntime_runner(rival_graph(model, maps_inside=maps_inside), streams)

    def work(bgr: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        outputs = run(cv2.dnn.blobFromImage(bgr, 1 / model.std, size, swapRB=not model.bgr))
        if maps_inside:
            labels, entropy = (x[0, 0] for x in outputs)
        else:
            labels, entropy = numpy_maps(outputs[0][0], model)
        whole = bgr.shape[1::-1]
        labels = cv2.resize(labels, whole, interpolation=cv2.INTER_NEAREST)
        return labels, cv2.resize(entropy, whole)

    def stream() -> np.ndarray:
        capture, pending = cv2.VideoCapture(str(video)), deque()
        with ThreadPoolExecutor(streams) as pool:
            for _ in range(FRAMES):
                pending.append(pool.submit(work, capture.read()[1]))
                if len(pending) > 2 * streams:
                    pending.popleft().result()
        return pending[-1].result()[0]

    return stream


def ours(predictor: Predictor, video: Path) -> np.ndarray:
    for result in predictor.stream(video, max_frames=FRAMES):
        labels, _ = result.labels, result.entropy
    return labels


def compared(model: Published, video: Path, out: str) -> list[str]:
    started = time.perf_counter()
    stated = {key: getattr(model, key) for key in ("classes", "std", "bgr", "output")}
    file = data(f"data/models/{model.file}")
    report = export(file, mean=0, precision="auto", frames=video, device="cpu", out=out, **stated)
    seconds = time.perf_counter() - started
    for trial in report["receipt"]["trials"]:
        print(model.file, *trial.values())
    with Predictor(out, device="cpu") as predictor:
        runs = {"ours": partial(ours, predictor, video)}
        for streams, inside in product({1, THREADS}, (False, True)):
            name = f"{streams} streams, maps in {'the graph' if inside else 'NumPy'}"
            runs[name] = rival(model, video, predictor.interface.input_size, streams, inside)
        last_labels = {name: run() for name, run in runs.items()}  # which also warms them up
        ms = {name: 1e3 * x / FRAMES for name, x in median_seconds(runs, ROUNDS).items()}
    our_ms = ms.pop("ours")
    best = min(ms, key=ms.get)
    return [
        model.file,
        f"{ms[best]:.1f} ({best})",
        f"{our_ms:.1f} ({report['precision']} on {report['backend']})",
        f"{ms[best] / our_ms:.2f}x",
        f"{(last_labels['ours'] == last_labels[best]).mean():.1%}",
        f"{seconds:.0f}",
    ]


if __name__ == "__main__":
    video, rows = data("data/videos/highway-720p.mp4"), []
    for model in MODELS:
        with TemporaryDirectory() as out:
            rows.append(compared(model, video, out))
    header = ("Model", "Original, ms", "Ours, ms", "Ratio", "Labels alike", "Export, s")
    print_table("Other people's models, from a 720p file to labels and entropy", header, rows)
