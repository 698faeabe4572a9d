"""The benchmark of text generation."""
