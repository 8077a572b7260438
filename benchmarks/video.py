"""From a video file to labels and entropy at its size, beside scripts of OpenCV and OpenVINO.

python benchmarks/video.py [starter|deeplab] [VIDEO...]
"""

import sys
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from measuring import THREADS, data, median_seconds, print_table, seeded_deeplab, wholly_int8
from peers import openvino_runner, torch_maps
from scripts import Maps, Script, captured, quickest, script

from adventrt.export import export
from adventrt.runtime import Predictor
from adventrt.runtime.bundle import Bundle

Pipeline = Callable[[Path, int | None], Iterator[np.ndarray]]
"""From a video and a limit on its frames to each frame's labels. It makes the entropy too."""
_COMPARED_FRAMES = 30
at_its_defaults = partial(openvino_runner, precision=None)


def ours(model: object, **options: object) -> tuple[str, Pipeline]:
    predictor = Predictor(model, device="cpu", threads=THREADS, **options)

    def labels(video: Path, frames: int | None) -> Iterator[np.ndarray]:
        return (result.labels for result in predictor.stream(video, max_frames=frames))

    return f"{predictor.backend}, {predictor.precision}", labels


def race(
    title: str, pipelines: dict[str, Pipeline], exact: str, video: Path, frames: int, rounds: int
) -> None:
    """Each is loaded and warm. Labels are compared with those of the pipeline named `exact`."""
    compared = min(frames, _COMPARED_FRAMES)
    expected = list(pipelines[exact](video, compared))
    agreement = {
        name: np.mean(
            [(a == b).mean() for a, b in zip(run(video, compared), expected, strict=True)]
        )
        for name, run in pipelines.items()
    }
    rivals = {name: lambda run=run: deque(run(video, frames), 0) for name, run in pipelines.items()}
    seconds = median_seconds(rivals, rounds)
    first = next(iter(seconds.values()))
    rows = [
        (name, f"{1e3 * time / frames:.1f}", f"{time / first:.2f}x", f"{agreement[name]:.2%}")
        for name, time in seconds.items()
    ]
    header = "Pipeline", "ms a frame", "Against the first", f"Same labels as: {exact}"
    print_table(f"{title}, {frames} frames of {video.name}", header, rows)


def starter(videos: list[Path], scratch: Path) -> None:
    plain = Bundle.open("starter")
    auto = export("starter", precision="auto", frames=videos[0], device="cpu", out=scratch / "auto")
    chosen, fastest = ours(auto["bundle"])
    shape, exact = plain.interface.input_size.shape, "adventrt, as installed"
    same_precision = partial(openvino_runner, precision="bf16" if "bf16" in chosen else "f32")
    scripts = {
        "The usual script": (plain, at_its_defaults, shape),
        "The script at our precision": (Bundle.open(auto["bundle"]), same_precision, shape),
        "The script with maps at stride 8": (plain, at_its_defaults, plain.logits_size.shape),
        "The script in FP32": (plain, openvino_runner, shape),
    }
    pipelines = {f"adventrt, auto: {chosen}": fastest}
    pipelines |= {name: quickest(*x, videos[0]).labels for name, x in scripts.items()}
    pipelines[exact] = ours("starter")[1]
    for video in videos:
        frames = sum(1 for _ in captured(video))
        race("The starter model", pipelines, exact, video, frames, rounds=max(600 // frames, 5))


def eager_script(weights: Path, bundle: Bundle) -> Script:
    import torch

    from adventrt.train.checkpoints import load_checkpoint

    torch.set_num_threads(THREADS)
    network = load_checkpoint(weights).network.to(memory_format=torch.channels_last)

    @torch.inference_mode()
    def segment(rgb: np.ndarray) -> Maps:
        logits = network(torch.tensor(rgb).permute(0, 3, 1, 2).float())[0]
        labels, entropy = torch_maps(logits, rgb.shape[1:3], True)
        return labels[0].numpy(), entropy[0].numpy()

    return Script(bundle.interface.input_size, segment, 1)


def deeplab(videos: list[Path], scratch: Path) -> None:
    """Frames take seconds, so the scripts get the settings that suit the starter model, untried."""
    weights = seeded_deeplab(scratch / "deeplab.pth")
    fp32 = Bundle.open(export(weights, out=scratch / "fp32")["bundle"])
    int8 = wholly_int8(fp32, videos[0], scratch / "int8")
    usual = script(fp32, at_its_defaults, fp32.interface.input_size.shape, "sums", THREADS)
    pipelines = {
        "adventrt, FP32": ours(fp32.path)[1],
        "adventrt, FP32, --every 3": ours(fp32.path, every=3)[1],
        "adventrt, INT8": ours(int8)[1],
        "The usual script": usual.labels,
        "The script in eager PyTorch, FP32": eager_script(weights, fp32).labels,
    }
    race("DeepLab-v2 at 1024x512", pipelines, "adventrt, FP32", videos[0], 3 * THREADS, rounds=1)


if __name__ == "__main__":
    which, *clips = sys.argv[1:] or ["starter"]
    names = ("park-1080p.mp4", "highway-720p.mp4")
    videos = list(map(Path, clips)) or [data(f"data/videos/{name}") for name in names]
    with TemporaryDirectory() as folder:
        {"starter": starter, "deeplab": deeplab}[which](videos, Path(folder))
