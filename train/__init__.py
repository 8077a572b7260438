"""Networks, data, adaptation methods, the training loop and its scores."""

from typing import TYPE_CHECKING, Any

from .evaluation import evaluate

if TYPE_CHECKING:
    from .training import train

__all__ = ["evaluate", "train"]


def __getattr__(name: str) -> Any:
    """`train` loads on first use, so that bundles are scored and exported without PyTorch."""
    if name == "train":
        from .training import train

        return train
    raise AttributeError(name)
