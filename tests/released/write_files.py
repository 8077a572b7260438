"""Write `files/` with adventrt 0.1.0 (commit afc3d8b). Run it with that release's Python.

    python tests/released/write_files.py

It is kept to show where the files came from. They stand for what users have on their disks, so
they are never written again with newer code.
"""

import json
import os
import shutil
import signal
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import numpy as np
import timm
import torch

from adventrt.export import export
from adventrt.runtime import Predictor, infer, mine
from adventrt.runtime.frames import Size
from adventrt.runtime.images import read_rgb
from adventrt.train import evaluate, train
from adventrt.train.checkpoints import load_checkpoint
from adventrt.train.data.streets import write_streets
from adventrt.train.trainer import Trainer

FILES = Path(__file__).absolute().with_name("files")
SIZE, STEPS, STOP_AT = Size(96, 64), 80, 76
MODIFIED_NS = 1_700_000_000 * 10**9


def write_data(root):
    write_streets(root / "clear", 6, SIZE, fog=False, seed=0)
    write_streets(root / "fog", 4, SIZE, fog=True, seed=1)
    with av.open(str(root / "clip.mp4"), "w") as container:
        stream = container.add_stream("libx264", 1, width=SIZE.width, height=SIZE.height)
        for image in sorted((root / "clear" / "images").iterdir()):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(read_rgb(image), "rgb24")))
        container.mux(stream.encode(None))
    for file in root.rglob("*"):  # results know their source by its time of change
        os.utime(file, ns=(MODIFIED_NS, MODIFIED_NS))


def write_runs(root):
    """One run with the default method, stopped by Ctrl-C; and a copy of it, resumed."""
    train_step = Trainer.train_step

    def interrupted(trainer, batches):
        metrics = train_step(trainer, batches)
        if trainer.step == STOP_AT:
            signal.raise_signal(signal.SIGINT)
        return metrics

    Trainer.train_step = interrupted
    torch.manual_seed(0)
    torch.save(timm.create_model("test_vit.r160_in1k").state_dict(), root / "guide.pth")
    with suppress(KeyboardInterrupt):
        train(
            source=root / "clear",
            target=root / "fog" / "images",
            val=root / "fog",
            arch="timm/test_efficientnet",
            pretrained=False,
            guide_encoder="test_vit.r160_in1k",
            guide_weights=root / "guide.pth",
            size=SIZE,
            steps=STEPS,
            batch=2,
            lr=3e-3,
            out=root / "unfinished",
        )
    shutil.copytree(root / "unfinished", root / "run")
    train(resume=root / "run")
    for run in ("run", "unfinished"):  # its files are named after the machine
        shutil.rmtree(root / run / "tensorboard")
    for large in ("guide.pth", "run/state.pt"):
        (root / large).unlink()


def write_answers(root):
    rgb = read_rgb(min((root / "fog" / "images").iterdir()))
    with Predictor(root / "bundle") as predictor:
        result = predictor.predict(rgb)
        answers = {"bundle_logits": predictor.logits(rgb), "entropy": result.entropy}
        answers["labels"] = result.labels
    answers["run_logits"] = load_checkpoint(root / "run").logits(rgb)
    np.savez_compressed(root / "answers.npz", **answers)
    scores = {name: evaluate(root / name, data=root / "fog") for name in ("run", "bundle")}
    (root / "answers.json").write_text(json.dumps(scores, indent=1))


def main():
    with TemporaryDirectory() as scratch:
        root = Path(scratch)
        write_data(root)
        write_runs(root)
        export(root / "run", labelled=root / "clear", error_rate=0.1, out=root / "bundle")
        sources = root / "clip.mp4", root / "fog" / "images"
        infer(*sources, model=root / "bundle", save="labels", out=root / "results")
        mine(root / "results", top=3, out=root / "mined")
        write_answers(root)
        for file in root.rglob("*.json"):
            file.write_text(file.read_text().replace(scratch, "{root}"))
        shutil.copytree(root, FILES)


if __name__ == "__main__":
    main()
