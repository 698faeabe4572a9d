"""Tells a model's task from its files or its class."""

import os
from typing import Any

import transformers

from rushlight.text import pretrained


def task_of(source: Any) -> str:
    if isinstance(source, str | os.PathLike):
        with pretrained.reading(os.fsdecode(source), "model") as files:
            config = transformers.AutoConfig.from_pretrained(files, trust_remote_code=False)
    else:
        config = getattr(source, "config", None)
    return "transcribe" if getattr(config, "model_type", None) == "whisper" else "generate"
