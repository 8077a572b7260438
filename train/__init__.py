"""Networks, data, adaptation methods, the training loop and its scores."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .evaluation import evaluate

if TYPE_CHECKING:
    from .checkpoints import trained_module
    from .training import train

__all__ = ["evaluate", "train", "trained_module"]
_WITH_PYTORCH = {"train": ".training", "trained_module": ".checkpoints"}


def __getattr__(name: str) -> Any:
    """These load on first use, so that bundles are scored and exported without PyTorch."""
    if name not in _WITH_PYTORCH:
        raise AttributeError(name)
    return getattr(import_module(_WITH_PYTORCH[name], __name__), name)
