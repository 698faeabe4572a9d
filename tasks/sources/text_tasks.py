"""Exports embedders, cross-encoders and text classifiers."""

import importlib.util
import warnings
from collections.abc import Callable
from typing import Any

import torch
import transformers
from torch import nn

from rushlight import exir
from rushlight.errors import ExportError
from rushlight.tasks.sources import comparing, detecting, framing, sentence_models, stages, stored
from rushlight.tasks.sources.networks import TextNetwork
from rushlight.tasks.sources.sentence_models import SentenceModel
from rushlight.tasks.sources.text_programs import TextProgram
from rushlight.tasks.texts import Embedder, Ranker, TextClassifier, TextTask
from rushlight.text import pretrained
from rushlight.text.copying import float_copy

# Running a longer text than this takes long, and `check_tokens` has seen to how it is cut.
_LONGEST_COMPARED = 512


def export_embedder(source: Any, tokenizer: Any = None, context: object = None, **options: Any) -> exir.Program:
    found = sentence_models.read(source, "embed", tokenizer)
    if not detecting.sentence_kind(source):
        pooling: Any = found.network.stages[0]
        warnings.warn(f"{stored.name_of(source)} states no pooling, so it gets {pooling.modes[0]!r}", stacklevel=3)
    found.network.result = stages.SENTENCE
    # The library gives every model these two names.
    fields = _prompts(found, {"query": "", "document": ""}) | {"dimensions": found.settings.get("truncate_dim")}

    def compare(ours: Embedder) -> None:
        if theirs := _library("SentenceTransformer", source, tokenizer, context):
            for name, texts in _cases(ours):
                expected = [theirs.encode(text, prompt_name=name, show_progress_bar=False) for text in texts]
                comparing.require_same(
                    ours.embed(texts, prompt_name=name), expected, "sentence-transformers", _of(name)
                )
            # The library leaves a prompt out of the pooling of some models that it knows by name, such as INSTRUCTOR.
            text, prompt = framing.PROBES[0], "Find: "
            own = theirs.encode([text], prompt=prompt, show_progress_bar=False)
            comparing.require_same(ours.embed(text, prompt=prompt), own, "sentence-transformers", "a caller's prompt")

    return _program(Embedder, found, context).export(fields, compare, options)


def export_ranker(source: Any, tokenizer: Any = None, context: object = None, **options: Any) -> exir.Program:
    found = sentence_models.read(source, "rank", tokenizer)
    found.network.result = "scores"
    activation = _activation_of(found)
    # The file gives logits, so that the error of quantizing is not judged on scores next to 0.
    is_sigmoid = type(activation) is nn.Sigmoid
    found.network.stages.extend([] if is_sigmoid else [stages.Activation(activation)])
    program = _program(Ranker, found, context)
    if program.outputs != 1:
        raise ExportError(f'it gives {program.outputs} scores for a pair, and ranking needs one: use task="classify"')

    def compare(ours: Ranker) -> None:
        if theirs := _library("CrossEncoder", source, tokenizer, context):
            for name, texts in _cases(ours):
                pairs, named = [(texts[0], text) for text in texts], {"prompt_name": name} if name else {}
                expected = theirs.predict(pairs, batch_size=1, show_progress_bar=False, **named)
                scores = ours.rank(texts[0], texts, prompt_name=name)
                comparing.require_same(scores, expected, "sentence-transformers", _of(name))

    return program.export(_prompts(found, {}) | {"activation": "sigmoid" if is_sigmoid else "none"}, compare, options)


def export_classifier(source: Any, tokenizer: Any = None, context: object = None, **options: Any) -> exir.Program:
    if detecting.sentence_kind(source):
        found = sentence_models.read(source, "rank", tokenizer)
        if found.network.stages or found.settings.get("default_prompt_name"):
            raise ExportError("a CrossEncoder with further modules or a default prompt can't be a classifier")
    else:
        model = stored.load_model(source, transformers.AutoModelForSequenceClassification)
        tokenizer = pretrained.load_tokenizer(stored.beside(source, tokenizer, "tokenizer"))
        found = SentenceModel(TextNetwork(model, "logits", "scores"), tokenizer)

    def compare(ours: TextClassifier) -> None:
        parts = {"model": found.network.model, "tokenizer": found.tokenizer, "device": "cpu"}
        pipeline = transformers.pipeline("text-classification", **parts)
        texts = _cases(ours)[0][1]
        expected: Any = pipeline(texts, top_k=None, truncation=True, max_length=ours.context)
        for text, own, theirs in zip(texts, ours.classify(texts), expected, strict=True):
            comparing.require_same_labels(own, theirs, f"{text!r:.40}")

    return _program(TextClassifier, found, context).export(stored.head_of(found.network.model.config), compare, options)


EXPORTERS = {"embed": export_embedder, "rank": export_ranker, "classify": export_classifier}


def _program(kind: type[TextTask], found: SentenceModel, context: object) -> TextProgram:
    limit = framing.context_of(found.network.model, found.tokenizer, found.context, context)
    return TextProgram(kind, found.network, found.tokenizer, limit)


def _prompts(found: SentenceModel, defaults: dict[str, str]) -> dict[str, Any]:
    prompts = defaults | {name: prompt or "" for name, prompt in (found.settings.get("prompts") or {}).items()}
    if (default := found.settings.get("default_prompt_name")) is not None and default not in prompts:
        raise ExportError(f"its default_prompt_name {default!r} is none of its prompts")
    return {"prompts": prompts, "default_prompt": prompts.get(default, "")}


def _activation_of(found: SentenceModel) -> Callable[..., Any]:
    """The library has stored it in three places over the years."""
    config = found.network.model.config
    activation = (
        found.settings.get("activation_fn")
        or getattr(config, "sentence_transformers", {}).get("activation_fn")
        or getattr(config, "sbert_ce_default_activation_function", None)
        or nn.Sigmoid()
    )
    return stages.activation_named(activation) if isinstance(activation, str) else activation


def _cases(task: TextTask) -> list[tuple[str | None, list[str]]]:
    """The names of prompts, each with the texts to compare on."""
    long = [framing.long_text(task.context)] * (task.context <= _LONGEST_COMPARED)
    named = [(name, framing.PROBES[:2]) for name, prompt in task.prompts.items() if prompt]
    return [(None, [*framing.PROBES, *long]), *named[:4]]


def _of(prompt_name: str | None) -> str:
    return "plain texts" if prompt_name is None else f"the prompt {prompt_name!r}"


def _library(kind: str, source: Any, tokenizer: Any, context: object) -> Any:
    """The model in sentence-transformers. None if that is absent, or can't be given the same model."""
    if tokenizer is not None or importlib.util.find_spec("sentence_transformers") is None:
        return None
    if isinstance(source, nn.Module):
        if not detecting.sentence_kind(source):
            return None
        theirs = float_copy(source)
    else:
        try:
            load = getattr(importlib.import_module("sentence_transformers"), kind)
            theirs = load(stored.name_of(source), device="cpu", model_kwargs={"dtype": torch.float32})
        except Exception as error:
            warnings.warn(f"not compared with sentence-transformers, which failed: {error}", stacklevel=2)
            return None
    # It would fail on more tokens than the model has positions for.
    model = next(part for part in theirs.modules() if isinstance(part, transformers.PreTrainedModel))
    theirs.tokenizer.model_max_length = framing.context_of(model, theirs.tokenizer, None, context)
    return theirs
