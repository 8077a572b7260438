"""A run's settings, in groups. Every field is a key of a recipe and of run.json, which are flat."""

import difflib
import os
from collections.abc import Mapping
from dataclasses import Field, dataclass, field, fields
from typing import Any, TypeVar

from ..runtime.bundle import SEGMENT, TASKS
from ..runtime.errors import AdventrtError
from ..runtime.frames import Size

SSD300 = "ssd300-vgg16"
NO_ENCODER = "none"
Value = TypeVar("Value")


def _one_of(default: Value, *others: Value) -> Value:
    return field(default=default, metadata={"choices": (default, *others)})


def _count(default: int) -> int:
    return field(default=default, metadata={"least": 1})


def _share(default: float) -> float:
    return field(default=default, metadata={"most": 1})


def _name(default: str) -> str:
    return field(default=default, metadata={"any_case": True})


class _Checked:
    def __post_init__(self: Any) -> None:
        for setting in fields(self):
            key, value, rules = setting.name, getattr(self, setting.name), setting.metadata
            if "choices" in rules and value not in rules["choices"]:
                choices = ", ".join(map(str, rules["choices"]))
                raise AdventrtError(f"unknown {key} {value!r}; choose from {choices}")
            least, most = rules.get("least", 0), rules.get("most", 2**32)
            if isinstance(value, int | float) and not least <= value <= most:
                raise AdventrtError(f"{key} is {value}; it must be from {least} to {most}")


@dataclass(frozen=True, kw_only=True)
class DataSettings(_Checked):
    source: tuple[str, ...] = ()
    """Labelled sets. Several are matched by class name."""
    target: tuple[str, ...] = ()
    """Unlabelled images, folders, videos and ROS bags."""
    val: str = ""
    """A labelled set to score the final model on."""
    topic: tuple[str, ...] = ()
    """The image topics to read from bags; every one if empty."""
    camera: tuple[str, ...] = ()
    """Cameras' profiles, each as `[SOURCE=]FILE`."""
    target_fps: float = 5.0
    """Frames a second taken from target videos and bags."""


@dataclass(frozen=True, kw_only=True)
class StartSettings(_Checked):
    pretrained: bool = True
    """Start the encoder from the hub's weights. If false, the defaults download nothing."""
    weights: str = ""
    """A file of the encoder's first weights, in place of the hub's."""
    init: str = ""
    """A whole model to start from."""
    keep_classes: bool = True
    """Go on predicting those of `init`'s classes that the source has no label of."""


@dataclass(frozen=True, kw_only=True)
class NetworkSettings(_Checked):
    levels: int = _one_of(2, 1)
    """DeepLab ResNet-101's trained heads."""
    encoder_rate: float = 0.2
    """A timm encoder's multiple of `lr`."""
    freeze_encoder_norms: bool = True
    """Whether a timm encoder's BatchNorm keeps its statistics."""
    frozen_stride: int = _one_of(0, 4, 8, 16, 32)
    """A convolutional timm encoder's layers up to this stride keep their first weights."""
    freeze_norms: bool = False
    """Whether every BatchNorm does."""


@dataclass(frozen=True, kw_only=True)
class ViewSettings(_Checked):
    source_size: Size | None = None
    """Another size than the network's for source frames."""
    crop: Size | None = Size(320, 224)  # noqa: RUF009 (a named tuple)
    """The size of a training view; none for whole frames."""
    augment: str = _one_of("light", "none", "hard")
    """How far a view's geometry, light and camera are changed."""
    rare_class_crops: float = _share(0.5)
    """The share of labelled views that are placed on a class, with rare ones favoured."""
    batch: int = _count(8)
    """Views of each domain in a batch."""
    accumulate: int = _count(1)
    """Batches whose gradients a step averages."""

    def view_of(self, size: Size) -> Size:
        """The size of a training view, for frames of `size`."""
        return Size(*map(min, self.crop or size, size))


@dataclass(frozen=True, kw_only=True)
class ScheduleSettings(_Checked):
    steps: int = _count(2000)
    """Updates of the network."""
    optimizer: str = _one_of("adamw", "sgd")
    """SGD has a momentum of 0.9."""
    lr: float = 6e-4
    """The highest learning rate, before each part of the network's own multiple."""
    weight_decay: float = 0.05
    """AdamW spares biases and norms."""
    warmup: float = _share(0.03)
    """The share of steps over which the rate rises."""
    decay_steps: int = 0
    """Rates fall as (1 - step / this) ** 0.9; 0 means `steps`."""
    save_every: int = _count(200)
    """Steps between saves of the resumable state."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if 0 < self.decay_steps < self.steps:
            raise AdventrtError(
                f"steps ({self.steps}) goes past decay_steps ({self.decay_steps}); "
                "raise decay_steps in a recipe, or set it to 0"
            )


@dataclass(frozen=True, kw_only=True)
class SpeedSettings(_Checked):
    precision: str = _one_of("auto", "fp32", "bf16", "fp16")
    """`auto` is bf16 where there are instructions for it; else FP16 on a GPU, FP32 on a CPU."""
    compile: bool = False
    """Use `torch.compile`."""
    cuda_graph: bool = False
    """On one GPU, replay a segmenter's step as a CUDA graph."""
    workers: int = 0
    """Loader processes. 0 means none on a CPU, and up to 12 with a GPU."""


@dataclass(frozen=True, kw_only=True)
class MethodSettings(_Checked):
    method: str = _name("")
    """Terms joined with +, or `source` for none. Left empty, `default_method` chooses."""
    teacher: str = ""
    """A trained model whose predictions on the target are learnt."""
    self_training_start: float = _share(0.3)
    """The share of steps before the terms that need a warm-up begin."""
    entropy_start: float = _share(0.0)
    """The share of steps before `minent`, `cp` and `advent` begin."""
    teacher_momentum: float = _share(0.99)
    """How slowly a teacher that is a moving average follows the network."""


