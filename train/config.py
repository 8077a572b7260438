"""A run's settings: defaults, then the architecture's recipe, the user's recipe, and flags."""

import difflib
import re
import sys
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from ..runtime.bundle import DETECT, TASKS
from ..runtime.errors import AdventrtError, reason
from ..runtime.files import StrPath
from ..runtime.frames import Size
from .data.text_files import read_text

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

RECIPES = Path(__file__).with_name("recipes")
_CHOICES: dict[str, tuple[Any, ...]] = {
    "task": TASKS,
    "precision": ("auto", "fp32", "bf16", "fp16"),
    "levels": (1, 2),
    "augment": ("none", "light", "hard"),
    "optimizer": ("adamw", "sgd"),
}
_PAPER_TERMS = ("minent", "er", "cp", "advent", "pseudo")
_TERMS = (*_PAPER_TERMS, "style", "teach", "mix", "mic", "distill", "guide")
_PIXELS_ONLY = {"cp", "pseudo", "distill", "guide"}
_TAUGHT = {"teach", "mix", "mic"}  # they take labels from a teacher
_SELF_TAUGHT = {"pseudo", *_TAUGHT}
_TRUTH = re.compile(r"^\s*\w+\s*=\s*(true|false)\b", re.IGNORECASE | re.MULTILINE)
_SSD300 = "ssd300-vgg16"
_AT_LEAST_ONE = ("steps", "accumulate", "batch", "loss_stride", "save_every")
_AT_MOST_ONE = (
    "rare_class_crops",
    "teacher_momentum",
    "confidence",
    "warmup",
    "entropy_range",
    "prior_share",
    "self_training_start",
)


@dataclass(frozen=True, kw_only=True)
class TrainConfig:
    """Every field is a recipe key. docs/training.md says what each does."""

    source: str = ""
    target: tuple[str, ...] = ()
    val: str = ""
    target_fps: float = 5.0

    task: str = "segment"
    method: str = "style+guide"
    arch: str = "mobilenetv3"
    pretrained: bool = True
    weights: str = ""
    init: str = ""
    teacher: str = ""
    guide_encoder: str = "vit_small_patch14_dinov2.lvd142m"
    guide_weights: str = ""
    levels: int = 2
    encoder_rate: float = 0.2
    freeze_encoder_norms: bool = True

    size: Size = Size(640, 352)  # noqa: RUF009 (a named tuple)
    source_size: Size | None = None
    crop: Size | None = Size(320, 224)  # noqa: RUF009
    augment: str = "light"
    rare_class_crops: float = 0.5
    class_balance: float = 0.3
    loss_stride: int = 2

    steps: int = 2000
    batch: int = 8
    accumulate: int = 1
    seed: int = 0
    optimizer: str = "adamw"
    lr: float = 6e-4
    weight_decay: float = 0.05
    warmup: float = 0.03
    decay_steps: int = 0
    save_every: int = 200
    precision: str = "auto"
    compile: bool = False
    cuda_graph: bool = False
    workers: int = 0

    target_weight: float = 0.001
    auxiliary_source_weight: float = 0.1
    auxiliary_target_weight: float = 0.0002
    discriminator_lr: float = 1e-4
    entropy_range: float = 0.3
    prior_share: float = 0.5
    prior_weight: float = 0.1
    self_training_start: float = 0.3
    teacher_momentum: float = 0.99
    confidence: float = 0.968

    def __post_init__(self) -> None:
        for key, value in vars(self).items():
            if key in _CHOICES and value not in _CHOICES[key]:
                raise AdventrtError(
                    f"unknown {key} {value!r}; choose from {', '.join(map(str, _CHOICES[key]))}"
                )
            if isinstance(value, int | float):
                low, high = int(key in _AT_LEAST_ONE), 1 if key in _AT_MOST_ONE else 2**32
                if not low <= value <= high:
                    raise AdventrtError(f"{key} is {value}; it must be from {low} to {high}")
        if 0 < self.decay_steps < self.steps:
            raise AdventrtError(
                f"steps ({self.steps}) goes past decay_steps ({self.decay_steps}); "
                "raise decay_steps in a recipe, or set it to 0"
            )
        self._check_method()

    def _check_method(self) -> None:
        for term in set(self.terms) - set(_TERMS):
            raise AdventrtError(
                f"unknown method {term!r}; choose source, or join any of {', '.join(_TERMS)} with +"
            )
        for term in _PIXELS_ONLY.intersection(self.terms) if self.task == DETECT else ():
            raise AdventrtError(f"{term} is for segmenters; leave it out of a detector's --method")
        if "er" in self.terms and "minent" not in self.terms:
            raise AdventrtError("er is MinEnt's entropy range; write --method minent+er")
        if {"guide", "teach"} <= set(self.terms):
            raise AdventrtError("guide is teach with the guide's labels; leave one of them out")
        if self.teacher and "guide" in self.terms:
            raise AdventrtError("--teacher takes the guide's place; leave guide out of --method")
        if "distill" in self.terms and not self.teacher:
            raise AdventrtError("distill learns from a trained model; add --teacher RUN")
        if self.teacher and {"distill", *_TAUGHT}.isdisjoint(self.terms):
            raise AdventrtError("--teacher is for the methods distill, teach, mix and mic; add one")
        views = self.view_of(self.source_size or self.size), self.view_of(self.size)
        self.check_sizes(self.size, *views)
        if "mix" in self.terms and views[0] != views[1]:
            raise AdventrtError(
                f"mix pastes source views ({views[0]}) into target views ({views[1]}); "
                "give both one size with --size, or with a recipe's crop"
            )
        too_small = self.task != DETECT and min(map(min, views)) < 32 * self.loss_stride
        if "advent" in self.terms and too_small:
            raise AdventrtError(
                f"AdvEnt's discriminator needs {32 * self.loss_stride} pixels a side, and the "
                f"training views have {min(map(min, views))}; raise --size or the recipe's crop"
            )

    def check_sizes(self, *sizes: Size) -> None:
        if self.arch == _SSD300 and set(sizes) != {Size(300, 300)}:
            raise AdventrtError(f"{_SSD300} takes 300x300; leave out --size and the recipe's crop")

    def view_of(self, size: Size) -> Size:
        """The size of a training view, for frames of `size`."""
        return Size(*map(min, self.crop or size, size))

    @property
    def terms(self) -> tuple[str, ...]:
        """The parts of the target's loss; none for source only."""
        return tuple(
            t for t in dict.fromkeys(self.method.replace(" ", "").split("+")) if t != "source"
        )

    @property
    def teaches_itself(self) -> bool:
        return "guide" not in self.terms and not _TAUGHT.isdisjoint(self.terms)

    def terms_at(self, step: int) -> tuple[str, ...]:
        """A young network's own labels would teach it its mistakes, so those terms start later."""
        ready = "guide" in self.terms or step >= self.self_training_start * self.steps
        return tuple(term for term in self.terms if ready or term not in _SELF_TAUGHT)

    @classmethod
    def from_settings(cls, settings: dict[str, Any]) -> "TrainConfig":
        return cls(**{key: _converted(key, value) for key, value in settings.items()})


