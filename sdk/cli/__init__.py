"""The `rushlight` command."""

from rushlight.sdk.cli.app import main

__all__ = ["main"]
