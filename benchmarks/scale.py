"""Every command on small and large inputs, beside its floor or the plain way to do it.

python benchmarks/scale.py [GROUP...]
"""

import json
import os
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from fractions import Fraction
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import av
import cv2
import numpy as np
import onnxruntime
import torch
from measuring import CLI, data, median_seconds, print_table
from peers import onnxruntime_runner, torch_maps

from adventrt.cpp_ops import entropy_map
from adventrt.export import export
from adventrt.runtime import Predictor, infer, mine
from adventrt.runtime.bundle import ONNX, Bundle
from adventrt.runtime.frames import Size
from adventrt.runtime.media.sources import open_source
from adventrt.runtime.media.video_writer import VideoWriter, from_rgb
from adventrt.runtime.monitor.choosing import most_useful
from adventrt.runtime.monitor.ranking import Candidate
from adventrt.runtime.results.frame_lines import read_lines
from adventrt.runtime.workers import mapped
from adventrt.train import compare, evaluate, train
from adventrt.train.data.streets import draw_street, write_streets

sys.path.append(str(Path(__file__).parents[1] / "tests/support"))
from making import tiny_bundle, untrained_run

Row = tuple[str, ...]
Work = Callable[[], object]
STARTER = Bundle.open("starter")
INPUT = np.random.default_rng(0).integers(0, 256, STARTER.input_shape, np.uint8)
# A child's peak memory starts at its parent's, so a small process stands between them.
PEAK = (
    "import resource, subprocess, sys;"
    "subprocess.run(sys.argv[1:], check=True, capture_output=True);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024)"
)


def seconds(work: Work) -> float:
    started = perf_counter()
    work()
    return perf_counter() - started


def row(job: str, command: str, call: Work | None, floor: str, floor_seconds: float) -> Row:
    """The command's time includes its start. The ratio is the Python call's, if there is one."""
    started = perf_counter()
    peak = subprocess.check_output([sys.executable, "-c", PEAK, *CLI, *command.split()], text=True)
    typed, called = perf_counter() - started, call and seconds(call)
    times = (f"{x:.2f}" if x else "" for x in (typed, called, floor_seconds))
    return job, peak.strip(), *times, floor, f"{(called or typed) / floor_seconds:.2f}"


def on_every_core(work: Callable, items: Iterable) -> float:
    return seconds(lambda: deque(mapped(work, items), 0))


def network(frames: int) -> float:
    run = onnxruntime_runner(STARTER.read(ONNX), streams=os.cpu_count())
    return on_every_core(run, [INPUT] * frames)


def decoding(*clips: str) -> float:
    def decode(clip: str) -> None:
        with av.open(clip) as container:
            container.streams.video[0].codec_context.thread_type = "AUTO"
            deque(container.decode(video=0), 0)

    return on_every_core(decode, clips)


def write_clip(name: str, size: Size, pictures: Iterable[np.ndarray]) -> str:
    with closing(VideoWriter(Path(name), *size, Fraction(25))) as writer:
        for index, rgb in enumerate(pictures):
            writer.write(from_rgb(cv2.resize(rgb, size)), index / 25)
    return name


def highway(size: Size, frames: int) -> str:
    pictures = (frame.image for frame in open_source(data("data/videos/highway-720p.mp4")).frames())
    return write_clip(f"{size}-{frames}.mp4", size, islice(cycle(pictures), frames))


def linked(files: list[Path], folder: Path, count: int) -> list[Path]:
    folder.mkdir(parents=True)
    links = [folder / f"{index:05d}{files[0].suffix}" for index in range(count)]
    for link, file in zip(links, cycle(files)):
        link.symlink_to(file.resolve())
    return links


def inferred(job: str, sources: list[str], floor: str, time: float, **options: str) -> Row:
    flags = "".join(f" --{key} {value}" for key, value in options.items())
    command = f"infer {' '.join(sources)} --overwrite{flags}"
    return row(job, command, partial(infer, *sources, overwrite=True, **options), floor, time)


def start() -> Iterator[Row]:
    def python(code: str) -> float:
        return median_seconds({"": partial(subprocess.run, [sys.executable, "-c", code])}, 5)[""]

    yield row("`--help`", "--help", None, "Importing click", python("import click"))
    cv2.imwrite("one.png", draw_street(Size(960, 540), 0, fog=False)[0])
    plain = (
        "import cv2, onnxruntime as o; x = cv2.resize(cv2.imread('one.png'), (640, 352))[None];"
        f"z = o.InferenceSession({str(STARTER.path / ONNX)!r}, providers=['CPUExecutionProvider'])"
        ".run(None, {'rgb': x})[0][0].transpose(1, 2, 0);"
        "cv2.imwrite('out.png', cv2.resize(z, (960, 540)).argmax(2).astype('u1'))"
    )
    yield row("One image", "infer one.png", None, "A script for labels alone", python(plain))
    loading = python("import av, cv2, onnxruntime")
    yield row("`doctor`", "doctor", None, "Importing its libraries", loading)


