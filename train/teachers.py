"""Any trained model as a teacher, with its classes matched by name to its student's."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..runtime.bundle import Bundle
from ..runtime.classes import class_key
from ..runtime.console import log
from ..runtime.errors import AdventrtError
from ..runtime.files import StrPath
from ..runtime.frames import Size
from .checkpoints import Checkpoint, load_checkpoint
from .networks.graph import GraphNetwork
from .networks.rebuilding import CannotRebuild


@dataclass(frozen=True)
class Teacher(Checkpoint):
    lacks: tuple[str, ...] = ()
    """Those of `classes` that it never learnt, and so never answers."""


def load_teacher(
    name: StrPath, classes: Sequence[str] | None = None, size: Size | None = None
) -> Teacher:
    """Open a run, a published `.pth` or any bundle, frozen.

    `classes` are the student's, and the logits then come in their order. `size` is that of the
    frames which the student's views are cut from: a model that exists only as ONNX has one input
    size, and sees a view at the scale at which it would see the whole frame.

        teacher = load_teacher("bundles/theirs", ("road", "background"), Size(640, 352))
    """
    model = _open(name)
    if isinstance(model.network, GraphNetwork):
        model.network.frame_size = size
    classes = tuple(classes or model.classes)
    rows = model.rows_of(classes)
    if all(row is None for row in rows):
        raise AdventrtError(
            f"the teacher {name} has the classes {', '.join(model.classes)}, and none is among "
            f"{', '.join(classes)}; give those that are the same one name"
        )
    wanted = set(map(class_key, classes))
    if unused := [own for own in model.classes if class_key(own) not in wanted]:
        log.warning(f"The teacher's classes {', '.join(unused)} are not the student's: left out")
    if rows != list(range(len(model.classes))):
        model.network.select_classes(rows, trainable=False)
    lacks = tuple(class_name for class_name, row in zip(classes, rows, strict=True) if row is None)
    network = model.network.eval().requires_grad_(False)
    return Teacher(network, model.arch, classes, model.size, model.notice, lacks=lacks)


def _open(name: StrPath) -> Checkpoint:
    """In PyTorch where that can be had, as it then runs on any device and any size of view."""
    try:
        return load_checkpoint(name)
    except CannotRebuild:
        bundle = Bundle.open(name)
    classes, size = bundle.interface.classes, bundle.interface.input_size
    return Checkpoint(GraphNetwork.of_bundle(bundle), bundle.arch, classes, size, bundle.notice)
