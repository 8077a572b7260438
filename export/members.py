"""The models that go into an export, whether checkpoints or bundles."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import onnx

from ..runtime.baseline import Baseline
from ..runtime.bundle import ONNX, Bundle, Interface, is_bundle, model_path
from ..runtime.errors import AdventrtError
from ..runtime.files import StrPath
from ..runtime.frames import Size
from ..train.runs import read_baseline
from .graphs import tidied
from .parity import Network, run_graph

if TYPE_CHECKING:
    from ..train.checkpoints import Checkpoint


@dataclass(frozen=True)
class Member:
    name: str
    interface: Interface
    bundle: Bundle | None = None
    checkpoint: "Checkpoint | None" = None

    @classmethod
    def open(cls, name: StrPath, size: Size | None) -> "Member":
        if is_bundle(name):
            bundle = Bundle.open(name)
            bundle.check_size(size)
            return cls(str(name), bundle.interface, bundle=bundle)
        if not model_path(name).exists():
            raise AdventrtError(f"{name} does not exist; give a run, a .pth, a bundle or `starter`")
        from ..train.checkpoints import load_checkpoint

        checkpoint = load_checkpoint(name, size)
        return cls(str(name), checkpoint.interface, checkpoint=checkpoint)

    @property
    def precision(self) -> str:
        return self.bundle.precision if self.bundle else "fp32"

    def baseline(self) -> Baseline | None:
        return self.bundle.baseline if self.bundle else read_baseline(model_path(self.name))

    def graph(self) -> onnx.ModelProto:
        if self.checkpoint:
            from .tracing import to_onnx

            return tidied(to_onnx(self.checkpoint.network, self.interface.input_size))
        assert self.bundle
        return onnx.load_from_string(self.bundle.read(ONNX))

    def reference(self) -> Network:
        """The answer to keep: PyTorch's own, before any folding, or the bundle's."""
        if self.checkpoint:
            return self.checkpoint.logits
        assert self.bundle
        return run_graph(self.graph(), self.bundle.target)
