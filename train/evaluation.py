"""`eval`: score runs, checkpoints and bundles on labelled frames. Bundles need no PyTorch."""

import threading
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ..cpp_ops import entropy_map
from ..cpp_ops.plans import Shape
from ..runtime.bundle import Interface, check_ensemble, is_bundle
from ..runtime.camera import Camera
from ..runtime.compute.boxes import find_boxes
from ..runtime.console import log, progress
from ..runtime.errors import AdventrtError
from ..runtime.files import StrPath
from ..runtime.frames import Box, Logits, Rgb, Size
from ..runtime.interrupts import terminate_as_interrupt
from ..runtime.media.images import image_shape
from ..runtime.predictor import Predictor
from ..runtime.workers import mapped
from .box_metrics import BoxScores
from .data import Names, open_data
from .data.labelled import IGNORE, AnySet, BoxSet, LabelledSet, Mask, MaskSet
from .metrics import Scores
from .uncertainty import PixelSample

READERS = 4
_LOWEST_SCORE = 0.01  # AP needs the doubtful boxes too
_PLOT_SUFFIXES = (".png", ".svg", ".pdf")

Scene = NDArray[np.bool_] | None
"""Over a cropped frame: true where a camera's mask shows a scene. None with no mask."""


class Model(Protocol):
    @property
    def interface(self) -> Interface: ...

    def logits(self, rgb: Rgb) -> Logits: ...


class SharedModel:
    """A model that `READERS` threads call. A bundle runs a frame on each core, which is fastest."""

    def __init__(self, model: Model) -> None:
        self._model, self.interface, self._lock = model, model.interface, threading.Lock()

    def logits(self, rgb: Rgb) -> Logits:
        if isinstance(self._model, Predictor):
            return self._model.logits(rgb, alone=False)
        with self._lock:  # PyTorch spreads one frame over every core
            return self._model.logits(rgb)


def open_model(name: StrPath, size: Size | None, device: str, owner: ExitStack) -> Model:
    """A bundle runs on the back end and in the precision that `infer` would give it."""
    if is_bundle(name):
        predictor = owner.enter_context(Predictor(name, device=device))
        predictor.bundle.check_size(size)
        log.info(f"Model: {predictor}")
        return predictor
    if not Path(name).exists():  # said without PyTorch, which may not be installed
        raise AdventrtError(f"{name} does not exist; give a run, a .pth, a bundle or `starter`")
    from .checkpoints import load_checkpoint, pick_device
    from .networks.graph import GraphNetwork

    checkpoint, chosen = load_checkpoint(name, size), pick_device(device)
    if isinstance(checkpoint.network, GraphNetwork):
        log.info(f"Model: {name} | device: cpu | back end: onnxruntime")
    else:
        checkpoint.network.to(chosen)
        log.info(f"Model: {name} | device: {chosen} | back end: PyTorch")
    return checkpoint


def in_classes(data: AnySet, classes: Sequence[str]) -> AnySet:
    """The set with a model's classes, by name. The user is told of those that it loses."""
    table = data.ids_in(classes)
    if unknown := [name for index, name in enumerate(data.classes) if table[index] == IGNORE]:
        log.warning(f"The model has no class {', '.join(unknown)}; their labels are ignored")
    return data.in_classes(classes)


def scene_of(data: LabelledSet[Any], index: int) -> Scene:
    frame = data.frames[index]
    return frame.camera.scene(image_shape(frame.image)) if frame.camera else None


def boxes_in(output: Logits, interface: Interface, shape: Shape, scene: Scene) -> list[Box]:
    """Down to the lowest scores. As in `infer`, one whose centre is masked is dropped."""
    boxes = find_boxes(output, interface, shape, _LOWEST_SCORE) or []
    return [box for box in boxes if scene is None or scene[box.centre_pixel]]


def _score_masks(members: Sequence[Model], data: MaskSet) -> tuple[Scores, dict[str, Any]]:
    align_corners = members[0].interface.align_corners
    scores, sample = Scores(data.classes), PixelSample(len(data), align_corners)

    def answer(index: int) -> tuple[Mask, Logits]:
        rgb, truth = data.read(index)
        return truth, np.mean([member.logits(rgb) for member in members], axis=0)

    with progress("Scoring", len(data)) as advance:
        for truth, logits in mapped(answer, range(len(data)), READERS):
            scores.add(truth, *entropy_map(logits, truth.shape, align_corners))
            sample.add(truth, logits)
            advance()
    report = scores.report()
    return scores, report | {key: x for key, x in sample.report().items() if key not in report}


def _score_boxes(model: Model, data: BoxSet) -> tuple[BoxScores, dict[str, Any]]:
    scores = BoxScores(data.classes)

    def answer(index: int) -> list[Box]:
        rgb = data.read_image(index)
        return boxes_in(model.logits(rgb), model.interface, rgb.shape[:2], scene_of(data, index))

    with progress("Scoring", len(data)) as advance:
        for index, found in enumerate(mapped(answer, range(len(data)), READERS)):
            scores.add(data.read_labels(index), found, data.lacking(index))
            advance()
    return scores, scores.report()


def score(
    members: Sequence[Model], data: MaskSet | BoxSet, plot: StrPath | None = None
) -> dict[str, Any]:
    """Score the mean of the members' logits, at the size of each frame's labels."""
    classes, members = members[0].interface.classes, [SharedModel(x) for x in members]
    scores: Scores | BoxScores
    if isinstance(data, BoxSet):
        scores, report = _score_boxes(members[0], in_classes(data, classes))
    else:
        scores, report = _score_masks(members, in_classes(data, classes))
    if plot:
        from .plots import plot_scores

        plot_scores(scores, Path(plot))
    return report


def _check_plot(plot: Path, overwrite: bool) -> None:
    if plot.suffix.lower() not in _PLOT_SUFFIXES:
        raise AdventrtError(f"--plot {plot} must end in .png, .svg or .pdf")
    if plot.exists() and not overwrite:
        raise AdventrtError(f"{plot} exists; choose another --plot, or add --overwrite")


def evaluate(
    *models: StrPath,
    data: Names,
    only: str = "*",
    camera: StrPath | Camera | None = None,
    size: Size | str | None = None,
    device: str = "auto",
    plot: StrPath | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Score a model on labelled frames. Several are an ensemble, and none is the starter model.

        evaluate("runs/fog", data="fog-val")["miou"]

    models: runs, published `.pth` files, bundles or `starter`.
    data: a labelled set, or several, merged by class name.
    only: a glob for the images to score.
    camera: a TOML file with the camera's `mask` and `crop`. Only what they leave is scored.
    size: the network's input size, as WxH. A bundle's is fixed.
    device: auto, cpu, cuda or cuda:N.
    plot: a .png, .svg or .pdf to draw the scores into.
    overwrite: replace that file if it exists.
    """
    if plot:
        _check_plot(Path(plot), overwrite)
    size, models = Size.parse(size) if size else None, models or ("starter",)
    profile = None if camera is None else Camera.open(camera)
    with terminate_as_interrupt(), ExitStack() as owner:
        members = [open_model(name, size, device, owner) for name in models]
        check_ensemble({str(n): m.interface for n, m in zip(models, members, strict=True)})
        labelled = open_data(members[0].interface.task, data, "val", only).with_camera(profile)
        return score(members, labelled, plot)
