"""Runs the file that was just written, and compares it with eager PyTorch."""
