"""`export`: build a bundle in a scratch folder, check it, and only then put it in place."""

from collections.abc import Sequence
from contextlib import closing, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from onnx import ModelProto

from ..cpp_ops.device import DeviceError, open_device
from ..runtime import bundle as bundles
from ..runtime.baseline import Baseline
from ..runtime.bundle import ONNX, OUTPUT, SEGMENT, TORCH_PROGRAM, Bundle, sha256
from ..runtime.classes import class_colours
from ..runtime.compute.engine_builder import RTX, import_tensorrt
from ..runtime.compute.engines import build_engine
from ..runtime.console import log
from ..runtime.errors import AdventrtError
from ..runtime.files import StrPath, check_output, clear_output, new_folder, scratch_beside
from ..runtime.frames import Size
from ..runtime.predictor import Predictor, parse_device
from ..train.data.layouts import open_labelled
from ..train.runs import newest_run
from .calibration import ERROR_RATE, baseline_of, calibration_of, sample_pixels, with_temperature
from .gates import PRECISIONS
from .graphs import layer_precisions, mean_of, tensor_shapes
from .members import Member
from .parity import run_graph
from .precision import in_precision
from .receipt import Receipt
from .rewrites import widen_atrous_heads
from .samples import Samples, gather_samples


def export(
    *models: StrPath,
    out: StrPath | None = None,
    trt: bool = False,
    torch: bool = False,
    precision: str | None = None,
    size: Size | str | None = None,
    frames: StrPath | None = None,
    labelled: StrPath | None = None,
    only: str = "*",
    error_rate: float | None = None,
    notice: str = "",
    device: str = "auto",
    overwrite: bool = False,
) -> dict[str, Any]:
    """Export a run, a published `.pth` or a bundle; several become one ensemble.

    With `labelled` frames, its temperature and its threshold for `error_rate` are fitted.
    """
    gpu = _engine_gpu(device) if trt else None
    members = [
        Member.open(name, Size.parse(size) if size else None)
        for name in models or [newest_run() or "starter"]
    ]
    bundles.check_ensemble({member.name: member.interface for member in members})
    first, interface = members[0], members[0].interface
    if precision is None:
        precision = "fp16" if trt and first.precision == "fp32" else first.precision
    _check_request(members, precision, trt=trt, torch=torch, has_frames=bool(frames or labelled))
    _check_calibration(members, labelled is not None, error_rate)
    data = open_labelled(labelled, "val", only) if labelled else None
    # A bundle that already has the precision keeps its graph, and takes its engine in place.
    kept = first.bundle if len(members) == 1 and first.precision == precision and not data else None
    in_place = kept is not None and trt and not out and kept.path != bundles.STARTER
    if out:
        check_output(Path(out), bundles.CONTENTS, overwrite=overwrite)
    out = bundles.model_path(first.name) if in_place else out
    names = " + ".join(str(member.bundle or member.name) for member in members)
    log.info(
        f"Model: {names} | {precision} at {interface.input_size} | device: {gpu or 'cpu'} | "
        f"back end: {'tensorrt' if trt else 'onnxruntime'}"
    )

    samples = gather_samples(frames, interface, data)
    sources = [member.reference() for member in members]
    temperature = sample_pixels(sources, data, interface).temperature() if data else 1.0
    receipt = Receipt(sources, samples, interface, precision, temperature)
    if kept:
        model, target = first.graph(), kept.target
    else:
        target = "tensorrt" if trt else "cpu" if precision == "int8" else "any"
        model = _joined(members)
        if not trt:  # it has been timed on a CPU only
            model = widen_atrous_heads(model)
        model = with_temperature(model, temperature) if data else model
        model = in_precision(model, precision, target, samples, interface)
        receipt.check(ONNX, run_graph(model, target))
    baseline = _baseline(first, model, target, samples, in_place=in_place)
    calibration = first.bundle.calibration if first.bundle and len(members) == 1 else None
    if data:
        sample = sample_pixels([run_graph(model, target)], data, interface)
        earlier = calibration["temperature"] if calibration else 1
        calibration = calibration_of(sample, earlier * temperature, error_rate or ERROR_RATE)
        calibration["precision"] = precision
    elif calibration and calibration["precision"] != precision:
        receipt.unchecked["calibration"] = (
            f"the error rate below the threshold, which was fitted in {calibration['precision']}; "
            "add --labelled to fit it again"
        )
    if kept:
        files = {name: kept.read(name) for name in (ONNX, TORCH_PROGRAM) if name in kept.sha256}
    else:
        files = {ONNX: model.SerializeToString()}
    if torch:
        from .tracing import to_program

        networks = [member.checkpoint.network for member in members if member.checkpoint]
        files[TORCH_PROGRAM] = to_program(networks, interface.input_size, temperature)

    name = "ensemble" if len(members) > 1 else Path(first.name).resolve().stem
    folder = nullcontext(Path(out)) if out else new_folder(bundles.BUNDLES, f"{name}-{precision}")
    with folder as path, scratch_beside(_nearest_folder(path) / "bundle") as scratch:
        scratch.mkdir()
        for name, content in files.items():
            (scratch / name).write_bytes(content)
        notices = [notice, *(member.bundle.notice for member in members if member.bundle)]
        bundle = Bundle(
            path=scratch,
            interface=interface,
            colours=first.bundle.colours if first.bundle else class_colours(interface.classes),
            logits_size=Size(*tensor_shapes(model)[OUTPUT][:1:-1]),
            sha256={name: sha256(content) for name, content in files.items()},
            precision=precision,
            target=target,
            notice="; ".join(dict.fromkeys(filter(None, notices))),
            receipt={"layers": layer_precisions(model)},
            baseline=baseline,
            calibration=calibration,
        )
        bundle.save_manifest()
        if torch:
            _check_program(bundle, receipt)
        engine = _add_engine(bundle, receipt, gpu) if trt else None
        bundle = replace(bundle, receipt=_merged(bundle.receipt | receipt.content(), kept))
        bundle.save_manifest()
        _move(scratch, path, keep_others=in_place)
    return {
        "bundle": str(path),
        "precision": precision,
        "target": target,
        "engine": engine and str(path / engine.relative_to(scratch)),
        "receipt": bundle.receipt,
        "calibration": calibration,
    }


