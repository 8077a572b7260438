"""CUDA kernels, their SIMD twins for the CPU, and the layer that reaches the GPU."""

from .cpu import entropy_map, resize

__all__ = ["entropy_map", "resize"]
