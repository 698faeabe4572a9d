"""Rewrites of graphs that do not depend on the backend."""