def _converted(key: str, value: Any) -> Any:
    defaults = {field.name: field.default for field in fields(TrainConfig)}
    if key not in defaults:
        nearest = difflib.get_close_matches(key, defaults, n=1, cutoff=0)[0]
        raise AdventrtError(f"unknown setting {key!r}; the nearest is {nearest!r}")
    if key in ("source_size", "crop") and str(value).strip().lower() == "none":
        return None
    if key in ("size", "source_size", "crop"):
        return Size.parse(value)
    if key == "target":
        return tuple(map(str, value if isinstance(value, list | tuple) else [value]))
    kind: type = type(defaults[key])
    if kind is str and isinstance(value, Path):
        value = str(value)
    elif kind is float and type(value) is int:
        value = float(value)
    if type(value) is not kind:
        raise AdventrtError(f"{key} is {value!r}; it must be of type {kind.__name__}")
    return (
        value.strip().lower()
        if isinstance(value, str) and key in (*_CHOICES, "arch", "method", "guide_encoder")
        else value
    )


def read_recipe(name: StrPath) -> dict[str, Any]:
    """The settings in a shipped recipe or a TOML file."""
    shipped = {path.stem: path for path in sorted(RECIPES.glob("*.toml"))}
    path = shipped.get(str(name), Path(name))
    if not path.is_file():
        raise AdventrtError(f"no recipe {path}; give a TOML file or one of {', '.join(shipped)}")
    text = _TRUTH.sub(lambda setting: setting[0].lower(), read_text(path))
    try:
        settings = tomllib.loads(text)
        if not settings:
            raise ValueError("it holds no setting; fill it in, or leave out --recipe")
        if len(set(map(str.lower, settings))) < len(settings):
            raise ValueError("it gives one key twice, in different letter case; remove one")
        return {key.lower(): _converted(key.lower(), value) for key, value in settings.items()}
    except (ValueError, AdventrtError) as error:
        raise AdventrtError(f"{path}: {reason(error)}") from error


def resolve_config(recipe: StrPath | None, flags: dict[str, Any]) -> TrainConfig:
    chosen = read_recipe(recipe) if recipe else {}
    chosen |= {key: _converted(key, value) for key, value in flags.items()}
    arch = chosen.get("arch", TrainConfig.arch)
    detects = chosen.get("task") == DETECT or arch == _SSD300
    base = read_recipe("detect") if detects else {}
    if arch.startswith(("deeplab", "ssd")) and (RECIPES / f"{arch}.toml").is_file():
        base |= read_recipe(arch)
    elif not chosen.get("source"):
        base |= read_recipe("streets")
    if not ((base | chosen).get("pretrained", True) or chosen.get("weights")):  # nothing to keep
        base |= {"encoder_rate": 1.0, "freeze_encoder_norms": False}
    is_offline = chosen.get("weights") or not (base | chosen).get("pretrained", True)
    if is_offline and not chosen.get("guide_weights"):
        base.setdefault("method", "style+mix")
    if "size" in chosen:
        base.pop("source_size", None)
    if chosen.get("init") or chosen.get("teacher"):  # the labels to learn from are good already
        base["self_training_start"] = 0.0
    if chosen.get("teacher"):
        base["method"] = "teach" if detects else "distill"
    elif chosen.get("source") and not chosen.get("target"):
        base["method"] = "source"
    return TrainConfig(**base | chosen)
