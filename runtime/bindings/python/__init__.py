"""Runs `.pte` files. Needs NumPy, and not PyTorch."""

from rushlight.runtime import ops
from rushlight.runtime.module import Module, load
from rushlight.runtime.ops import operators
from rushlight.runtime.tracing import Trace
from rushlight.runtime.trainer import SGD, AdamW, Trainer

__all__ = ["SGD", "AdamW", "Module", "Trace", "Trainer", "load", "operators", "ops"]
