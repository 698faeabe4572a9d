"""Runs `.pte` files. Needs NumPy, and not PyTorch."""

from rushlight.runtime import ops
from rushlight.runtime.module import Module, load
from rushlight.runtime.ops import operators
from rushlight.runtime.tracing import Trace

__all__ = ["Module", "Trace", "load", "operators", "ops"]
