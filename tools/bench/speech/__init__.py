"""The race of `transcribe`."""
