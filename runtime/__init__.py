"""Runs `.pte` files. Needs NumPy, and not PyTorch."""

from . import ops
from .module import Module, load
from .ops import operators

__all__ = ["Module", "load", "operators", "ops"]
