"""Small models and videos whose right answers are known."""

import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from adventrt.export.graphs import tidied
from adventrt.runtime.bundle import IR_VERSION, ONNX, OPSET, Bundle, Interface, sha256
from adventrt.runtime.classes import class_colours
from adventrt.runtime.frames import Size

ROOT = Path(__file__).parents[2]
CLI = [sys.executable, str(ROOT / "cli.py")]


def cli(*arguments, **options):
    return subprocess.run([*CLI, *map(str, arguments)], capture_output=True, text=True, **options)


def chain_graph(size, weights, stride):
    """1x1 convolutions in a row on the raw levels; the first has the stride."""
    nodes = [
        helper.make_node("Cast", ["rgb"], ["levels"], to=TensorProto.FLOAT),
        helper.make_node("Transpose", ["levels"], ["x0"], perm=[0, 3, 1, 2]),
    ]
    constants = []
    for i, weight in enumerate(weights):
        constants.append(numpy_helper.from_array(np.float32(weight)[..., None, None], f"w{i}"))
        output = "logits" if i == len(weights) - 1 else f"x{i + 1}"
        strides = [1 if i else stride] * 2
        nodes.append(
            helper.make_node("Conv", [f"x{i}", f"w{i}"], [output], f"conv{i}", strides=strides)
        )
    logits_shape = [1, len(weights[-1]), *(-(-side // stride) for side in size.shape)]
    graph = helper.make_graph(
        nodes,
        "chain",
        [helper.make_tensor_value_info("rgb", TensorProto.UINT8, [1, *size.shape, 3])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, logits_shape)],
        constants,
    )
    opsets = [helper.make_opsetid("", OPSET)]
    return tidied(helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION))


def tiny_bundle(
    path,
    weights=None,
    size=(96, 64),
    stride=4,
    resize_filter="bilinear",
    classes=None,
    task="segment",
):
    weights, size = weights or [np.eye(3) / 16], Size(*size)
    classes = classes or ("red", "green", "blue")
    content = chain_graph(size, weights, stride).SerializeToString()
    path = Path(path)
    path.mkdir(parents=True, exist_ok=True)
    (path / ONNX).write_bytes(content)
    Bundle(
        path=path,
        interface=Interface(
            classes=classes,
            input_size=size,
            resize_filter=resize_filter,
            align_corners=False,
            task=task,
        ),
        colours=class_colours(classes),
        logits_size=Size(*(-(-side // stride) for side in size)),
        sha256={ONNX: sha256(content)},
        precision="fp32",
        target="any",
    ).save_manifest()
    return path


def mirror_bundle(path, size=(96, 64), resize_filter="bilinear"):
    """Its logits are the network's input."""
    return tiny_bundle(path, [np.eye(3)], size, 1, resize_filter)


def tiny_detector(path):
    """Sixteen anchors, whose corners and logits are sums of one pixel's levels."""
    weights = [
        [1, 0, 0],
        [0, 0.02, 0],
        [1, 0.5, 0],
        [0, 0.1, 0],
        [0, 0, 0],
        [0.01, 0, 0],
        [0, 0, 0.01],
    ]
    return tiny_bundle(path, [weights], (512, 32), 32, classes=("red", "blue"), task="detect")


def untrained_run(path, **settings):
    from safetensors.torch import save_file

    from adventrt.train.config import TrainConfig
    from adventrt.train.networks import build_network
    from adventrt.train.runs import WEIGHTS, Run

    run = Run(
        Path(path), TrainConfig.from_settings({"method": "source", **settings}), ("first", "second")
    )
    run.path.mkdir()
    run.save()
    save_file(build_network(run.config.arch, 2, run.config.task).state_dict(), run.path / WEIGHTS)
    return run.path


def write_video(
    path,
    frames,
    *,
    rate=25,
    times=None,
    matrix=1,
    full_range=False,
    turn=0,
    mirror=False,
    options=None,
):
    """Near-lossless H.264. `matrix` is FFmpeg's number: 1 for BT.709 and 6 for BT.601."""
    import av

    colour_range = 2 if full_range else 1
    with av.open(f"file:{path}", "w", container_options=options or {}) as container:
        stream = container.add_stream("libx264", Fraction(rate), {"qp": "1", "preset": "ultrafast"})
        codec, tick = stream.codec_context, Fraction(1, 90000)
        codec.colorspace, codec.color_range, codec.time_base = matrix, colour_range, tick
        if turn or mirror:
            stream.set_display_rotation(turn, hflip=mirror)
        for index, rgb in enumerate(frames):
            if index == 0:
                codec.height, codec.width = rgb.shape[:2]
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(rgb), "rgb24").reformat(
                format="yuv420p",
                dst_colorspace="ITU709" if matrix == 1 else "ITU601",
                dst_color_range=colour_range,
            )
            time = times[index] if times else index / Fraction(rate)
            frame.pts, frame.time_base = round(time / tick), tick
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return Path(path)


def colour_bars(height=64):
    colours = [(r, g, b) for r in (30, 220) for g in (30, 220) for b in (30, 220)]
    colours += [(0, 0, 0), (255, 255, 255)]
    return np.repeat(np.repeat(np.uint8([colours]), 32, 1), height, 0)


def camera_file(path="camera.toml", scene=None, crop=None):
    """`scene` is true where the camera shows one."""
    from PIL import Image

    path, lines = Path(path), []
    if scene is not None:
        Image.fromarray(scene).save(path.with_suffix(".png"))
        lines.append(f'mask = "{path.stem}.png"')
    if crop is not None:
        lines.append(f"crop = {list(crop)}")
    path.write_text("\n".join(lines))
    return path


def panning(count, seed=0, step=4, shape=(128, 192)):
    """Frames of a blotchy wall that slides left by `step` pixels a frame."""
    import cv2

    blotches = np.random.default_rng(seed).integers(0, 256, (8, 24, 3), np.uint8)
    wall = cv2.resize(blotches, (2 * shape[1], shape[0]), interpolation=cv2.INTER_CUBIC)
    return [wall[:, step * index :][:, : shape[1]].copy() for index in range(count)]
