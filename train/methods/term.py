"""What a term of `--method` is, and how it declares what it needs."""

from dataclasses import dataclass
from enum import Flag, auto
from typing import ClassVar

from torch import Tensor, nn, optim

from ..config import TermSettings, TrainConfig
from ..data.batches import Batch
from ..networks.network import Network
from .step import Step


class Needs(Flag):
    NOTHING = 0
    SOURCE = auto()
    """Labelled views beside the target's."""
    PIXELS = auto()
    """A segmenter."""
    TEACHER = auto()
    """Labels for the target: `--teacher`'s, else the guide's, else a moving average's."""
    NAMED_TEACHER = auto()
    """`--teacher` itself."""
    GUIDE = auto()
    """The guide's labels, made before the first step."""
    WARM_UP = auto()
    """A network that has learnt something, as a young one's labels would teach it its mistakes."""
    DOUBTS = auto()
    """The network's entropy, which means little before `entropy_start`."""


@dataclass(frozen=True)
class Context:
    """What a term is built from."""

    settings: TermSettings
    network: Network
    class_shares: Tensor
    """Of the source's labels; with no source, of the first labels for the target."""
    names: tuple[str, ...]
    """All the method's terms."""


class Term(nn.Module):
    """One part of a method. One that has parameters also brings their optimiser."""

    needs: ClassVar[Needs] = Needs.NOTHING

    def __init__(self, context: Context) -> None:
        super().__init__()
        self.settings = context.settings
        weights = self.settings.target_weight, self.settings.auxiliary_target_weight
        self.head_weights = weights[: context.network.head_count]

    @classmethod
    def check(cls, config: TrainConfig, names: tuple[str, ...]) -> None:
        """Refuse what `needs` cannot express. `names` are all the method's terms."""

    def prepared(self, batch: Batch) -> Batch:
        """The batch as the network should see it."""
        return batch

    def loss(self, step: Step) -> Tensor | None:
        return None

    def optimizers(self) -> list[optim.Optimizer]:
        return []
