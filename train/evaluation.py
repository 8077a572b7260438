"""`eval`: score runs, checkpoints and bundles on labelled frames. Bundles need no PyTorch."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ..cpp_ops import entropy_map
from ..runtime.bundle import Interface, check_ensemble, is_bundle
from ..runtime.console import log, progress
from ..runtime.errors import AdventrtError
from ..runtime.frames import Rgb, Size
from ..runtime.predictor import Predictor
from ..runtime.sources import StrPath
from .data.labelled import IGNORE, LabelledSet
from .data.layouts import open_labelled
from .metrics import Scores


class Model(Protocol):
    @property
    def interface(self) -> Interface: ...

    def logits(self, rgb: Rgb) -> NDArray[np.float32]: ...


def score(members: Sequence[Model], data: LabelledSet) -> Scores:
    """Score the mean of the members' logits, upsampled to each label's size."""
    interface = members[0].interface
    table = data.ids_in(interface.classes)
    if unknown := [name for index, name in enumerate(data.classes) if table[index] == IGNORE]:
        log.warning(f"The model has no class {', '.join(unknown)}; those pixels are ignored")
    scores = Scores(interface.classes)
    with progress("Scoring", len(data)) as advance:
        for index in range(len(data)):
            rgb, mask = data.read(index)
            logits = np.mean([member.logits(rgb) for member in members], axis=0)
            scores.add(table[mask], *entropy_map(logits, mask.shape, interface.align_corners))
            advance()
    return scores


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
    folder = open_labelled(data, "val", only)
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
        scores = score(members, folder)
    if plot:
        from .plots import plot_scores

        plot_scores(scores, Path(plot))
    return scores.report()
