"""`--smooth` and `--every` on consecutive labelled frames: accuracy, flicker and `--unknown`.

The blend's two constants were chosen on the first half of the frames, so the second is listed too.
The threshold is fitted on the first row. With `--every`, only carried frames are held to it.
"""

import numpy as np
from measuring import data, print_table

from adventrt.runtime import Predictor
from adventrt.runtime.frames import Frame
from adventrt.train.data import open_data
from adventrt.train.metrics import Scores

RATE, ERROR_RATE = 15, 0.03
RUNS = {
    "Each frame alone": {},
    "--smooth": {"smooth": True},
    "--every 2": {"every": 2},
    "--every 3": {"every": 3},
    "--every 5": {"every": 5},
    "--smooth --every 3": {"smooth": True, "every": 3},
}


def flicker(labels: list[np.ndarray]) -> float:
    """The share of pixels that change label and change straight back."""
    triples = zip(labels, labels[1:], labels[2:], strict=False)
    return np.mean([((a == c) & (a != b)).mean() for a, b, c in triples])


def scores_of(results: list, truths: list, classes: list[str]) -> dict:
    scores = Scores(classes)
    for result, truth in zip(results, truths, strict=True):
        scores.add(truth, result.labels, result.entropy)
    return scores.report()


def fitted_threshold(results: list, truths: list) -> float:
    """As `export --labelled` would fit it on these frames, for `ERROR_RATE`."""
    scores = Scores([])
    for result, truth in zip(results, truths, strict=True):
        scores.add(truth, result.labels, result.entropy)
    right, wrong = scores.by_entropy.cumsum(1)
    return np.flatnonzero(wrong <= ERROR_RATE * (right + wrong))[-1] / 65535


def error_rate(results: list, truths: list, threshold: float) -> str:
    """Among the labelled pixels that `--unknown` would keep."""
    kept = wrong = 0
    for result, truth in zip(results, truths, strict=True):
        sure = (result.entropy <= threshold) & (truth != 255)
        kept, wrong = kept + sure.sum(), wrong + (sure & (result.labels != truth)).sum()
    return f"{wrong / kept:.2%}"


def main() -> None:
    sequence = open_data("segment", data("data/sequence"), "val")
    images, truths = zip(*map(sequence.read, range(len(sequence))), strict=True)
    frames = [Frame(rgb, index, index / RATE) for index, rgb in enumerate(images)]
    half, rows, threshold = len(frames) // 2, [], None
    for name, options in RUNS.items():
        with Predictor(device="cpu", **options) as predictor:
            results = list(predictor.process_all(frames, lambda result: result))
        classes, threshold = predictor.classes, threshold or fitted_threshold(results, truths)
        labels, whole = [x.labels for x in results], scores_of(results, truths, classes)
        later = scores_of(results[half:], truths[half:], classes)
        carried = [index for index, x in enumerate(results) if x.carried] or range(len(results))
        rows.append(
            (
                name,
                f"{100 * whole['miou']:.1f} ({100 * later['miou']:.1f})",
                f"{flicker(labels):.2%} ({flicker(labels[half:]):.2%})",
                error_rate([results[x] for x in carried], [truths[x] for x in carried], threshold),
                *(f"{100 * iou:.0f}" for iou in whole["iou"].values()),
            )
        )
    header = "Run", "mIoU (second half)", "Flicker (second half)", "Wrong, of the sure", *classes
    print_table(f"The starter model on {len(frames)} consecutive frames", header, rows)


if __name__ == "__main__":
    main()
