"""Networks, data, adaptation methods, the training loop and its scores."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .checkpoints import trained_module
    from .comparison import compare
    from .evaluation import evaluate
    from .training import train

__all__ = ["compare", "evaluate", "train", "trained_module"]
_HOMES = {
    "compare": ".comparison",
    "evaluate": ".evaluation",
    "train": ".training",
    "trained_module": ".checkpoints",
}


def __getattr__(name: str) -> Any:
    """Each loads on first use, so that bundles are scored and exported without PyTorch."""
    if name not in _HOMES:
        raise AttributeError(name)
    return getattr(import_module(_HOMES[name], __name__), name)