def _check_request(
    members: Sequence[Member], precision: str, *, trt: bool, torch: bool, has_frames: bool
) -> None:
    if precision not in PRECISIONS:
        raise AdventrtError(
            f"unknown --precision {precision!r}; choose from {', '.join(PRECISIONS)}"
        )
    for member in members:
        if member.precision != "fp32" and (len(members) > 1 or member.precision != precision):
            raise AdventrtError(
                f"{member.name} is already {member.precision}; export its run, or an fp32 bundle"
            )
        if torch and member.bundle:
            raise AdventrtError(f"--torch needs a run or a .pth, and {member.name} is a bundle")
        if trt and member.bundle and member.bundle.target == "cpu":
            raise AdventrtError(f"{member.name} holds INT8 for a CPU; export its source with --trt")
    if precision == "int8" and torch:
        raise AdventrtError("the torch back end has no INT8; leave out --torch, or use fp16")
    if precision == "int8" and members[0].precision != "int8" and not has_frames:
        raise AdventrtError("INT8 is calibrated on your own footage; add --frames VIDEO_OR_DIR")


def _check_calibration(members: Sequence[Member], labelled: bool, error_rate: float | None) -> None:
    if error_rate is not None and not (labelled and 0 < error_rate < 1):
        raise AdventrtError("--error-rate takes a share such as 0.05, and needs --labelled")
    if labelled and any(x.precision != "fp32" or x.interface.task != SEGMENT for x in members):
        raise AdventrtError("--labelled calibrates a segmenter's run, or its fp32 bundle")


def _joined(members: Sequence[Member]) -> ModelProto:
    graphs = [member.graph() for member in members]
    if len(shapes := {tensor_shapes(graph)[OUTPUT] for graph in graphs}) > 1:
        raise AdventrtError(f"an ensemble's members must give logits of one shape, not {shapes}")
    return mean_of(graphs)


def _baseline(
    first: Member, model: ModelProto, target: str, samples: Samples, *, in_place: bool
) -> Baseline | None:
    """An engine that is added on the vehicle must not move the baseline to its check frames."""
    baseline = first.baseline()
    if not (in_place and baseline):
        baseline = baseline_of(model, target, samples, first.interface) or baseline
    if baseline is None and first.interface.task == SEGMENT:
        log.warning("This bundle will raise no shift alarm; give its own footage with --frames")
    return baseline


def _check_program(bundle: Bundle, receipt: Receipt) -> None:
    with Predictor(bundle.path, backend="torch") as predictor:
        receipt.check(TORCH_PROGRAM, predictor.logits)
    if not predictor.device.startswith("cuda"):
        receipt.unchecked[TORCH_PROGRAM] = f"{TORCH_PROGRAM} on a GPU; it ran on the CPU, in fp32"


def _engine_gpu(device: str) -> str | None:
    """The GPU to build for; or None, if TensorRT-RTX is to build a portable engine without one."""
    trt, (kind, ordinal) = import_tensorrt(), parse_device(device)
    try:
        if kind == "cpu":
            raise DeviceError("--device is cpu")
        open_device(ordinal).close()
    except DeviceError as error:
        if kind != "cuda" and trt.__name__ == RTX:
            return None
        raise AdventrtError(
            f"--trt cannot reach a GPU ({error}); export without --trt, copy the bundle to the "
            "GPU's machine and run `adventrt export BUNDLE --trt` there"
        ) from error
    return f"cuda:{ordinal}"


def _add_engine(bundle: Bundle, receipt: Receipt, gpu: str | None) -> Path:
    trt = import_tensorrt()
    if gpu is None:
        receipt.unchecked["engine"] = "the engine's answers: it was built with no GPU to run it on"
        return build_engine(bundle, trt, None)
    with closing(open_device(parse_device(gpu)[1])) as device, device.current():
        engine = build_engine(bundle, trt, device)
    with Predictor(bundle.path, device=gpu, backend="tensorrt") as predictor:
        receipt.check(engine.name, predictor.logits)
    return engine


def _merged(receipt: dict[str, Any], kept: Bundle | None) -> dict[str, Any]:
    """A graph that is kept also keeps the checks that it passed when it was made."""
    if kept is None:
        return receipt
    older = kept.receipt
    unchecked = {key: why for key, why in older.get("unchecked", {}).items() if key != "engine"}
    if "engine" in receipt["unchecked"]:
        unchecked["engine"] = receipt["unchecked"]["engine"]
    return (
        receipt
        | older
        | {"checks": older.get("checks", {}) | receipt["checks"], "unchecked": unchecked}
    )


def _nearest_folder(path: Path) -> Path:
    return next(folder for folder in (path, *path.absolute().parents) if folder.is_dir())


def _move(scratch: Path, path: Path, *, keep_others: bool) -> None:
    """The manifest goes last, so a folder that has one is whole."""
    clear_output(path, () if keep_others else bundles.CONTENTS)
    files = [file for file in scratch.rglob("*") if file.is_file()]
    for file in sorted(files, key=lambda file: file.name == bundles.MANIFEST):
        moved = path / file.relative_to(scratch)
        moved.parent.mkdir(exist_ok=True)
        file.replace(moved)
