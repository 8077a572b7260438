"""The receipt: each file of an export checked against the export's source."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from ..runtime.bundle import Interface
from ..runtime.console import progress
from ..runtime.errors import AdventrtError
from .gates import gate_for
from .parity import Network
from .samples import Samples


class Receipt:
    def __init__(
        self,
        sources: Sequence[Network],
        samples: Samples,
        interface: Interface,
        precision: str,
        temperature: float,
    ) -> None:
        self._samples, self._interface = samples, interface
        self._gate = gate_for(interface.task, precision)
        self._expected = []
        with progress("Running the source", len(samples.check)) as advance:
            for frame in samples.check:
                self._expected.append(
                    np.mean([source(frame) for source in sources], axis=0) / temperature
                )
                advance()
        if not np.isfinite(self._expected).all():
            raise AdventrtError("the model's own output is not finite; its weights are damaged")
        self.checks: dict[str, Any] = {}
        self.unchecked: dict[str, str] = {}
        if not samples.real:
            self.unchecked["frames"] = "real frames; give some with --frames"

    def check(self, name: str, network: Network) -> None:
        """Record how `network` agrees with the source, or raise if it misses the gate."""
        samples, found = self._samples, []
        with progress(f"Checking {name}", len(samples.check + samples.extremes)) as advance:
            for frame in samples.check + samples.extremes:
                found.append(network(frame))
                advance()
        if np.isfinite(found).all():
            self.checks[name] = self._gate.compare(
                self._expected, found[: len(samples.check)], self._interface
            )
            misses = self._gate.misses(self.checks[name])
        else:
            misses = ["its output is not finite on every frame"]
        if misses:
            raise AdventrtError(
                f"{name} misses its gate: {'; '.join(misses)}. Nothing was written; "
                "use a higher --precision, or --frames with more varied footage"
            )
        seen = self.checks[name].get("class_cells") or self.checks[name].get("class_boxes", ())
        absent = [c for c in self._interface.classes if c not in seen]
        if absent:
            self.unchecked["classes"] = f"classes that the frames hardly show: {', '.join(absent)}"

    def content(self) -> dict[str, Any]:
        return {
            "frames": "real" if self._samples.real else "generated",
            "gate": asdict(self._gate),
            "checks": self.checks,
            "unchecked": self.unchecked,
        }