def images() -> Iterator[Row]:
    tiny, files = str(tiny_bundle("tiny")), sorted(data("data/real-val/images").iterdir())
    for count in (1000, 10_000):
        links = linked(files, Path(f"images{count}"), count)
        floor = "Decoding", on_every_core(cv2.imread, links)
        job = f"{count} images, tiny network"
        yield inferred(job, [f"images{count}"], *floor, model=tiny, save="none")
    floor = on_every_core(cv2.imread, linked(files, Path("few"), 200)) + network(200)
    yield inferred("200 images", ["few"], "Decoding and network", floor, save="none")


def video() -> Iterator[Row]:
    sizes = (Size(640, 360), 100), (Size(640, 360), 1000), (Size(3840, 2160), 100)
    for size, frames in sizes:
        clip = highway(size, frames)
        floor = "Decoding and network", decoding(clip) + network(frames)
        yield inferred(f"{frames} frames of {size.height}p, with overlay", [clip], *floor)
    clip = highway(Size(960, 540), 250)
    floor = "Decoding and network", decoding(clip) + network(250)
    yield inferred("250 frames of 540p, `--save none`", [clip], *floor, save="none")
    clips = [str(x) for x in linked([Path(highway(Size(1280, 720), 50))], Path("eight"), 8)]
    floor = "Decoding and network", decoding(*clips) + network(400)
    yield inferred("Eight streams of 50 720p frames, with overlay", clips, *floor)


def outputs() -> Iterator[Row]:
    clip = highway(Size(1920, 1080), 100)
    floor = "Decoding and network", decoding(clip) + network(100)
    for save in ("none", "video", "labels", "entropy", "bag", "report"):
        yield inferred(f"100 frames of 1080p, `--save {save}`", [clip], *floor, save=save)


