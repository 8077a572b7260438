"""`export`: make a bundle out of sight, check it, and only then put it in place."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..runtime.bundle import ENGINES
from ..runtime.console import log
from ..runtime.files import StrPath
from ..runtime.frames import Size
from ..runtime.interrupts import terminate_as_interrupt
from ..train.normalisation import Stated
from ..train.runs import newest_run
from .choosing import fastest
from .drafts import Drafter
from .foreign.description import Description
from .members import BundleMember
from .placing import Staging, destination
from .request import AUTO, Request, open_members
from .samples import Cameras, Footage, gather_samples
from .variants import Variant, variants_for

if TYPE_CHECKING:
    from torch import nn


def export(
    *models: "StrPath | nn.Module",
    out: StrPath | None = None,
    trt: bool = False,
    torch: bool = False,
    precision: str | None = None,
    size: Size | str | None = None,
    frames: StrPath | Sequence[StrPath] | None = None,
    topic: str | Sequence[str] = (),
    camera: Cameras = None,
    labelled: StrPath | None = None,
    only: str = "*",
    error_rate: float | None = None,
    classes: StrPath | Sequence[str] | None = None,
    mean: Stated = None,
    std: Stated = None,
    bgr: bool = False,
    output: str | int | None = None,
    resize: str | None = None,
    notice: str = "",
    device: str = "auto",
    overwrite: bool = False,
) -> dict[str, Any]:
    """Turn a model into a checked bundle, and return a report whose "bundle" is its folder.

        export("runs/mine", precision="auto", frames="drive.mp4")
        export("theirs.onnx", classes=["background", "road"], mean=0, std=255)

    models: runs, published `.pth` files, bundles, "starter", ONNX files or `nn.Module`s. Several
        become one ensemble. Default: the newest run, else the starter.
    out, overwrite: the bundle's folder, and whether it may replace an earlier bundle.
    trt, device: build a TensorRT engine, and the GPU to build it for.
    torch: add the program that the torch back end runs.
    precision: fp32, fp16, bf16, int8, or auto for the fastest here that passes its gate.
    size: the input's, as "WxH".
    frames, topic, camera: footage to calibrate and check on, a bag's topics, and its cameras.
    labelled, only, error_rate: frames to fit the temperature and the threshold on, a pattern of
        the names to take, and the share of wrong pixels to allow below the threshold.
    classes, mean, std, bgr, output, resize: for an ONNX file or a module, its classes in order,
        what it takes off RGB levels and divides them by, whether it takes blue first, which of
        its outputs to use, and the filter that it was trained with.
    notice: a line to show whenever the model is used.
    """
    footage = Footage(frames=frames, topic=topic, camera=camera, labelled=labelled, only=only)
    described = Description(
        classes=classes, mean=mean, std=std, bgr=bgr, output=output, resize=resize
    )
    request = Request(
        members=open_members(models or (newest_run() or "starter",), size, described),
        asked_precision=precision,
        trt=trt,
        torch=torch,
        footage=footage,
        error_rate=error_rate,
        notice=notice,
    ).with_ready_starter()
    variants = variants_for(request, device)
    in_place = None if out else request.folder_that_gains_an_engine
    claim = destination(out or in_place, request.name, overwrite=overwrite or bool(in_place))
    with terminate_as_interrupt(), claim as folder:
        return _export_to(folder, request, variants, in_place=bool(in_place))


def _announce(request: Request, variants: Sequence[Variant]) -> None:
    names = [str(x.bundle) if isinstance(x, BundleMember) else x.name for x in request.members]
    backends = dict.fromkeys(variant.backend for variant in variants)
    log.info(
        f"Model: {' + '.join(names)} | "
        f"{request.precision} at {request.members[0].interface.input_size} | "
        f"device: {variants[0].gpu or 'cpu'} | back end: {' or '.join(backends)}"
    )


def _export_to(
    folder: Path, request: Request, variants: Sequence[Variant], *, in_place: bool
) -> dict[str, Any]:
    _announce(request, variants)
    samples = gather_samples(request.footage, request.members[0].interface)
    with closing(Staging(folder)) as staging:
        drafter = Drafter(request, samples, staging)
        if request.precision == AUTO:
            draft = fastest(drafter, variants)
        else:
            model = drafter.graph if request.kept else drafter.lowering(variants[0]).fitted
            draft = drafter.draft(variants[0], model)
            drafter.check(draft)
        bundle = drafter.finish(draft, in_place=in_place)
        onto_itself = request.kept is not None and request.kept.path.samefile(folder)
        staging.place(bundle.path, keep_engines=onto_itself and drafter.keeps_graph(draft))
    return {
        "bundle": str(folder),
        "precision": bundle.precision,
        "target": bundle.target,
        "backend": bundle.backend,
        "engine": str(folder / ENGINES / draft.engine.name) if draft.engine else None,
        "receipt": bundle.receipt,
        "calibration": bundle.calibration,
    }
