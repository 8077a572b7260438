"""The terms by name, and what a run's choice of them needs."""

from dataclasses import dataclass

from ...runtime.bundle import DETECT
from ...runtime.errors import AdventrtError
from ..config import TrainConfig
from .entropy import AdvEnt, ClassPrior, EntropyRange, MinEnt
from .restyling import Restyling
from .self_training import (
    Distillation,
    GuidedLabels,
    MaskedImages,
    MixedImages,
    PseudoLabels,
    TaughtLabels,
)
from .term import Needs, Term

TERMS: dict[str, type[Term]] = {
    "minent": MinEnt,
    "er": EntropyRange,
    "cp": ClassPrior,
    "advent": AdvEnt,
    "pseudo": PseudoLabels,
    "style": Restyling,
    "teach": TaughtLabels,
    "mix": MixedImages,
    "mic": MaskedImages,
    "distill": Distillation,
    "guide": GuidedLabels,
}


def _needing(need: Needs) -> list[str]:
    return [name for name, term in TERMS.items() if need & term.needs]


@dataclass(frozen=True)
class Method:
    names: tuple[str, ...]
    """Its terms; none for source only."""
    warm_step: float
    """The step from which the network's own labels are good enough to learn from."""
    entropy_step: float
    """The step from which the network's doubts are acted on."""

    @classmethod
    def of(cls, config: TrainConfig) -> "Method":
        """The method that `config` names, or an error that says why it cannot run."""
        words = (config.adaptation.method or "source").replace(" ", "").split("+")
        names = tuple(word for word in dict.fromkeys(words) if word != "source")
        if unknown := [name for name in names if name not in TERMS]:
            raise AdventrtError(
                f"unknown method {unknown[0]!r}; choose source, or join any of "
                f"{', '.join(TERMS)} with +"
            )
        start = 0 if config.is_source_free else config.adaptation.self_training_start
        late = 0 if config.is_source_free else config.adaptation.entropy_start
        method = cls(names, start * config.schedule.steps, late * config.schedule.steps)
        method._check_needs(config)
        for name in names:
            TERMS[name].check(config, names)
        return method

    def needing(self, need: Needs) -> list[str]:
        return [name for name in self.names if name in _needing(need)]

    def _check_needs(self, config: TrainConfig) -> None:
        teacher = config.adaptation.teacher
        if config.task == DETECT and (found := self.needing(Needs.PIXELS)):
            raise AdventrtError(
                f"{found[0]} is for segmenters; leave it out of a detector's --method"
            )
        if config.is_source_free and (found := self.needing(Needs.SOURCE)):
            raise AdventrtError(
                f"{found[0]} needs labelled frames; add --source, or leave it out of --method"
            )
        if teacher and (found := self.needing(Needs.GUIDE)):
            raise AdventrtError(
                f"--teacher takes the guide's place; leave {found[0]} out of --method"
            )
        if not teacher and (found := self.needing(Needs.NAMED_TEACHER)):
            raise AdventrtError(f"{found[0]} learns from a trained model; add --teacher MODEL")
        taught = Needs.TEACHER | Needs.NAMED_TEACHER
        if teacher and not self.needing(taught):
            raise AdventrtError(
                f"--teacher is for the methods {', '.join(_needing(taught))}; add one"
            )

    @property
    def is_guided(self) -> bool:
        return bool(self.needing(Needs.GUIDE))

    def start_of(self, name: str) -> float:
        if name in self.needing(Needs.DOUBTS):
            return self.entropy_step
        return self.warm_step if name in self.needing(Needs.WARM_UP) and not self.is_guided else 0

    def at(self, step: int) -> tuple[str, ...]:
        """The terms that have begun."""
        return tuple(name for name in self.names if step >= self.start_of(name))
