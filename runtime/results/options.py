"""What a run of `infer` is asked to do: with the model, and with each source."""

from dataclasses import asdict, dataclass
from typing import TextIO

from ..compute.boxes import MIN_SCORE
from ..errors import AdventrtError
from ..files import StrPath
from ..predictor import Predictor


@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    """`Predictor`'s arguments, which can be sent to another machine."""

    model: StrPath
    detector: StrPath | None = None
    min_score: float = MIN_SCORE
    unknown: bool = False
    smooth: bool = False
    every: int = 1
    device: str = "auto"
    backend: str = "auto"
    threads: int | None = None

    def open(self) -> Predictor:
        return Predictor(**asdict(self))


@dataclass(frozen=True, kw_only=True)
class Options:
    """How each source is read and written. The fields are `infer`'s keywords."""

    save: frozenset[str] = frozenset({"video"})
    max_frames: int | None = None
    segment: float | None = None
    patience: float | None = None
    jsonl: TextIO | None = None
    show: bool = False
    port: int | None = None
    software_codecs: bool = False
    overwrite: bool = False
    batch: bool = False
    """Whether each source has a subfolder of the run's folder."""

    def __post_init__(self) -> None:
        limits = {"max-frames": self.max_frames, "segment": self.segment, "patience": self.patience}
        for flag, value in limits.items():
            if value is not None and not value > 0:
                raise AdventrtError(f"--{flag} is {value}; it must be above 0")
