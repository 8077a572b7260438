"""A bundle: an ONNX network with everything needed to feed it and read its answer."""

import hashlib
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, get_args

from ..cpp_ops.arguments import MAX_CLASSES
from ..cpp_ops.plans import Filter
from .baseline import Baseline
from .classes import Colour
from .errors import AdventrtError, reason
from .files import StrPath, newest_with, read_json, write_json
from .frames import Size

FORMAT = 1
MANIFEST, ONNX, TORCH_PROGRAM, ENGINES = "model.json", "model.onnx", "model.pt2", "engines"
CONTENTS = (MANIFEST, ONNX, TORCH_PROGRAM, ENGINES)
STAGING = ".export-"
"""The start of the name of a folder, inside a bundle's, in which an export works."""
INPUT, OUTPUT = "rgb", "logits"
OPSET, IR_VERSION = 19, 9
SEGMENT, DETECT = TASKS = "segment", "detect"
CORNER_ROWS = 4
"""A detector gives (5 + C) x 1 x anchors: corners, the background's logit, then the classes'."""
STARTER = Path(__file__).with_name("starter")
STARTER_FP16 = STARTER / "fp16"
"""The same model, checked and calibrated in FP16, which a GPU runs in its place."""
BUNDLES = Path("bundles")
_DEEPEST_MANIFEST = 16
_CHOSEN_BACKENDS = ("onnxruntime", "openvino", "tensorrt")
"""A manifest may not choose torch, whose program can hold code."""


@dataclass(frozen=True, kw_only=True)
class Interface:
    """What goes into a network and how to read what comes out."""

    classes: tuple[str, ...]
    input_size: Size
    resize_filter: Filter
    align_corners: bool
    """The rule by which the logits are upsampled."""
    task: str = SEGMENT

    def __post_init__(self) -> None:
        if self.task not in TASKS:
            raise ValueError(f"unknown task {self.task!r}")
        if not 1 + (self.task == SEGMENT) <= len(self.classes) <= MAX_CLASSES:
            raise ValueError(f"it cannot have {len(self.classes)} classes")
        if self.resize_filter not in get_args(Filter):
            raise ValueError(f"unknown resize filter {self.resize_filter!r}")
        if not isinstance(self.align_corners, bool):
            raise ValueError(f"align_corners is {self.align_corners!r}")


