"""Writes the delegates that ExecuTorch runs with the XNNPACK library, and rushlight with its own kernels."""

from rushlight.exir.backends.xnnpack.partitioners import XnnpackFloatingPointPartitioner, XnnpackPartitioner

__all__ = ["XnnpackFloatingPointPartitioner", "XnnpackPartitioner"]
