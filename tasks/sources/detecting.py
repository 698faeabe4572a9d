"""Tells a model's task from its files or its class."""

import os
from typing import Any

import transformers
from torch import nn

from rushlight.errors import ExportError
from rushlight.tasks.sources.stored import name_of, read_json
from rushlight.text import pretrained

_IMAGE_HEADS = "ForImageClassification", "ForImageClassificationWithTeacher"
_SENTENCE_TASKS = {"SentenceTransformer": "embed", "CrossEncoder": "rank"}


def task_of(source: Any) -> str:
    """One that `tasks.export` takes as its `task`."""
    if kind := sentence_kind(source):
        if kind not in _SENTENCE_TASKS:
            raise ExportError(f"{name_of(source)} is a {kind}, and only {' and '.join(_SENTENCE_TASKS)} are known")
        if kind == "SentenceTransformer":
            return "embed"
    if is_of_timm(source):
        return "classify"
    config, architecture = _config_of(source)
    if architecture.endswith("ForSequenceClassification"):
        return "rank" if config.num_labels == 1 and (kind or _looks_like_reranker(config)) else "classify"
    if kind:
        return "rank"
    if architecture.endswith(_IMAGE_HEADS):
        return "classify"
    if config.model_type == "whisper":
        return "transcribe"
    own = getattr(transformers, architecture, None)
    if own is None or not issubclass(own, transformers.PreTrainedModel) or own.can_generate():
        return "generate"  # Whose exporter says what is wrong with an unknown one.
    reads_text = own.main_input_name == "input_ids" and not hasattr(config, "vision_config")
    if reads_text and architecture.endswith("Model"):
        return "embed"
    advice = '; to embed texts with its encoder, give task="embed", or --task embed' if reads_text else ""
    raise ExportError(
        f"{architecture} is no embedder, cross-encoder, classifier, language model or Whisper: "
        f"export it with rushlight.export{advice}"
    )


def sentence_kind(source: Any) -> str | None:
    """The class of sentence-transformers that the model is, or that saved it."""
    if isinstance(source, nn.Module):
        classes = (each for each in type(source).__mro__ if each.__module__.startswith("sentence_transformers."))
        return next((each.__name__ for each in classes), None)
    if read_json(name := _as_name(source), "modules.json") is None:
        return None
    return str((read_json(name, "config_sentence_transformers.json") or {}).get("model_type", "SentenceTransformer"))


def is_of_timm(source: Any) -> bool:
    if isinstance(source, nn.Module):
        return hasattr(source, "pretrained_cfg")
    config = read_json(_as_name(source), "config.json") or {}
    return "architecture" in config and "model_type" not in config


def takes_images(source: Any) -> bool:
    if sentence_kind(source):  # Its config may be in a module's folder.
        return False
    return is_of_timm(source) or _config_of(source)[1].endswith(_IMAGE_HEADS)


def _as_name(source: object) -> str:
    if not isinstance(source, str | os.PathLike):
        raise ExportError(f"expected a model, its name or its folder, got {source!r:.80}")
    return os.fsdecode(source)


def _config_of(source: Any) -> tuple[Any, str]:
    """With the name of the model's class, which is empty if the config has none."""
    if isinstance(source, nn.Module):
        model = next((part for part in source.modules() if isinstance(part, transformers.PreTrainedModel)), None)
        if model is None:
            raise ExportError(
                f"{name_of(source)} is no model of transformers, sentence-transformers or timm: "
                "give an image classifier's processor=, or export it with rushlight.export"
            )
        known = (each.__name__ for each in type(model).__mro__ if each.__module__.startswith("transformers.models."))
        return model.config, next(known, "")
    with pretrained.reading(_as_name(source), "model") as files:
        config = transformers.AutoConfig.from_pretrained(files, trust_remote_code=False)
    return config, (config.architectures or [""])[0]


def _looks_like_reranker(config: Any) -> bool:
    """A classifier of one output names its label or its kind of problem, and a cross-encoder seldom does."""
    if hasattr(config, "sentence_transformers") or hasattr(config, "sbert_ce_default_activation_function"):
        return True
    return config.problem_type is None and list(config.id2label.values()) == ["LABEL_0"]