@dataclass(frozen=True, kw_only=True)
class Bundle:
    path: Path
    interface: Interface
    colours: tuple[Colour, ...]
    logits_size: Size
    sha256: dict[str, str]
    """By file name."""
    precision: str
    """bf16 is the one that is not in the graph: that is FP32, and OpenVINO lowers it."""
    target: str
    """What the graph is laid out for: "any", "cpu" or "tensorrt"."""
    backend: str = ""
    """The back end that `export --precision auto` chose, which `auto` then tries first."""
    arch: str = ""
    """The architecture of the one checkpoint that it was made from, if that is known."""
    notice: str = ""
    """Shown whenever the model is named, such as its terms of use."""
    receipt: dict[str, Any] = field(default_factory=dict)
    baseline: Baseline | None = None
    """The statistics of the model's own domain, for the shift alarm."""
    calibration: dict[str, Any] | None = None
    """Its `threshold` is the entropy above which a pixel is unknown."""

    def __str__(self) -> str:
        if self.is_starter:
            return self.notice
        return f"{self.path} ({self.notice})" if self.notice else str(self.path)

    @property
    def is_starter(self) -> bool:
        """Whether it is part of the installed package, in which nothing may be written."""
        return self.path.resolve() in (STARTER.resolve(), STARTER_FP16.resolve())

    @property
    def input_shape(self) -> tuple[int, ...]:
        return (1, *self.interface.input_size.shape, 3)

    @property
    def logits_shape(self) -> tuple[int, ...]:
        others = CORNER_ROWS + 1 if self.interface.task == DETECT else 0
        return (1, others + len(self.interface.classes), *self.logits_size.shape)

    def check_size(self, wanted: Size | None) -> None:
        if wanted and wanted != self.interface.input_size:
            raise AdventrtError(
                f"{self.path} is a bundle, fixed at {self.interface.input_size}; "
                "leave out --size, or give its run"
            )

    def read(self, name: str) -> bytes:
        """One of the bundle's model files, checked against the manifest's hash.

        An export puts its manifest in place first. If it was killed just then, the files that the
        manifest describes are still in its staging folder.
        """
        for file in (self.path / name, *self.path.glob(f"{STAGING}*/{name}")):
            with suppress(FileNotFoundError, IsADirectoryError, NotADirectoryError):
                if sha256(content := file.read_bytes()) == self.sha256.get(name):
                    return content
        raise AdventrtError(
            f"{self.path / name} is missing, damaged or not the file that {MANIFEST} described "
            "when it was opened; open the bundle again if it has been replaced, or else copy or "
            "export it again"
        )

    def save_manifest(self) -> None:
        content = asdict(self)
        del content["path"]
        content["baseline"] = self.baseline and self.baseline.content()
        write_json(self.path / MANIFEST, content.pop("interface") | content, FORMAT)

    @classmethod
    def open(cls, name: StrPath) -> "Bundle":
        """Open a bundle's folder, or the starter model by the name `starter`."""
        path = model_path(name)
        if not (path / MANIFEST).is_file():
            raise AdventrtError(
                f"{path} is not a bundle (it has no {MANIFEST}); make one with `adventrt export`"
            )
        content = read_json(path / MANIFEST, FORMAT)
        try:
            _check_depth(content)
            return cls._from_content(path, content)
        except (KeyError, TypeError, ValueError, OverflowError, AdventrtError) as error:
            what = f"it lacks {error}" if isinstance(error, KeyError) else reason(error)
            raise AdventrtError(
                f"{path / MANIFEST} is damaged ({what}); export the bundle again"
            ) from error

    @classmethod
    def _from_content(cls, path: Path, content: dict[str, Any]) -> "Bundle":
        interface = Interface(
            classes=tuple(map(str, content["classes"])),
            input_size=Size.parse(content["input_size"]),
            resize_filter=content["resize_filter"],
            align_corners=content["align_corners"],
            task=content["task"],
        )
        levels = (bytes(list(colour)) for colour in content["colours"])  # checks 0 to 255
        colours = tuple((red, green, blue) for red, green, blue in levels)
        if len(colours) != len(interface.classes):
            raise ValueError(f"{len(colours)} colours for {len(interface.classes)} classes")
        baseline, calibration = content.get("baseline"), content.get("calibration") or None
        if calibration:
            calibration = calibration | {
                "threshold": float(calibration["threshold"]),
                "precision": str(calibration["precision"]),
            }
        backend = content.get("backend")
        return cls(
            path=path,
            interface=interface,
            colours=colours,
            logits_size=Size(*map(int, content["logits_size"])),
            sha256={**content["sha256"], ONNX: str(content["sha256"][ONNX])},
            precision=str(content["precision"]),
            target=str(content["target"]),
            backend=backend if backend in _CHOSEN_BACKENDS else "",
            arch=str(content.get("arch", "")),
            notice=str(content["notice"]),
            receipt=dict(content["receipt"]),
            baseline=Baseline.from_content(baseline) if baseline else None,
            calibration=calibration,
        )


def _check_depth(value: object, depth: int = 0) -> None:
    """JSON's parser takes nesting that copying or printing it would not survive."""
    if depth > _DEEPEST_MANIFEST:
        raise ValueError("it is nested too deeply")
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _check_depth(item, depth + 1)


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def model_path(name: StrPath) -> Path:
    return STARTER if name == "starter" else Path(name)


def is_bundle(name: StrPath) -> bool:
    return (model_path(name) / MANIFEST).is_file()


def newest_bundle() -> Path:
    """The newest segmenter."""
    found = newest_with(BUNDLES, MANIFEST)
    return next((path for path in found if Bundle.open(path).interface.task == SEGMENT), STARTER)


def check_ensemble(members: dict[str, Interface]) -> None:
    """Members' logits are averaged cell by cell, so they must agree on what a cell means."""
    (first_name, first), *others = members.items()
    for name, other in others:
        if DETECT in (first.task, other.task):
            raise AdventrtError("only segmenters make an ensemble; give a detector on its own")
        for key, value in asdict(other).items():
            if value != getattr(first, key):
                raise AdventrtError(
                    f"{name} has {key} {value} and {first_name} has {getattr(first, key)}; "
                    "an ensemble's members must agree on it"
                )
