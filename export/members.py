"""The models that go into an export, and the one source that they come to."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np
import onnx
from onnx import ModelProto

from ..cpp_ops.plans import Shape
from ..runtime.baseline import Baseline
from ..runtime.bundle import ONNX, OUTPUT, Bundle, Interface, check_ensemble
from ..runtime.errors import AdventrtError
from ..runtime.frames import Logits, Rgb
from ..train.runs import read_baseline
from .graphs import mean_of, tensor_shapes, tidied
from .parity import Network, run_graph
from .samples import Samples

if TYPE_CHECKING:
    from ..train.checkpoints import Checkpoint


@dataclass(frozen=True)
class Source:
    """A graph in a bundle's form, and the answer that every export of it must keep."""

    graph: ModelProto
    interface: Interface
    network: Network
    """PyTorch's own answer before any folding, the bundle's, or the ONNX file's."""
    output_shape: Shape | None = None
    """For an ONNX file: the size at which it is compared."""
    rounds_to: str = "fp32"
    """For an ONNX file: the precision that it computes in."""
    unchecked: dict[str, str] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)
    """Both are for the receipt."""


class Member(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def interface(self) -> Interface:
        """An ONNX file's corner rule is known only once it is a `Source`."""

    @property
    def notice(self) -> str: ...

    @property
    def arch(self) -> str: ...

    def baseline(self) -> Baseline | None: ...

    def source(self, samples: Samples) -> Source: ...


@dataclass(frozen=True)
class BundleMember:
    name: str
    bundle: Bundle

    @property
    def interface(self) -> Interface:
        return self.bundle.interface

    @property
    def notice(self) -> str:
        return self.bundle.notice

    @property
    def arch(self) -> str:
        return self.bundle.arch

    def baseline(self) -> Baseline | None:
        return self.bundle.baseline

    @cached_property
    def checkpoint(self) -> "Checkpoint":
        """Its network in PyTorch, rebuilt from the graph's weights."""
        from ..train.checkpoints import load_checkpoint
        from ..train.networks.rebuilding import CannotRebuild

        try:
            return load_checkpoint(self.bundle.path)
        except CannotRebuild as error:
            raise AdventrtError(
                f"--torch cannot rebuild the network of {self.name}, as {error.why}; export its run"
            ) from error

    def source(self, samples: Samples) -> Source:
        graph = onnx.load_from_string(self.bundle.read(ONNX))
        opened = cache(lambda: run_graph(graph, self.bundle.target))  # a kept graph may never run
        return Source(graph, self.interface, lambda rgb: opened()(rgb))


@dataclass(frozen=True)
class CheckpointMember:
    """A run, a published `.pth`, or a caller's `nn.Module`, which has no path."""

    name: str
    checkpoint: "Checkpoint"
    path: Path | None = None

    @property
    def interface(self) -> Interface:
        return self.checkpoint.interface

    @property
    def notice(self) -> str:
        return self.checkpoint.notice

    @property
    def arch(self) -> str:
        return self.checkpoint.arch

    def baseline(self) -> Baseline | None:
        return read_baseline(self.path) if self.path else None

    def source(self, samples: Samples) -> Source:
        from .tracing import to_onnx

        graph = tidied(to_onnx(self.checkpoint.network, self.interface.input_size))
        return Source(graph, self.interface, self.checkpoint.logits)


def source_of(members: Sequence[Member], samples: Samples) -> Source:
    """Several members become one graph that averages their logits."""
    sources = [member.source(samples) for member in members]
    if len(sources) == 1:
        return sources[0]
    check_ensemble({x.name: source.interface for x, source in zip(members, sources, strict=True)})
    if len(shapes := {tensor_shapes(source.graph)[OUTPUT] for source in sources}) > 1:
        raise AdventrtError(f"an ensemble's members must give logits of one shape, not {shapes}")
    # An ONNX file's own output is of another size. Its graph has been checked against that.
    networks = [run_graph(x.graph, "any") if x.output_shape else x.network for x in sources]

    def mean(rgb: Rgb) -> Logits:
        return np.asarray(np.mean([network(rgb) for network in networks], axis=0))

    graph = mean_of([source.graph for source in sources])
    unchecked = {key: why for source in sources for key, why in source.unchecked.items()}
    notes = {key: note for source in sources for key, note in source.notes.items()}
    return Source(graph, sources[0].interface, mean, unchecked=unchecked, notes=notes)
