"""Reads an embedder or a cross-encoder as sentence-transformers does, which need not be installed."""

import copy
import dataclasses
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub
import safetensors.torch
import torch
import transformers
from tokenizers import normalizers
from torch import Tensor, nn

from rushlight.errors import ExportError
from rushlight.tasks.sources import stages, stored
from rushlight.tasks.sources.detecting import sentence_kind
from rushlight.tasks.sources.networks import TextNetwork
from rushlight.text import pretrained

# The library's first releases named this file after the architecture.
_CONFIGS = [
    f"sentence_{kind}_config.json"
    for kind in ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
]
# For each `transformer_task`: the model's output, and the feature that it becomes.
_OUTPUTS = {
    "feature-extraction": ("last_hidden_state", "token_embeddings"),
    "sequence-classification": ("logits", "scores"),
}
# Of these, the library runs only the encoder.
_WITH_DECODERS = "t5", "mt5", "umt5", "longt5", "switch_transformers", "t5gemma"


@dataclass
class SentenceModel:
    network: TextNetwork
    tokenizer: Any
    context: int | None = None  # If it is not the tokenizer's own limit.
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # As in config_sentence_transformers.json.


def read(source: Any, task: str, tokenizer: Any) -> SentenceModel:
    kind = sentence_kind(source)
    if kind not in (None, "SentenceTransformer" if task == "embed" else "CrossEncoder"):
        raise ExportError(f"{stored.name_of(source)} is a {kind}, which is not for the task {task}")
    if kind is None:
        return _of_transformer_alone(source, task, tokenizer)
    if isinstance(source, nn.Module):
        return _of_object(source, tokenizer)
    with pretrained.reading(name := stored.name_of(source), "model"):
        return _of_files(name, tokenizer)


def _of_transformer_alone(source: Any, task: str, tokenizer: Any) -> SentenceModel:
    config = {"transformer_task": "feature-extraction" if task == "embed" else "sequence-classification"}
    found = _transformer(source, stored.beside(source, tokenizer, "tokenizer"), config)
    if found.tokenizer.chat_template:
        raise _templated()
    if task == "embed":
        own = found.network.model.config
        is_causal = (own.architectures or [""])[0].endswith("ForCausalLM") and getattr(own, "is_causal", True)
        found.network.stages.append(stages.Pooling({"pooling_mode": "lasttoken" if is_causal else "mean"}))
    return found


def _of_object(source: Any, tokenizer: Any) -> SentenceModel:
    def path_of(module: nn.Module) -> str:
        return f"{type(module).__module__}.{type(module).__name__}"

    # Before release 5.4, a CrossEncoder held the model of transformers itself.
    first, *others = source.children()
    if isinstance(first, transformers.PreTrainedModel):
        found = _transformer(first, tokenizer or source.tokenizer, {"transformer_task": "sequence-classification"})
    else:
        _require_transformer(path_of(first))
        found = _transformer(first.auto_model, tokenizer or first.tokenizer, first.get_config_dict())
    activation = getattr(source, "activation_fn", None)
    for module in (module for module in others if module is not activation):
        config = getattr(module, "get_config_dict", dict)
        found.network.stages.append(stages.stage_of(path_of(module), config, module.state_dict))
    names = "prompts", "default_prompt_name", "truncate_dim"
    found.settings = {name: getattr(source, name, None) for name in names} | {
        "activation_fn": copy.deepcopy(activation)
    }
    return found


def _of_files(name: str, tokenizer: Any) -> SentenceModel:
    first, *others = stored.read_json(name, "modules.json")
    _require_transformer(first["type"])
    rest = []
    for module in others:
        config = functools.partial(stored.read_json, name, str(Path(module["path"], "config.json")))
        rest.append(stages.stage_of(module["type"], config, functools.partial(_weights, name, module["path"])))
    folder = name
    if first["path"]:
        root = (
            name
            if Path(name).is_dir()
            else huggingface_hub.snapshot_download(name, allow_patterns=f"{first['path']}/*")
        )
        folder = str(Path(root, first["path"]))
    options: dict[str, Any] = next(filter(None, (stored.read_json(folder, file) for file in _CONFIGS)), {})
    found = _transformer(folder, tokenizer or folder, options)
    found.network.stages.extend(rest)
    found.settings = stored.read_json(name, "config_sentence_transformers.json") or {}
    return found


def _weights(name: str, folder: str) -> Mapping[str, Tensor]:
    if path := pretrained.find(name, str(Path(folder, "model.safetensors"))):
        return safetensors.torch.load_file(path)
    if path := pretrained.find(name, str(Path(folder, "pytorch_model.bin"))):
        return dict(torch.load(path, map_location="cpu", weights_only=True))
    raise ExportError(f"{name} lacks the weights of its module {folder}")


def _require_transformer(path: str) -> None:
    if stages.own_name(path) != "Transformer":
        raise ExportError(f"the module {path} can't be reproduced; a model must start with a Transformer")


def _templated() -> ExportError:
    return ExportError("sentence-transformers puts this model's texts into a chat template, which can't be reproduced")


def _transformer(source: Any, tokenizer: Any, config: Mapping[str, Any]) -> SentenceModel:
    """`config` is that of the Transformer module."""
    options = dict(config)
    if (kind := options.pop("transformer_task", "feature-extraction")) not in _OUTPUTS:
        raise ExportError(f"the Transformer module's transformer_task={kind!r} can't be reproduced")
    output, feature = _OUTPUTS[kind]
    output, feature = (
        _output_of(options.pop("modality_config", None)) or output,
        options.pop("module_output_name", feature),
    )
    context, lowers = options.pop("max_seq_length", None), options.pop("do_lower_case", False)
    options.pop("unpad_inputs", None)  # It is for flash attention.
    stages.refuse_options("Transformer", options)
    if kind == "sequence-classification":
        model = stored.load_model(source, transformers.AutoModelForSequenceClassification)
    else:
        model = stored.load_model(source, _Encoder, "pooler" if output != "pooler_output" else None)
        if isinstance(source, nn.Module):
            has_decoder = model.config.model_type in _WITH_DECODERS and hasattr(model, "decoder")
            model = model.get_encoder() if has_decoder else model.base_model
    tokenizer = pretrained.load_tokenizer(tokenizer)
    if lowers:
        backend = tokenizer.backend_tokenizer
        rest = [] if backend.normalizer is None else [backend.normalizer]
        backend.normalizer = normalizers.Sequence([normalizers.Lowercase(), *rest])
    return SentenceModel(TextNetwork(model, output, feature), tokenizer, context)


def _output_of(modalities: Mapping[Any, Any] | None) -> str | None:
    if not modalities:
        return None
    if "message" in modalities:
        raise _templated()
    text = modalities.get("text", {})
    if text.get("method") != "forward" or not isinstance(text.get("method_output_name"), str):
        raise ExportError(f"the Transformer module's modality_config={modalities!r:.200} can't be reproduced")
    return str(text["method_output_name"])


class _Encoder:
    """As one of transformers' auto classes."""

    @staticmethod
    def from_pretrained(files: str, **options: Any) -> Any:
        config = transformers.AutoConfig.from_pretrained(files, trust_remote_code=False)
        if config.model_type not in _WITH_DECODERS:
            return transformers.AutoModel.from_pretrained(files, **options)
        config.is_encoder_decoder = False
        own = getattr(transformers, type(config).__name__.replace("Config", "EncoderModel"))
        return own.from_pretrained(files, config=config, **options)
