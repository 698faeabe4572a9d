"""The third stage: from lowered graphs to the bytes of a file."""
