"""Making a bundle in a staging folder: write it, check it where it will run, and calibrate it."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from onnx import ModelProto

from ..cpp_ops.device import open_device
from ..runtime.baseline import Baseline
from ..runtime.bundle import ONNX, OUTPUT, SEGMENT, TORCH_PROGRAM, Bundle, sha256
from ..runtime.classes import class_colours
from ..runtime.compute.engine_builder import EngineBuildError, import_tensorrt
from ..runtime.compute.engines import build_engine
from ..runtime.console import log
from ..runtime.frames import Size
from ..runtime.predictor import Predictor, parse_device
from ..train.data.labelled import MaskSet
from .calibration import (
    ERROR_RATE,
    Calibration,
    baseline_of,
    calibration_of,
    sample_pixels,
    with_temperature,
)
from .graphs import layer_precisions, tensor_shapes
from .half import has_half, to_single
from .members import BundleMember, CheckpointMember, source_of
from .parity import Network, run_graph
from .placing import Staging
from .precision import Lowering
from .receipt import Judge, Receipt
from .request import Request
from .rewrites import narrow_atrous_heads
from .samples import Samples
from .variants import OPENVINO, TENSORRT, Variant, check_bf16


@dataclass(frozen=True)
class Draft:
    """A bundle that can be run, with no promise yet about its answers."""

    variant: Variant
    model: ModelProto
    bundle: Bundle
    receipt: Receipt
    engine: Path | None = None

    def predictor(self) -> Predictor:
        """On the device and the back end that the variant names."""
        variant = self.variant
        if variant.precision == "bf16":
            check_bf16()
        return Predictor(self.bundle.path, device=variant.gpu or "cpu", backend=variant.backend)

    @contextmanager
    def running(self) -> Iterator[Network]:
        """The network as it will run; with no GPU at hand, in a GPU's arithmetic on this CPU."""
        if self.variant.gpu or self.variant.backend == OPENVINO:
            with self.predictor() as predictor:
                yield predictor.logits
        else:
            yield run_graph(self.model, self.variant.target)


