"""A run's settings from the defaults, the shipped recipes, the user's recipe, and flags."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomllib

from ..runtime.bundle import DETECT
from ..runtime.errors import AdventrtError, reason
from ..runtime.files import StrPath
from .checkpoints import Checkpoint
from .config import NO_ENCODER, SSD300, TrainConfig, converted
from .data.text_files import read_text
from .methods.method import Method

RECIPES = Path(__file__).with_name("recipes")
_TRUTH = re.compile(r"^[ \t]*\w+[ \t]*=[ \t]*(true|false)\b", re.IGNORECASE | re.MULTILINE)
Settings = dict[str, Any]
_TUNED: dict[str, Settings] = {
    "guide": {"encoder_rate": 1.0, "frozen_stride": 8},
    "advent": {"entropy_start": 0.5, "target_weight": 0.005},
}
"""By term, for a real-time segmenter that starts from a pretrained encoder and has a source."""


def _shipped() -> dict[str, Path]:
    return {path.stem: path for path in sorted(RECIPES.glob("*.toml"))}


def read_recipe(name: StrPath) -> Settings:
    """The settings in a shipped recipe or a TOML file."""
    path = _shipped().get(str(name), Path(name))
    if not path.is_file():
        raise AdventrtError(f"no recipe {path}; give a TOML file or one of {', '.join(_shipped())}")
    text = _TRUTH.sub(lambda setting: setting[0].lower(), read_text(path))
    try:
        settings = tomllib.loads(text)
        if not settings:
            raise ValueError("it holds no setting; fill it in, or leave out --recipe")
        if len(set(map(str.lower, settings))) < len(settings):
            raise ValueError("it gives one key twice, in different letter case; remove one")
        return converted({key.lower(): value for key, value in settings.items()})
    except RecursionError:
        raise AdventrtError(f"{path} is nested too deeply; a recipe's keys are flat") from None
    except (ValueError, AdventrtError) as error:
        raise AdventrtError(f"{path}: {reason(error)}") from error


def chosen_settings(recipe: StrPath | None, flags: Mapping[str, Any]) -> Settings:
    """What the user asked for: the flags, over the recipe."""
    return (read_recipe(recipe) if recipe else {}) | converted(flags)


def default_method(config: TrainConfig) -> str:
    detects = config.task == DETECT
    if config.adaptation.teacher:
        return "teach" if detects else "distill"
    if config.data.source and not config.data.target:
        return "source"
    if config.is_source_free:
        return "teach" if detects else "guide+minent"
    if config.arch.startswith("deeplab"):  # as in the paper
        return "advent"
    if detects:
        return "style"
    return "style+guide" if _may_have_a_guide(config) else "style+mix"


def _may_have_a_guide(config: TrainConfig) -> bool:
    """With `pretrained = false`, the defaults download nothing."""
    return config.start.pretrained or bool(config.guide.guide_weights)


def _inherited(model: Checkpoint, chosen: Settings) -> Settings:
    own = {"task": model.interface.task, "arch": model.arch}
    for key, value in own.items():
        if chosen.get(key, value) != value:
            raise AdventrtError(
                f"--init's model has the {key} {value}, not {chosen[key]}; leave out --{key}"
            )
    return own


def _defaults(chosen: Settings) -> Settings:
    """The defaults that depend on what was chosen."""
    keys = "source", "target", "init", "teacher", "pretrained", "weights", "guide_weights"
    asked = TrainConfig.from_settings({key: chosen[key] for key in keys if key in chosen})
    arch, start = chosen.get("arch", asked.arch), asked.start
    adapts_a_model = asked.is_source_free and not asked.adaptation.teacher

    base = read_recipe("detect") if chosen.get("task") == DETECT or arch == SSD300 else {}
    if arch.startswith(("deeplab", "ssd")) and arch in _shipped() and not adapts_a_model:
        base |= read_recipe(arch)
    elif not asked.data.source and not asked.is_source_free:
        base |= read_recipe("streets")
    if not (base | chosen).get("pretrained", True) and not (start.weights or adapts_a_model):
        base |= {"encoder_rate": 1.0, "freeze_encoder_norms": False}  # it has nothing to keep
    if start.init or asked.adaptation.teacher:  # the labels to learn from are good already
        base["self_training_start"] = 0.0
    if adapts_a_model:
        base |= read_recipe("no-source")
        if not _may_have_a_guide(asked):
            base["guide_encoder"] = NO_ENCODER
    return base


def _tuned(config: TrainConfig) -> Settings:
    names = Method.of(config).names
    start = config.start
    is_new = config.data.source and not start.init and (start.pretrained or start.weights)
    if config.task == DETECT or config.arch != TrainConfig().arch or not is_new:
        return {}
    return {key: value for name in names for key, value in _TUNED.get(name, {}).items()}


def with_defaults(chosen: Settings, first: Checkpoint | None = None) -> TrainConfig:
    """`first` is `--init`'s model, whose task, architecture and size follow into the run."""
    if first:
        chosen = chosen | _inherited(first, chosen)
    base = _defaults(chosen)
    if first and first.size != base.get("size"):
        chosen = {"size": first.size} | chosen
    if "size" in chosen:
        base.pop("source_size", None)
    settings = base | chosen
    if not settings.get("method"):
        settings["method"] = default_method(TrainConfig.from_settings(settings))
    return TrainConfig.from_settings(_tuned(TrainConfig.from_settings(settings)) | settings)


def resolve_config(recipe: StrPath | None, flags: Mapping[str, Any]) -> TrainConfig:
    """The settings of a run that starts from no model."""
    return with_defaults(chosen_settings(recipe, flags))
