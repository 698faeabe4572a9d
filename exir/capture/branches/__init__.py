"""Follows each path that a model can take through its Python code."""
