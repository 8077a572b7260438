"""`eval`'s figures."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from ..runtime.files import atomic
from .box_metrics import BoxScores
from .metrics import Scores


def _detection(scores: BoxScores, names: list[str]) -> Figure:
    figure = Figure((7, 5), layout="constrained")
    axes = figure.subplots()
    for name, precision in zip(names, scores.precision()[0].T, strict=True):
        if precision[0] >= 0:
            axes.plot(
                np.linspace(0, 1, len(precision)),
                precision,
                label=f"{100 * precision.mean():.1f} {name}",
            )
    axes.set(xlim=(0, 1), ylim=(0, 1.02), xlabel="Recall", ylabel="Precision", title="At IoU 0.5")
    axes.legend(title="AP")
    return figure


def _segmentation(scores: Scores, names: list[str]) -> Figure:
    """IoU by class, the confusion matrix, and how well entropy finds errors."""
    report, count = scores.report(), len(names)
    figure = Figure((16, max(5, 0.2 * count)), layout="constrained")
    bars, confusion, coverage = figure.subplots(1, 3)

    bars.barh(names, [100 * (value or 0) for value in report["iou"].values()])
    bars.set(xlim=(0, 100), xlabel="IoU, %", title=f"mIoU {100 * (report['miou'] or 0):.1f}")
    bars.invert_yaxis()

    matrix = scores.confusion[:count, :count]
    image = confusion.imshow(
        matrix / np.maximum(matrix.sum(1, keepdims=True), 1), "Blues", vmin=0, vmax=1
    )
    confusion.set_xticks(range(count), names, rotation=90)
    confusion.set_yticks(range(count), names)
    confusion.set(xlabel="Predicted", ylabel="True", title="Share of each true class")
    figure.colorbar(image, shrink=0.7)

    right, wrong = scores.by_entropy.cumsum(1)
    kept = np.maximum(right + wrong, 1)
    coverage.plot(100 * kept / kept[-1], 100 * wrong / kept)
    title = f"Error AUROC {report['error_auroc']:.3f}" if report["error_auroc"] is not None else ""
    coverage.set(xlabel="Pixels kept, lowest entropy first, %", ylabel="Wrong among them, %")
    coverage.set(xlim=(0, 100), title=title)
    return figure


def plot_scores(scores: Scores | BoxScores, path: Path) -> None:
    names = [name.replace("$", r"\$") for name in scores.classes]  # a name is never a formula
    figure = (
        _detection(scores, names) if isinstance(scores, BoxScores) else _segmentation(scores, names)
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic(path) as file:
        figure.savefig(file)
