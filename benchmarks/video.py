"""A 1080p file to labels and entropy, beside pipelines of OpenCV and another runtime.

python benchmarks/video.py [starter|deeplab] [VIDEO]
"""

import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing
from fractions import Fraction
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import onnx
import torch
from measuring import THREADS, data, median_seconds, print_table, seeded_deeplab, wholly_int8
from peers import FORMS, RUNTIMES, torch_maps, with_maps

from adventrt.cpp_ops import resize
from adventrt.export import export
from adventrt.runtime import Predictor
from adventrt.runtime.bundle import ONNX, Bundle
from adventrt.runtime.compute.overlay import OverlayLayout
from adventrt.runtime.media.sources import open_source
from adventrt.runtime.media.video_writer import VideoWriter, video_frame
from adventrt.runtime.results.recording import Options, Recorder
from adventrt.runtime.workers import Workers
from adventrt.train.checkpoints import load_checkpoint

Maps = tuple[np.ndarray, np.ndarray]
Segment = Callable[[np.ndarray], Maps]
"""From the network's input, HxWx3 RGB, to the two maps at the frame's size."""


class Race:
    def __init__(self, model: str, video: Path, frames: int, scratch: Path) -> None:
        self.video, self.frames, self.scratch = video, frames, scratch
        self.ours = Predictor(model, device="cpu", threads=THREADS)
        self.interface = interface = self.ours.interface
        first = next(open_source(video).frames())
        self.shape, self.layout = first.image.shape[:2], OverlayLayout.of(self.ours.bundle, first)
        self.input = resize(first.image, interface.input_size.shape, interface.resize_filter)
        self.labels = self.ours.predict(first.image).labels
        next(self.ours.stream(video, max_frames=1))  # loads what streams use, as peers are loaded
        self.graph = onnx.load_from_string(self.ours.bundle.read(ONNX))

    def our_stream(self) -> None:
        deque(self.ours.stream(self.video, max_frames=self.frames), 0)

    def our_overlay(self) -> None:
        summary = {"source": self.video.name, "out": str(self.scratch / "out"), "frames": 0}
        options = Options(kinds={"video"}, max_frames=self.frames)
        Recorder(self.ours, options).record(self.video, summary)

    def _captured(self) -> Iterator[np.ndarray]:
        capture = cv2.VideoCapture(str(self.video))
        for _ in range(self.frames):
            yield capture.read()[1]
        capture.release()

    def _canvas(self, bgr: np.ndarray, labels: np.ndarray, entropy: np.ndarray) -> np.ndarray:
        """Our canvas by OpenCV, at the panel's size from the start."""
        size, colours = self.layout.panel[::-1], self.layout.colours[:, None, ::-1].copy()
        labels, entropy = (
            cv2.resize(x, size, interpolation=cv2.INTER_NEAREST) for x in (labels, entropy)
        )
        canvas = np.zeros((self.layout.height, 2 * size[0], 3), np.uint8)
        tinted = cv2.applyColorMap(labels, colours[:256])
        canvas[: size[1], : size[0]] = cv2.addWeighted(cv2.resize(bgr, size), 0.5, tinted, 0.5, 0)
        levels = cv2.convertScaleAbs(entropy, alpha=255)
        canvas[: size[1], size[0] :] = cv2.applyColorMap(levels, colours[256:])
        return cv2.cvtColor(canvas, cv2.COLOR_BGR2YUV_I420)

    def peer(self, segment: Segment, streams: int, overlay: bool = False) -> None:
        """Decoding overlaps the network, and the resize is OpenCV's quickest, not antialiased."""

        def work(bgr: np.ndarray) -> object:
            small = cv2.cvtColor(cv2.resize(bgr, self.interface.input_size), cv2.COLOR_BGR2RGB)
            maps = segment(small)
            return self._canvas(bgr, *maps) if overlay else maps

        results = Workers(streams).overlapped(self._captured(), work)
        if not overlay:
            deque(results, 0)
            return
        size = (2 * self.layout.panel[1], self.layout.height)
        with closing(VideoWriter(self.scratch / "peer.mp4", *size, Fraction(25))) as writer:
            for index, canvas in enumerate(results):
                writer.write(video_frame(canvas), index / 25)

    def in_graph(self, runtime: str, form: str, streams: int, cut_corner: bool = False) -> Segment:
        shape = self.interface.input_size.shape if cut_corner else self.shape
        model = with_maps(self.graph, shape, self.interface.align_corners, form)
        run, size = RUNTIMES[runtime](model, streams), self.shape[::-1]

        def segment(rgb: np.ndarray) -> Maps:
            labels, entropy = (output[0, 0] for output in run(rgb[None]))
            if not cut_corner:
                return labels, entropy
            nearest = cv2.INTER_NEAREST_EXACT
            return cv2.resize(labels, size, interpolation=nearest), cv2.resize(entropy, size)

        return segment

    def tuned(self, runtime: str, cut_corner: bool = False) -> tuple[Segment, int]:
        """The runtime's quickest graph form and number of streams, found by trying."""
        frames, self.frames = self.frames, max(self.frames // 8, THREADS)
        tried = []
        for form, streams in product(FORMS, {1, THREADS}):
            segment = self.in_graph(runtime, form, streams, cut_corner)
            run = partial(self.peer, segment, streams)
            tried.append((min(median_seconds({"": run}, 1)[""] for _ in range(2)), form, streams))
        self.frames = frames
        _, form, streams = min(tried)
        return self.in_graph(runtime, form, streams, cut_corner), streams

    def report(
        self, title: str, peers: dict[str, tuple[Segment, int]], rounds: int, *others: "Race"
    ) -> None:
        """Agreement is measured on one shared input, so it shows the post-processing alone."""
        agreement = {n: (s(self.input)[0] == self.labels).mean() for n, (s, _) in peers.items()}
        plain = {n: partial(self.peer, *peer) for n, peer in peers.items()}
        drawn = {n: partial(self.peer, *peer, overlay=True) for n, peer in peers.items()}
        ours = {f"adventrt, {race.ours.bundle.precision.upper()}": race for race in (self, *others)}
        agreement |= {n: (race.labels == self.labels).mean() for n, race in ours.items()}
        plain = median_seconds({n: race.our_stream for n, race in ours.items()} | plain, rounds)
        drawn = median_seconds({n: race.our_overlay for n, race in ours.items()} | drawn, rounds)

        def cells(seconds: dict[str, float], name: str) -> tuple[str, str]:
            return (
                f"{1e3 * seconds[name] / self.frames:.1f}",
                f"{seconds[name] / next(iter(seconds.values())):.2f}x",
            )

        rows = [(n, *cells(plain, n), *cells(drawn, n), f"{agreement[n]:.2%}") for n in plain]
        header = (
            "Pipeline",
            "ms a frame",
            "Against the first",
            "With overlay",
            "Against the first",
            "Same labels",
        )
        print_table(f"{title}, {self.frames} frames of {self.video.name}", header, rows)

    def report_network(self) -> None:
        model = self.graph.SerializeToString()
        rivals = {
            name: partial(runner(model), self.input[None]) for name, runner in RUNTIMES.items()
        }
        rivals = {"adventrt": partial(self.ours.logits, self.input)} | rivals
        times = median_seconds(rivals, 3 if self.frames < 10 else 21)
        rows = [(name, f"{1e3 * seconds:.1f}") for name, seconds in times.items()]
        print_table(f"The network alone, {self.ours.bundle.precision}", ("Runtime", "ms"), rows)


def starter(video: Path, scratch: Path) -> None:
    race = Race("starter", video, min(open_source(video).expected_frames, 80), scratch)
    peers = {name: race.tuned(name) for name in RUNTIMES}
    peers["OpenVINO, maps at the network's size"] = race.tuned("OpenVINO", cut_corner=True)
    race.report("Starter model, FP32", peers, rounds=3)
    race.report_network()


def deeplab(video: Path, scratch: Path) -> None:
    """Frames take seconds, so peers get the settings that suit the starter model, untried."""
    weights = seeded_deeplab(scratch / "deeplab.pth")
    fp32 = export(weights, out=scratch / "fp32")["bundle"]
    int8 = wholly_int8(Bundle.open(fp32), video, scratch / "int8")
    races = {p: Race(b, video, 2 * THREADS, scratch) for p, b in (("FP32", fp32), ("INT8", int8))}
    network = load_checkpoint(weights).network.to(memory_format=torch.channels_last)

    @torch.inference_mode()
    def eager(rgb: np.ndarray) -> Maps:
        logits = network(torch.tensor(rgb)[None].permute(0, 3, 1, 2).float())[0]
        labels, entropy = torch_maps(logits, races["FP32"].shape, True)
        return labels[0].numpy(), entropy[0].numpy()

    peers = {"PyTorch eager, FP32": (eager, 1)}
    for (precision, race), name in product(races.items(), RUNTIMES):
        peers[f"{name}, {precision}"] = race.in_graph(name, "sums", THREADS), THREADS
    cut = races["FP32"].in_graph("OpenVINO", "sums", THREADS, cut_corner=True)
    peers["OpenVINO, FP32, maps at the network's size"] = cut, THREADS
    races["FP32"].report("DeepLab-v2 at 1024x512", peers, 1, races["INT8"])
    for race in races.values():
        race.report_network()


if __name__ == "__main__":
    torch.set_num_threads(THREADS)
    which, *clip = sys.argv[1:] or ["starter"]
    with TemporaryDirectory() as folder:
        source = Path(clip[0]) if clip else data("data/videos/park-1080p.mp4")
        {"starter": starter, "deeplab": deeplab}[which](source, Path(folder))
