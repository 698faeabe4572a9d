"""Joins an ETDump with the program that it came from."""

from rushlight.sdk.inspector.inspector import Inspector

__all__ = ["Inspector"]
