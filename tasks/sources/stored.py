"""A model of transformers and the files beside it, from a name, a folder or an object."""

import json
import os
import re
from pathlib import Path
from typing import Any

import torch
from torch import nn

from rushlight.errors import ExportError
from rushlight.text import pretrained
from rushlight.text.copying import private_copy


def name_of(source: object) -> str:
    return os.fsdecode(source) if isinstance(source, str | os.PathLike) else type(source).__name__


def read_json(name: str, file: str) -> Any:
    """None if there is no such file."""
    try:
        # Transformers takes a broken link for a file that is absent.
        path = Path(name, file) if Path(name, file).is_symlink() else pretrained.find(name, file)
        content = None if path is None else json.loads(path.read_bytes())
        if path is not None and not isinstance(content, list if file == "modules.json" else dict):
            raise ValueError(f"it holds {content!r:.40}")
    except Exception as error:
        with pretrained.reading(name, "model"):  # It tells the commoner causes, but asks the hub for many files.
            raise ExportError(f"cannot read {file} of {name}: {error}") from error
    return content


def load_model(source: Any, auto: Any, unread: str | None = None) -> Any:
    """In float32, and ours to change. The part named `unread` need not have weights."""
    if isinstance(source, nn.Module):
        model = private_copy(source)
    else:
        with pretrained.reading(name := name_of(source), "model") as files:
            options = {"dtype": torch.float32, "trust_remote_code": False, "output_loading_info": True}
            model, report = auto.from_pretrained(files, **options)
            missing = [key for key in report["missing_keys"] if key.partition(".")[0] != unread]
            pretrained.require_whole(name, model, missing, _dropped_layers(model, report["unexpected_keys"]))
    model.config.get_text_config().use_cache = False
    return model.eval()


def beside(source: Any, given: Any, option: str) -> Any:
    """The tokenizer or the processor that was given, or else the name of the place that has the model's own."""
    if given is not None or not isinstance(source, nn.Module):
        return source if given is None else given
    if not getattr(source, "name_or_path", None):
        raise ExportError(f"this {name_of(source)} was not loaded from a name or a folder: give {option}=")
    return source.name_or_path


def head_of(config: Any) -> dict[str, Any]:
    """A classifier's labels, and what transformers' pipelines apply to its logits."""
    is_sigmoid = config.problem_type == "multi_label_classification" or config.num_labels == 1
    activation = "none" if config.problem_type == "regression" else "sigmoid" if is_sigmoid else "softmax"
    if unnamed := [index for index in range(config.num_labels) if index not in config.id2label]:
        raise ExportError(f"the model's id2label has no label for output {unnamed[0]}")
    return {"labels": [str(config.id2label[index]) for index in range(config.num_labels)], "activation": activation}


def _dropped_layers(model: Any, unexpected: list[str]) -> list[str]:
    """A checkpoint may hold the heads of other tasks, but not more layers than its config counts."""

    def pattern(key: str) -> str:
        return re.sub(r"\.\d+\.", ".", key.removeprefix(f"{model.base_model_prefix}."), count=1)

    own = {pattern(key) for key, _ in model.named_parameters()}
    return [key for key in unexpected if pattern(key) in own]
