"""A run's settings: defaults, then the architecture's recipe, the user's recipe, and flags."""

import difflib
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import tomli

from ..runtime.errors import AdventrtError, reason
from ..runtime.frames import Size
from ..runtime.sources import StrPath

RECIPES = Path(__file__).with_name("recipes")
_CHOICES = {
    "task": ("segment",),
    "method": ("source", "minent", "advent", "mix"),
    "augment": ("none", "light", "hard"),
    "optimizer": ("adamw", "sgd"),
}
_AT_LEAST_ONE = ("steps", "batch", "loss_stride", "save_every")
_AT_MOST_ONE = ("rare_class_crops", "teacher_momentum", "confidence", "warmup")


@dataclass(frozen=True, kw_only=True)
class TrainConfig:
    """Every field is a recipe key. docs/training.md says what each does."""

    source: str = ""
    target: tuple[str, ...] = ()
    val: str = ""
    target_fps: float = 5.0

    task: str = "segment"
    method: str = "advent"
    arch: str = "mobilenetv3"
    pretrained: bool = True
    init: str = ""

    size: Size = Size(640, 352)  # noqa: RUF009 (a named tuple)
    source_size: Size | None = None
    crop: Size | None = Size(320, 224)  # noqa: RUF009
    augment: str = "light"
    rare_class_crops: float = 0.3
    class_balance: float = 0.3
    loss_stride: int = 2

    steps: int = 2000
    batch: int = 8
    seed: int = 0
    optimizer: str = "adamw"
    lr: float = 6e-4
    weight_decay: float = 0.05
    warmup: float = 0.03
    decay_steps: int = 0
    save_every: int = 200

    target_weight: float = 0.001
    auxiliary_source_weight: float = 0.1
    auxiliary_target_weight: float = 0.0002
    discriminator_lr: float = 1e-4
    teacher_momentum: float = 0.99
    confidence: float = 0.9

    def __post_init__(self) -> None:
        for key, value in vars(self).items():
            if key in _CHOICES and value not in _CHOICES[key]:
                raise AdventrtError(
                    f"unknown {key} {value!r}; choose from {', '.join(_CHOICES[key])}"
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
        smallest = min(*(self.crop or self.size), *(self.crop or self.source_size or self.size))
        if self.method == "advent" and smallest < 32 * self.loss_stride:
            raise AdventrtError(
                f"AdvEnt's discriminator needs {32 * self.loss_stride} pixels a side, and the "
                f"training images have {smallest}; raise --size or the recipe's crop"
            )

    @classmethod
    def from_settings(cls, settings: dict[str, Any]) -> "TrainConfig":
        return cls(**{key: _converted(key, value) for key, value in settings.items()})


def _converted(key: str, value: Any) -> Any:
    defaults = {field.name: field.default for field in fields(TrainConfig)}
    if key not in defaults:
        nearest = difflib.get_close_matches(key, defaults, n=1, cutoff=0)[0]
        raise AdventrtError(f"unknown setting {key!r}; the nearest is {nearest!r}")
    if key in ("source_size", "crop") and value in (None, "none"):
        return None
    if key in ("size", "source_size", "crop"):
        return Size.parse(value)
    if key == "target":
        return tuple(map(str, value if isinstance(value, list | tuple) else [value]))
    kind: Any = type(defaults[key])
    if (kind is str and isinstance(value, Path)) or (kind is float and type(value) is int):
        value = kind(value)
    if type(value) is not kind:
        raise AdventrtError(f"{key} is {value!r}; it must be of type {kind.__name__}")
    return value.strip().lower() if key in (*_CHOICES, "arch") else value


def read_recipe(name: StrPath) -> dict[str, Any]:
    """The settings in a shipped recipe or a TOML file."""
    shipped = {path.stem: path for path in sorted(RECIPES.glob("*.toml"))}
    path = shipped.get(str(name), Path(name))
    if not path.is_file():
        raise AdventrtError(f"no recipe {path}; give a TOML file or one of {', '.join(shipped)}")
    try:
        settings = tomli.loads(path.read_text(encoding="utf-8-sig"))
        return {key.lower(): _converted(key.lower(), value) for key, value in settings.items()}
    except (ValueError, AdventrtError) as error:
        raise AdventrtError(f"{path}: {reason(error)}") from error


def resolve_config(recipe: StrPath | None, flags: dict[str, Any]) -> TrainConfig:
    chosen = read_recipe(recipe) if recipe else {}
    chosen |= {key: _converted(key, value) for key, value in flags.items()}
    arch = chosen.get("arch", TrainConfig.arch)
    base: dict[str, Any] = {}
    if (RECIPES / f"{arch}.toml").is_file():
        base = read_recipe(arch)
    elif not chosen.get("source"):
        base = read_recipe("streets")
    if "size" in chosen:
        base.pop("source_size", None)
    if chosen.get("source") and not chosen.get("target"):
        base["method"] = "source"
    return TrainConfig(**base | chosen)