@dataclass(frozen=True, kw_only=True)
class LossSettings(_Checked):
    class_balance: float = 0.3
    """A class weighs (the median pixel count / its own) to this power."""
    loss_stride: int = _count(2)
    """Losses use one pixel in this many, each way."""
    auxiliary_source_weight: float = 0.1
    """Of the source's loss on DeepLab's second head."""
    confidence: float = _share(0.968)
    """The probability from which a predicted label or box is trusted."""


@dataclass(frozen=True, kw_only=True)
class TermSettings(_Checked):
    target_weight: float = 0.001
    """Of `minent`, `advent` and `pseudo`."""
    auxiliary_target_weight: float = 0.0002
    """The same on DeepLab's second head."""
    discriminator_lr: float = 1e-4
    """For `advent`'s Adam."""
    entropy_range: float = _share(0.3)
    """The share of pixels that `er` keeps."""
    prior_share: float = _share(0.5)
    """`cp` starts below this part of a class's expected share."""
    prior_weight: float = 0.1
    """Of `cp`."""


@dataclass(frozen=True, kw_only=True)
class GuideSettings(_Checked):
    guide_encoder: str = _name("vit_small_patch14_dinov2.lvd142m")
    """A timm vision transformer. With no source it may be `none`, for the model's labels alone."""
    guide_weights: str = ""
    """A file of its weights, in place of the hub's."""


@dataclass(frozen=True, kw_only=True)
class TrainConfig(_Checked):
    task: str = _one_of(SEGMENT, *(task for task in TASKS if task != SEGMENT))
    """Whether the network labels pixels or finds boxes."""
    arch: str = _name("mobilenetv3")
    """The network."""
    size: Size = Size(640, 352)  # noqa: RUF009
    """The network's input; frames are stretched to it."""
    seed: int = 0
    """Fixes the weights' start and the order of the data."""

    data: DataSettings = field(default_factory=DataSettings)
    start: StartSettings = field(default_factory=StartSettings)
    network: NetworkSettings = field(default_factory=NetworkSettings)
    views: ViewSettings = field(default_factory=ViewSettings)
    schedule: ScheduleSettings = field(default_factory=ScheduleSettings)
    speed: SpeedSettings = field(default_factory=SpeedSettings)
    adaptation: MethodSettings = field(default_factory=MethodSettings)
    losses: LossSettings = field(default_factory=LossSettings)
    terms: TermSettings = field(default_factory=TermSettings)
    guide: GuideSettings = field(default_factory=GuideSettings)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_sizes(self.size, self.source_view, self.target_view)

    def check_sizes(self, *sizes: Size) -> None:
        if self.arch == SSD300 and set(sizes) != {Size(300, 300)}:
            raise AdventrtError(f"{SSD300} takes 300x300; leave out --size and the recipe's crop")

    @property
    def is_source_free(self) -> bool:
        """Whether a model's own answers take the place of labelled frames."""
        has_model = bool(self.start.init or self.adaptation.teacher)
        return has_model and bool(self.data.target) and not self.data.source

    @property
    def source_view(self) -> Size:
        return self.views.view_of(self.views.source_size or self.size)

    @property
    def target_view(self) -> Size:
        return self.views.view_of(self.size)

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> "TrainConfig":
        """From flat keys. Those left out keep their defaults."""
        left = converted(settings)
        groups = {
            name: kind(**{x.name: left.pop(x.name) for x in fields(kind) if x.name in left})
            for name, kind in _GROUPS.items()
        }
        return cls(**left, **groups)

    def settings(self) -> dict[str, Any]:
        """The flat keys."""
        flat = {key: value for key, value in vars(self).items() if key not in _GROUPS}
        for name in _GROUPS:
            flat |= vars(getattr(self, name))
        if len(self.data.source) <= 1:  # as a recipe would have it
            flat["source"] = "".join(self.data.source)
        return flat


_GROUPS: dict[str, Any] = {
    x.name: x.default_factory for x in fields(TrainConfig) if isinstance(x.default_factory, type)
}
_KEYS: dict[str, Field[Any]] = {
    x.name: x
    for kind in (TrainConfig, *_GROUPS.values())
    for x in fields(kind)
    if x.name not in _GROUPS
}


def converted(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Flat keys, with each value as its field's type."""
    for key in settings:
        if key not in _KEYS:
            nearest = difflib.get_close_matches(key, _KEYS, n=1, cutoff=0)[0]
            raise AdventrtError(f"unknown setting {key!r}; the nearest is {nearest!r}")
    return {key: _converted(_KEYS[key], value) for key, value in settings.items()}


def _converted(setting: Field[Any], value: Any) -> Any:
    if setting.type == Size | None and str(value).strip().lower() == "none":
        return None
    if setting.type in (Size, Size | None):
        return Size.parse(value)
    if setting.type == tuple[str, ...]:
        names = value if isinstance(value, list | tuple) else [value]
        return tuple(_of_type(str, setting.name, name) for name in names if name != "")
    value = _of_type(type(setting.default), setting.name, value)
    if isinstance(value, str) and setting.metadata.keys() & {"choices", "any_case"}:
        return value.strip().lower()
    return value


def _of_type(kind: type, key: str, value: Any) -> Any:
    if kind is str and isinstance(value, os.PathLike):
        return os.fspath(value)
    if kind is float and type(value) is int:
        return float(value)
    if type(value) is not kind:
        raise AdventrtError(f"{key} is {value!r:.80}; it must be of type {kind.__name__}")
    return value
