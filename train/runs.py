"""A run's folder. Nothing here needs PyTorch, so other commands can look at runs without it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..runtime.baseline import Baseline
from ..runtime.errors import AdventrtError, reason
from ..runtime.files import newest_with, read_json, write_json
from .config import TrainConfig

FORMAT = 1
RUNS = Path("runs")
CONFIG, WEIGHTS, STATE, GRAPH = "run.json", "model.safetensors", "state.pt", "graph.onnx"
METRICS, SCORES, TENSORBOARD = "metrics.jsonl", "scores.json", "tensorboard"
BASELINE = "baseline.json"
EARLIER_GUIDE = "guide"
"""Where version 0.1.0 kept an unfinished run's guide's labels."""
CONTENTS = (CONFIG, WEIGHTS, GRAPH, BASELINE, STATE, METRICS, SCORES, TENSORBOARD, EARLIER_GUIDE)
PREPARED = ".prepared"
"""What is made before the first step and kept until the last. All of it can be made again."""


@dataclass(frozen=True)
class Run:
    path: Path
    config: TrainConfig
    classes: tuple[str, ...]
    notice: str = ""
    """The terms of use of the models that it started from or learnt from."""
    kept: tuple[str, ...] = ()
    """Those of `classes` that only `--init`'s model teaches."""
    module: dict[str, Any] | None = None
    """For a run that started from an `nn.Module`: how that is fed and read."""

    def save(self) -> None:
        content = {"classes": self.classes, "config": self.config.settings()}
        optional = {"notice": self.notice, "kept": self.kept, "module": self.module}
        content |= {key: value for key, value in optional.items() if value}
        write_json(self.path / CONFIG, content, FORMAT)

    def save_baseline(self, baseline: Baseline) -> None:
        write_json(self.path / BASELINE, baseline.content(), FORMAT)

    @classmethod
    def open(cls, path: Path) -> "Run":
        content = read_json(path / CONFIG, FORMAT)
        try:
            config = TrainConfig.from_settings(content["config"])
            notice, kept = str(content.get("notice", "")), tuple(content.get("kept", ()))
            return cls(path, config, tuple(content["classes"]), notice, kept, content.get("module"))
        except (KeyError, TypeError, AttributeError, RecursionError, AdventrtError) as error:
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