class Drafter:
    """Makes any variant of one request's model. `graph` is the one that they all start from."""

    def __init__(self, request: Request, samples: Samples, staging: Staging) -> None:
        self.request, self.samples, self._staging = request, samples, staging
        self._torch_networks = [  # first, as a bundle's may be refused
            member.checkpoint.network
            for member in request.members
            if request.torch and isinstance(member, BundleMember | CheckpointMember)
        ]
        self._source = source = source_of(request.members, samples)
        self._interface, self.graph, temperature = source.interface, source.graph, 1.0
        if not (request.kept and request.kept.target == "cpu"):
            self.graph = narrow_atrous_heads(self.graph)
        if samples.labelled and not request.kept:
            pixels = sample_pixels(run_graph(self.graph, "any"), samples.labelled, self._interface)
            temperature = pixels.temperature()
            self.graph = with_temperature(self.graph, temperature)
        self._judge = Judge(source, samples, temperature)
        if not request.kept:
            _ = self._judge.expected  # damaged weights are named before any long search

    def lowering(self, variant: Variant) -> Lowering:
        return Lowering(
            self.graph, variant.precision, variant.target, self.samples, self._interface
        )

    def draft(self, variant: Variant, model: ModelProto) -> Draft:
        """Write `model` as a bundle, with an engine if it is for TensorRT."""
        draft = self._written(variant, model)
        if variant.backend != TENSORRT:
            return draft
        try:
            return replace(draft, engine=_build_engine(draft.bundle, variant.gpu))
        except EngineBuildError as error:
            if variant.precision != "int8" or not has_half(model):
                raise
            note = f"INT8 over FP16 did not build, so it lies over FP32 ({error})"
        log.warning(note)
        draft = self.draft(variant, to_single(model))
        draft.receipt.notes["int8"] = note
        return draft

    def check(self, draft: Draft) -> None:
        """Fill in the draft's receipt, or raise GateError.

        The graph is checked on its own too, as that is what runs if the bundle is moved.
        """
        variant, kept = draft.variant, self.request.kept
        if not self.keeps_graph(draft):
            precision = "fp32" if variant.precision == "bf16" else variant.precision
            name = f"{ONNX}, rewritten" if kept else ONNX
            self._check(draft, name, run_graph(draft.model, variant.target), precision)
        if variant.backend == OPENVINO and not kept:
            with draft.running() as network:
                self._check(draft, f"{ONNX} on {OPENVINO}", network, variant.precision)
        if draft.engine and variant.gpu:
            with draft.running() as network:
                self._check(draft, draft.engine.name, network, variant.precision)
        elif draft.engine:
            why = "the engine's answers: it was built with no GPU to run it on"
            draft.receipt.unchecked["engine"] = why

    def finish(self, draft: Draft, *, in_place: bool) -> Bundle:
        """Add the torch program, the baseline, the calibration and the receipt."""
        bundle = self._with_program(draft) if self.request.torch else draft.bundle
        bundle = replace(bundle, baseline=self._baseline(draft, in_place=in_place))
        if self.samples.labelled:
            bundle = replace(bundle, calibration=asdict(self._fitted(draft, self.samples.labelled)))
        elif bundle.calibration and bundle.calibration["precision"] != bundle.precision:
            draft.receipt.unchecked["calibration"] = (
                f"the threshold, which was fitted in {bundle.calibration['precision']}, so "
                f"`infer --unknown` refuses it in {bundle.precision}; to fit it again, run "
                "`adventrt export BUNDLE --labelled DATA` on this bundle"
            )
        bundle = replace(bundle, receipt=asdict(draft.receipt))
        bundle.save_manifest()
        return bundle

    def keeps_graph(self, draft: Draft) -> bool:
        """Whether the draft's graph is the very one that the bundle being exported has."""
        return self.request.kept is not None and draft.model is self._source.graph

    def _check(self, draft: Draft, name: str, network: Network, precision: str) -> None:
        check = self._judge.check(name, network, precision)
        receipt, key = draft.receipt, f"frames of {name}"
        receipt.record(name, check, self._interface.classes)
        receipt.unchecked.pop(key, None)
        if receipt.frames == "real" and not self.samples.real:  # a kept graph met them earlier
            receipt.unchecked[key] = f"{name} on real frames; give some with --frames"

    def _fitted(self, draft: Draft, labelled: MaskSet) -> Calibration:
        """A threshold that is fitted again keeps its error rate, unless another is asked for."""
        with draft.running() as network:
            pixels = sample_pixels(network, labelled, self._interface)
        earlier = draft.bundle.calibration or {}
        usual_rate = earlier.get("error_rate", ERROR_RATE) if self.request.kept else ERROR_RATE
        temperature = earlier.get("temperature", 1) * self._judge.temperature
        rate = self.request.error_rate or usual_rate
        return calibration_of(pixels, temperature, rate, draft.variant.precision)

    def _written(self, variant: Variant, model: ModelProto) -> Draft:
        request, kept, first = self.request, self.request.kept, self.request.members[0]
        unchanged = kept and model is self._source.graph
        files = {ONNX: kept.read(ONNX) if kept and unchanged else model.SerializeToString()}
        if kept and TORCH_PROGRAM in kept.sha256:
            files[TORCH_PROGRAM] = kept.read(TORCH_PROGRAM)
        folder = self._staging.new_folder()
        for name, content in files.items():
            (folder / name).write_bytes(content)
        earlier_choice = kept.backend if kept else ""
        colours = class_colours(self._interface.classes)
        *_, height, width = tensor_shapes(model)[OUTPUT]
        bundle = Bundle(
            path=folder,
            interface=self._interface,
            colours=first.bundle.colours if isinstance(first, BundleMember) else colours,
            logits_size=Size(width, height),
            sha256={name: sha256(content) for name, content in files.items()},
            precision=variant.precision,
            target=variant.target,
            backend=variant.backend if variant.recorded else earlier_choice,
            arch=first.arch if len(request.members) == 1 else "",
            notice=request.all_notices,
            calibration=request.bundle.calibration if request.bundle else None,
        )
        bundle.save_manifest()
        return Draft(variant, model, bundle, self._new_receipt(variant, model))

    def _new_receipt(self, variant: Variant, model: ModelProto) -> Receipt:
        receipt = Receipt(
            layers=layer_precisions(model),
            frames="real" if self.samples.real else "generated",
            gate=asdict(self._judge.gate(variant.precision)),
            unchecked=dict(self._source.unchecked),
            notes=dict(self._source.notes),
        )
        if not self.samples.real:
            receipt.unchecked["frames"] = "real frames; give some with --frames"
        if self.request.kept:
            receipt.inherit(self.request.kept.receipt)
        return receipt

    def _with_program(self, draft: Draft) -> Bundle:
        from .tracing import to_program

        size, temperature = self._interface.input_size, self._judge.temperature
        content = to_program(self._torch_networks, size, temperature)
        (draft.bundle.path / TORCH_PROGRAM).write_bytes(content)
        hashes = draft.bundle.sha256 | {TORCH_PROGRAM: sha256(content)}
        bundle = replace(draft.bundle, sha256=hashes)
        bundle.save_manifest()
        with Predictor(bundle.path, backend="torch") as predictor:
            self._check(draft, TORCH_PROGRAM, predictor.logits, bundle.precision)
        if not predictor.device.startswith("cuda"):
            why = f"{TORCH_PROGRAM} on a GPU; it ran on the CPU, in fp32"
            draft.receipt.unchecked[TORCH_PROGRAM] = why
        return bundle

    def _baseline(self, draft: Draft, *, in_place: bool) -> Baseline | None:
        """Adding an engine on the vehicle, or a threshold, must not move it to those frames."""
        if self._interface.task != SEGMENT:
            return None
        request, earlier = self.request, self.request.members[0].baseline()
        stays = earlier is not None and request.kept and (in_place or not request.footage.frames)
        if self.samples.real and not stays:
            with draft.running() as network:
                return baseline_of(network, self.samples, self._interface)
        if earlier is None:
            log.warning("This bundle will raise no shift alarm; give its own footage with --frames")
        return earlier


def _build_engine(bundle: Bundle, gpu: str | None) -> Path:
    trt = import_tensorrt()
    if gpu is None:
        return build_engine(bundle, trt, None)
    with closing(open_device(parse_device(gpu)[1])) as device, device.current():
        return build_engine(bundle, trt, device)
