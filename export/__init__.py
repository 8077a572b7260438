"""From a checkpoint to a checked bundle. Exporting a bundle again needs no PyTorch."""

from .exporting import export

__all__ = ["export"]
