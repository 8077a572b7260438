"""`entropy_map` to 1920x1080, beside other runtimes doing the same work."""

from functools import partial
from itertools import product

import cv2
import numpy as np
import torch
from measuring import THREADS, data, median_seconds, print_table
from peers import FORMS, RUNTIMES, logits_only, torch_maps, with_maps

from adventrt.cpp_ops import entropy_map
from adventrt.runtime import Predictor
from adventrt.runtime.media.sources import open_source

SHAPE = (1080, 1920)


def compare(title: str, logits: np.ndarray) -> None:
    rivals = {("adventrt", ""): partial(entropy_map, logits, SHAPE, threads=THREADS)}
    torch.compiler.reset()
    layouts = (torch.contiguous_format, torch.channels_last)
    functions = {
        "PyTorch eager": torch_maps,
        "torch.compile": torch.compile(torch_maps, dynamic=False),
    }
    for (name, function), form, layout in product(functions.items(), FORMS, layouts):
        tensor = torch.tensor(logits)[None].contiguous(memory_format=layout)
        rivals[name, f"{form} {layout}"] = partial(function, tensor, SHAPE, True, form)
    for (name, runner), form in product(RUNTIMES.items(), FORMS):
        run = runner(with_maps(logits_only((1, *logits.shape)), SHAPE, True, form))
        rivals[name, form] = partial(run, logits[None])

    labels, entropy = entropy_map(logits, SHAPE, True)
    for key, run in rivals.items():  # warms each up, and proves that it does the same work
        their_labels, their_entropy = (np.asarray(x).reshape(SHAPE) for x in run())
        assert (their_labels == labels).mean() > 0.999, key
        assert np.abs(their_entropy - entropy).max() < 1e-3, key
    best: dict[str, float] = {}
    for (name, _), seconds in median_seconds(rivals, rounds=7).items():
        best[name] = min(seconds, best.get(name, seconds))
    rows = [(n, f"{1e3 * s:.1f}", f"{s / best['adventrt']:.0f}x") for n, s in best.items()]
    print_table(f"{title}, {logits.shape}", ("Fastest form of", "ms", "Against ours"), rows)


if __name__ == "__main__":
    torch.set_num_threads(THREADS)
    compare("Random logits", np.random.default_rng(0).normal(0, 3, (19, 65, 129)).astype("f4"))
    frame = next(open_source(data("data/videos/highway-720p.mp4")).frames()).image
    trained = np.stack([cv2.resize(z, (129, 65)) for z in Predictor(device="cpu").logits(frame)])
    compare("The starter model's logits on a highway frame", trained)
