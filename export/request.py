"""What an export is asked for, and the refusals that need no work to find."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

from ..runtime.bundle import SEGMENT, STARTER_FP16, Bundle, check_ensemble, is_bundle, model_path
from ..runtime.errors import AdventrtError
from ..runtime.frames import Size
from .foreign.description import Description
from .foreign.member import OnnxMember
from .gates import PRECISIONS
from .members import BundleMember, CheckpointMember, Member
from .samples import Footage

AUTO = "auto"


def open_members(
    models: Sequence[Any], size: Size | str | None, described: Description
) -> list[Member]:
    if strays := [x for x in models if _is_module(x) and not hasattr(x, "forward")]:
        raise AdventrtError(f"a model is a path or an nn.Module, not a {type(strays[0]).__name__}")
    if described.given() and not any(_is_onnx(x) or _is_module(x) for x in models):
        raise AdventrtError(
            f"{models[0]} knows its own classes and preprocessing; leave out "
            f"{', '.join(described.given())}, which describe an ONNX file"
        )
    input_size = Size.parse(size) if size else None
    return [_open_member(model, input_size, described) for model in models]


def _is_module(model: Any) -> bool:
    return not isinstance(model, str | PathLike)


def _is_onnx(model: Any) -> bool:
    return not _is_module(model) and Path(model).suffix.lower() == ".onnx" and not is_bundle(model)


def _open_member(model: Any, size: Size | None, described: Description) -> Member:
    if _is_module(model):
        return _module_member(model, size, described)
    if is_bundle(model):
        bundle = Bundle.open(model)
        bundle.check_size(size)
        return BundleMember(str(model), bundle)
    path = model_path(model)
    if not path.exists():
        raise AdventrtError(
            f"{model} does not exist; give a run, a .pth, an ONNX file, a bundle or `starter`"
        )
    if _is_onnx(model):
        return OnnxMember(path, described, size)
    from ..train.checkpoints import load_checkpoint

    return CheckpointMember(str(model), load_checkpoint(model, size), path)


def _module_member(module: Any, size: Size | None, described: Description) -> Member:
    from ..train.checkpoints import wrap_module

    checkpoint = wrap_module(
        module,
        classes=described.class_names(),
        mean=described.mean,
        std=described.std,
        size=size,
        bgr=described.bgr,
        resize=described.resize_filter(),
        output=described.output,
    )
    return CheckpointMember(type(module).__name__, checkpoint)


@dataclass(frozen=True, kw_only=True)
class Request:
    members: Sequence[Member]
    asked_precision: str | None
    trt: bool
    torch: bool
    footage: Footage
    error_rate: float | None
    notice: str

    def __post_init__(self) -> None:
        # The corner rule is compared later, once an ONNX file's is known.
        check_ensemble({x.name: replace(x.interface, align_corners=False) for x in self.members})
        self._check_precision()
        self._check_members()
        if self.error_rate is not None and not (self.footage.labelled and 0 < self.error_rate < 1):
            raise AdventrtError("--error-rate takes a share such as 0.05, and needs --labelled")
        if self.footage.labelled and self.members[0].interface.task != SEGMENT:
            raise AdventrtError("--labelled calibrates a segmenter, and this is a detector")

    @property
    def bundle(self) -> Bundle | None:
        """The model, if it is one bundle."""
        first, *others = self.members
        return first.bundle if isinstance(first, BundleMember) and not others else None

    @cached_property
    def precision(self) -> str:
        if self.asked_precision:
            return self.asked_precision
        own = self.bundle.precision if self.bundle else "fp32"
        return "fp16" if self.trt and own in ("fp32", "bf16") else own

    @property
    def kept(self) -> Bundle | None:
        """A bundle that already has the precision keeps its graph, unless it gets a temperature."""
        if not self.bundle or self.bundle.precision != self.precision:
            return None
        return None if self.footage.labelled and self.precision == "fp32" else self.bundle

    @property
    def folder_that_gains_an_engine(self) -> Path | None:
        """A bundle that needs nothing but an engine takes it in its own folder."""
        if self.kept and self.trt and not self.footage.labelled and not self.kept.is_starter:
            return self.kept.path
        return None

    @property
    def name(self) -> str:
        """For its folder."""
        first, *others = self.members
        return f"{'ensemble' if others else Path(first.name).resolve().stem}-{self.precision}"

    @property
    def all_notices(self) -> str:
        notices = [self.notice, *(member.notice for member in self.members)]
        return "; ".join(dict.fromkeys(notice for notice in notices if notice))

    def with_ready_starter(self) -> "Request":
        """The starter ships in FP16 too, checked on real frames and with a threshold of its own."""
        if not (self.bundle and self.bundle.is_starter and self.precision == "fp16"):
            return self
        if self.footage.given:
            return self
        return replace(self, members=[BundleMember("starter", Bundle.open(STARTER_FP16))])

    def _check_precision(self) -> None:
        precision, choices = self.precision, (AUTO, *PRECISIONS)
        if precision not in choices:
            raise AdventrtError(
                f"unknown --precision {precision!r}; choose from {', '.join(choices)}"
            )
        if precision == "int8" and self.torch:
            raise AdventrtError("the torch back end has no INT8; leave out --torch, or use fp16")
        if precision == "bf16" and self.trt:
            raise AdventrtError("bf16 is for a CPU; leave out --trt, or use fp16")
        if self.footage.given or self.kept:
            return
        if precision == "int8":
            raise AdventrtError("INT8 is calibrated on your own footage; add --frames VIDEO_OR_DIR")
        if precision == AUTO:
            raise AdventrtError(
                "--precision auto is judged on your own footage; add --frames VIDEO_OR_DIR"
            )

    def _check_members(self) -> None:
        for member in self.members:
            if self.torch and isinstance(member, OnnxMember):
                raise AdventrtError(
                    f"--torch needs a PyTorch network, and {member.name} is an ONNX file"
                )
            if not isinstance(member, BundleMember):
                continue
            if member.bundle.precision not in ("fp32", "bf16") and not self.kept:
                raise AdventrtError(
                    f"{member.name} is already {member.bundle.precision}; "
                    "export its run, or an fp32 bundle"
                )
            if self.trt and member.bundle.target == "cpu":
                raise AdventrtError(
                    f"{member.name} holds INT8 for a CPU; export its source with --trt"
                )
