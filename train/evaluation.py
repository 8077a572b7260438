"""`eval`: score runs, checkpoints and bundles on labelled frames. Bundles need no PyTorch."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Protocol, cast

import numpy as np
from numpy.typing import NDArray

from ..cpp_ops import entropy_map
from ..runtime.bundle import Interface, check_ensemble, is_bundle
from ..runtime.compute.boxes import find_boxes
from ..runtime.console import log, progress
from ..runtime.errors import AdventrtError
from ..runtime.files import StrPath
from ..runtime.frames import Rgb, Size
from ..runtime.predictor import Predictor
from ..runtime.workers import mapped
from .box_metrics import BoxScores
from .data import open_data
from .data.labelled import IGNORE, BoxSet, MaskSet
from .metrics import Scores
from .uncertainty import PixelSample

_READERS = 4
_LOWEST_SCORE = 0.01  # AP needs the doubtful boxes too


class Model(Protocol):
    @property
    def interface(self) -> Interface: ...

    def logits(self, rgb: Rgb) -> NDArray[np.float32]: ...


def score(
    members: Sequence[Model], data: MaskSet | BoxSet, plot: StrPath | None = None
) -> dict[str, Any]:
    """Score the mean of the members' logits, at the size of each frame's labels."""
    interface = members[0].interface
    table = data.ids_in(interface.classes)
    if unknown := [name for index, name in enumerate(data.classes) if table[index] == IGNORE]:
        log.warning(f"The model has no class {', '.join(unknown)}; their labels are ignored")
    scores = (BoxScores if isinstance(data, BoxSet) else Scores)(interface.classes)
    sample = PixelSample(len(data), interface.align_corners)
    with progress("Scoring", len(data)) as advance:
        for pair in mapped(data.read, range(len(data)), _READERS):
            rgb, truth = cast(tuple[Rgb, Any], pair)
            logits = np.mean([member.logits(rgb) for member in members], axis=0)
            if isinstance(scores, BoxScores):
                labels = table[truth[:, 4].astype(int)]
                truth = np.column_stack(
                    [truth[:, :4], labels, truth[:, 5] + (labels == IGNORE) > 0]
                )
                scores.add(truth, find_boxes(logits, interface, rgb.shape[:2], _LOWEST_SCORE) or [])
            else:
                scores.add(table[truth], *entropy_map(logits, truth.shape, interface.align_corners))
                sample.add(table[truth], logits)
            advance()
    if plot:
        from .plots import plot_scores

        plot_scores(scores, Path(plot))
    report = scores.report()
    return report | {key: value for key, value in sample.report().items() if key not in report}


def evaluate(
    *models: StrPath,
    data: StrPath,
    only: str = "*",
    size: Size | str | None = None,
    device: str = "auto",
    plot: StrPath | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Score a model, or an ensemble of several; with none, the starter model."""
    if plot and Path(plot).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise AdventrtError(f"--plot {plot} must end in .png, .svg or .pdf")
    if plot and Path(plot).exists() and not overwrite:
        raise AdventrtError(f"{plot} exists; choose another --plot, or add --overwrite")
    size = Size.parse(size) if size else None
    members: list[Model] = []
    models = models or ("starter",)
    with ExitStack() as stack:
        for name in models:
            if is_bundle(name):
                predictor = stack.enter_context(Predictor(name, device=device))
                predictor.bundle.check_size(size)
                log.info(f"Model: {predictor}")
                members.append(predictor)
            else:
                from .checkpoints import load_checkpoint, pick_device

                checkpoint, chosen = load_checkpoint(name, size), pick_device(device)
                checkpoint.network.to(chosen)
                log.info(f"Model: {name} | device: {chosen} | back end: PyTorch")
                members.append(checkpoint)
        check_ensemble({str(n): m.interface for n, m in zip(models, members, strict=True)})
        return score(members, open_data(members[0].interface.task, data, "val", only), plot)
