"""A run's folder. Nothing here needs PyTorch, so other commands can look at runs without it."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ..runtime.baseline import Baseline
from ..runtime.errors import AdventrtError, reason
from ..runtime.files import newest_with, read_json, write_json

if TYPE_CHECKING:
    from .config import TrainConfig

FORMAT = 1
RUNS = Path("runs")
CONFIG, WEIGHTS, STATE = "run.json", "model.safetensors", "state.pt"
METRICS, SCORES, TENSORBOARD = "metrics.jsonl", "scores.json", "tensorboard"
BASELINE, GUIDE = "baseline.json", "guide"
CONTENTS = (CONFIG, WEIGHTS, BASELINE, STATE, METRICS, SCORES, TENSORBOARD, GUIDE)


@dataclass(frozen=True)
class Run:
    path: Path
    config: "TrainConfig"
    classes: tuple[str, ...]

    def save(self) -> None:
        content = {"classes": self.classes, "config": asdict(self.config)}
        write_json(self.path / CONFIG, content, FORMAT)

    def save_baseline(self, baseline: Baseline) -> None:
        write_json(self.path / BASELINE, baseline.content(), FORMAT)

    @classmethod
    def open(cls, path: Path) -> "Run":
        from .config import TrainConfig

        content = read_json(path / CONFIG, FORMAT)
        try:
            config = TrainConfig.from_settings(content["config"])
            return cls(path, config, tuple(content["classes"]))
        except (KeyError, TypeError, AttributeError, AdventrtError) as error:
            raise AdventrtError(f"{path / CONFIG} is damaged ({reason(error)})") from error


def read_baseline(run: Path) -> Baseline | None:
    if not (path := run / BASELINE).is_file():
        return None
    try:
        return Baseline.from_content(read_json(path, FORMAT))
    except (KeyError, TypeError, ValueError) as error:
        raise AdventrtError(f"{path} is damaged ({reason(error)}); delete it") from error


def newest_run() -> Path | None:
    """The run under `runs/` that finished last."""
    return next(iter(newest_with(RUNS, WEIGHTS)), None)