def features() -> Iterator[Row]:
    """Each option of `infer` beside the same call without it."""
    for size, frames in (Size(640, 360), 100), (Size(1920, 1080), 100):
        clip, mask = highway(size, frames), np.full(size.shape, 255, np.uint8)
        mask[-size.height // 8 :] = 0
        cv2.imwrite("mask.png", mask)
        Path("camera.toml").write_text('mask = "mask.png"')
        call = partial(infer, clip, save="none", overwrite=True)
        plain = min(seconds(call) for _ in range(2))
        for flag, options in (
            ("--smooth", {"smooth": True}),
            ("--every 3", {"every": 3}),
            ("--camera camera.toml", {"camera": "camera.toml"}),
        ):
            job = f"{frames} frames of {size.height}p, `{flag.removesuffix(' camera.toml')}`"
            command = f"infer {clip} --save none --overwrite {flag}"
            yield row(job, command, partial(call, **options), "Without it", plain)


def calls() -> Iterator[Row]:
    def compared(job: str, ours: Work, floor: str, theirs: Work) -> Row:
        times = median_seconds({"ours": ours, floor: theirs}, 9).values()
        return job, "", "", *(f"{x:.4f}" for x in times), floor, f"{np.divide(*times):.2f}"

    for classes in (2, 150):
        logits = np.random.default_rng(0).normal(0, 3, (classes, 44, 80)).astype(np.float32)
        plain = partial(torch_maps, torch.tensor(logits)[None], (720, 1280), True, "sums")
        ours = partial(entropy_map, logits, (720, 1280))
        yield compared(f"`entropy_map`, {classes} classes to 720p", ours, "PyTorch", plain)
    alone = partial(onnxruntime_runner(STARTER.read(ONNX)), INPUT)
    with Predictor(device="cpu") as predictor:
        for size in (Size(640, 360), Size(3840, 2160)):
            ours = partial(predictor.predict, draw_street(size, 0, fog=False)[0])
            yield compared(f"`predict`, {size.height}p", ours, "Network", alone)


def random_shares(rng: np.random.Generator) -> dict:
    shares = rng.dirichlet([0.3] * len(STARTER.interface.classes)).round(6).tolist()
    return {"class_shares": dict(zip(STARTER.interface.classes, shares, strict=True))}


def mining() -> Iterator[Row]:
    tiny, size = tiny_bundle("tiny"), Size(640, 360)

    def drive(seed: int) -> str:
        street = draw_street(size, seed, fog=False)[0]
        return write_clip(f"d{seed}.mp4", size, (np.roll(street, 2 * x, 1) for x in range(300)))

    clips = list(mapped(drive, range(100)))
    for count in (10, 100):
        out = f"drives{count}"
        infer(*clips[:count], model=tiny, save="none", out=out)
        call, floor = partial(mine, out, top=count), decoding(*clips[:count])
        job = f"`mine`, {count} frames of {count} drives"
        yield row(job, f"mine {out} --top {count}", call, "Decoding the drives", floor)
    rng, (line, *_) = np.random.default_rng(0), read_lines(next(Path(out).rglob("frames.jsonl")))
    texts = [
        json.dumps(line | {"time": second, "signature": rng.bytes(16).hex()} | random_shares(rng))
        for second in range(100_000)
    ]
    parsing = seconds(lambda: deque(map(json.loads, texts), 0))
    choosing = seconds(lambda: most_useful([Candidate.of(json.loads(x)) for x in texts], 200))
    job = "Choosing 200 frames of 100,000 seconds"
    yield job, "", "", f"{choosing:.2f}", f"{parsing:.2f}", "Parsing", f"{choosing / parsing:.2f}"


def training() -> Iterator[Row]:
    write_streets(Path("streets"), 10, Size(1914, 1052), fog=False, seed=0)
    Path("quick.toml").write_text('pretrained = false\nsteps = 1\nbatch = 2\nsize = "128x64"')
    for count in (2500, 25_000):
        folder = Path(f"set{count}")
        linked(sorted(Path("streets/images").iterdir()), folder / "images", count)
        masks = linked(sorted(Path("streets/labels").iterdir()), folder / "labels", count)
        (folder / "classes.txt").symlink_to(Path("streets/classes.txt").resolve())
        floor = on_every_core(lambda x: cv2.imread(x, cv2.IMREAD_UNCHANGED), masks[::10]) * 10
        command = f"train --source {folder} --recipe quick.toml"
        job = f"`train`, one step on {count} images of 1914x1052"
        yield row(job, command, None, "Decoding the masks", floor)
    call = partial(train, source=folder, recipe="quick.toml")
    yield row("The same, checked before", command, call, "Decoding the masks", floor)


def original(model: Path, frames: int) -> None:
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    (given,) = session.get_inputs()
    for _ in range(frames):
        session.run(None, {given.name: np.zeros(given.shape, np.float32)})


def models() -> Iterator[Row]:
    for val in data("data/real-val"), data("data/kitti-val"):
        images = sorted((val / "images").iterdir())
        decoded, once = on_every_core(cv2.imread, images), network(len(images))
        frames = "{} frames of {}x{}".format(len(images), *cv2.imread(images[0]).shape[1::-1])
        call, beside = partial(evaluate, "starter", data=val), "Decoding and network"
        yield row(f"`eval`, {frames}", f"eval starter --data {val}", call, beside, decoded + once)
        call, command = partial(compare, "starter", "starter", data=val), "compare starter starter"
        floor = decoded + 2 * once
        yield row(f"`compare`, {frames}", f"{command} --data {val}", call, beside, floor)
    theirs, clip = data("data/models/twinlitenet.onnx"), highway(Size(1280, 720), 50)
    stated = {"classes": "other,road", "mean": 0, "std": 255, "output": "da", "frames": clip}
    flags = " ".join(f"--{key} {value}" for key, value in stated.items())
    call = partial(export, theirs, **stated)
    yield row(
        "`export FILE.onnx`",
        f"export {theirs} {flags}",
        call,
        "A run of 32 frames",
        seconds(partial(original, theirs, 32)),
    )
    from adventrt.train.checkpoints import load_checkpoint

    model = load_checkpoint(run := untrained_run("run"))
    example = (torch.zeros(1, 3, *model.size.shape),)
    plain = seconds(partial(torch.onnx.export, model.network, example, "plain.onnx", verbose=False))
    yield row("`export`", "export run", partial(export, run), "`torch.onnx.export`", plain)


GROUPS = {
    x.__name__: x
    for x in (start, images, video, outputs, features, calls, mining, training, models)
}

if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = scratch
        os.environ["ADVENTRT_DATA"] = str(data(".").absolute())
        os.chdir(scratch)
        header = "Job", "Peak MB", "Command", "Python", "Beside", "Which is", "Ratio"
        rows = (found for name in sys.argv[1:] or GROUPS for found in GROUPS[name]())
        print_table("Seconds", header, rows)
