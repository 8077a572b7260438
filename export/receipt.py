"""The receipt: each file of an export checked against the export's source."""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ..runtime.console import progress
from ..runtime.errors import AdventrtError
from ..runtime.frames import Logits, Rgb
from .comparing import Check, ExpectedBoxes, ExpectedLabels, expected_of
from .gates import PRECISIONS, BoxGate, LabelGate, gate_for, misses
from .members import Source
from .parity import Network
from .samples import Samples


class GateError(AdventrtError):
    """The model does not keep its answer in this form. Another form may."""

    def __init__(self, cause: str) -> None:
        cure = "use a higher --precision, or --frames with more varied footage"
        super().__init__(f"{cause}. Nothing was written; {cure}")
        self.cause = cause


@dataclass(frozen=True)
class Judge:
    """Holds any form of a model to its source's answers, on the frames kept back for that."""

    source: Source
    samples: Samples
    temperature: float
    """By which the export's logits are divided, and the source's are not."""

    def gate(self, precision: str) -> LabelGate | BoxGate:
        """A source that rounds cannot be matched more closely than it rounds."""
        coarser = max(precision, self.source.rounds_to, key=PRECISIONS.index)
        return gate_for(self.source.interface.task, coarser)

    def check(self, name: str, network: Network, precision: str) -> Check:
        """How `network` agrees with the source. Raises GateError if it misses the gate."""
        expected, samples = self.expected, self.samples
        with progress(f"Checking {name}", len(samples.check + samples.extremes)) as advance:

            def answer(rgb: Rgb) -> Logits:
                logits = network(rgb)
                advance()
                if not np.isfinite(logits).all():
                    raise GateError(f"{name} misses its gate: its output is not always finite")
                return logits * np.float32(self._undone)

            check = expected.compare(answer)
            for sample in samples.extremes:
                answer(sample.rgb)
        if missed := misses(check, self.gate(precision)):
            raise GateError(f"{name} misses its gate: {'; '.join(missed)}")
        return check

    @property
    def _undone(self) -> float:
        """An ONNX file may give probabilities, too coarse near 1 to be given a temperature."""
        return self.temperature if self.source.output_shape else 1

    @cached_property
    def expected(self) -> ExpectedLabels | ExpectedBoxes:
        source, frames = self.source, self.samples.check
        with progress("Running the source", len(frames)) as advance:

            def answer(rgb: Rgb) -> Logits:
                logits = source.network(rgb)
                advance()
                if not np.isfinite(logits).all():
                    raise AdventrtError(
                        "the model's own output is not finite; its weights are damaged"
                    )
                return logits * np.float32(self._undone / self.temperature)

            return expected_of(answer, frames, source.interface, source.output_shape)


@dataclass(frozen=True)
class Trial:
    """One precision on one back end, as `--precision auto` found it."""

    precision: str
    backend: str
    ms: float | None
    """A frame, in a stream. None if it did not get as far as being timed."""
    outcome: str


@dataclass(kw_only=True)
class Receipt:
    layers: dict[str, int]
    """Convolutions by precision, counted in the graph."""
    frames: str
    gate: dict[str, float]
    checks: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By what was run."""
    unchecked: dict[str, str] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)
    """What the export did that it was not asked to."""
    trials: list[dict[str, Any]] = field(default_factory=list)

    def record(self, name: str, check: Check, classes: tuple[str, ...]) -> None:
        self.checks[name] = asdict(check)
        if absent := [x for x in classes if x not in check.classes_seen]:
            self.unchecked["classes"] = f"classes that the frames hardly show: {', '.join(absent)}"

    def inherit(self, earlier: dict[str, Any]) -> None:
        """A graph that is kept also keeps the checks that it passed when it was made."""
        self.frames, self.gate = earlier.get("frames", self.frames), earlier.get("gate", self.gate)
        self.checks = dict(earlier.get("checks", {}))
        self.notes = dict(earlier.get("notes", {}))
        self.trials = list(earlier.get("trials", []))
        self.unchecked = dict(earlier.get("unchecked", {}))
        self.unchecked.pop("engine", None)
        self.unchecked.pop("calibration", None)
