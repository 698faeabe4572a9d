"""Loads a Hugging Face causal language model whole, or says what is wrong with its files."""

import codecs
import contextlib
import json
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
import transformers
from transformers.utils.hub import cached_file

from rushlight.errors import ExportError

_TEXT_FILES = (
    "config.json",
    "generation_config.json",
    "model.safetensors.index.json",
    "pytorch_model.bin.index.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.json",
    "vocab.txt",
    "merges.txt",
    "chat_template.jinja",
)
# Old checkpoints hold their causal masks, which transformers now computes.
_MASK = re.compile(r"\.(attn|attention)\.(bias|masked_bias|causal_mask)$")


def load(name: str) -> tuple[Any, Any]:
    """The model, in float32, and its tokenizer."""
    try:
        with _without_byte_order_marks(name) as source:
            config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
            _require_causal(config)
            tokenizer = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
            loaded: Any = transformers.AutoModelForCausalLM.from_pretrained(
                source, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
            )
        has_adapter = _find(name, "adapter_config.json") is not None
    except ExportError:
        raise
    except Exception as error:  # The hub's client, safetensors and transformers each have their own.
        raise ExportError(f"cannot load {name} as a Hugging Face model: {error}") from error
    model, report = loaded
    if missing := sorted(report["missing_keys"]):  # Transformers has made up random ones.
        raise ExportError(f"{name} lacks {len(missing)} of the model's weights, such as {missing[0]}")
    if unused := sorted(key for key in report["unexpected_keys"] if not _MASK.search(key)):
        raise ExportError(f"{name} has {len(unused)} weights that its config.json leaves out, such as {unused[0]}")
    if has_adapter and not hasattr(model, "peft_config"):
        raise ExportError(f"{name} has an adapter_config.json that was not applied: merge the adapter into the model")
    # For a folder with no tokenizer, transformers makes up an empty one.
    if not hasattr(tokenizer, "backend_tokenizer") or len(tokenizer) <= len(tokenizer.all_special_tokens):
        raise ExportError(f"{name} has no tokenizer that the tokenizers library can run, such as a tokenizer.json")
    return model.eval(), tokenizer


def _require_causal(config: Any) -> None:
    architecture = (config.architectures or [config.model_type])[0]
    causal: Any = transformers.MODEL_FOR_CAUSAL_LM_MAPPING.get(type(config), None)
    if causal is None or config.is_encoder_decoder or (config.architectures and causal.__name__ != architecture):
        raise ExportError(f"{architecture} is not a causal language model; export it with rushlight.export")


def _find(name: str, file: str) -> Path | None:
    path = cached_file(name, file, _raise_exceptions_for_missing_entries=False)
    return Path(path) if path else None


@contextlib.contextmanager
def _without_byte_order_marks(name: str) -> Iterator[str]:
    """Transformers takes a mark for a part of the template, and a generation config that it can't parse for none."""
    marked = {}
    for path in filter(None, (_find(name, file) for file in _TEXT_FILES)):
        content = path.read_bytes()
        try:
            text = content.decode("utf-8-sig")
            if path.suffix == ".json":
                json.loads(text)
        except ValueError as error:
            raise ExportError(f"cannot read {path.name} of {name}: {error}") from None
        if content.startswith(codecs.BOM_UTF8):
            marked[path.name] = text
    if not marked:
        yield name
        return
    folder = Path(name if Path(name).is_dir() else huggingface_hub.snapshot_download(name))
    with tempfile.TemporaryDirectory() as copy:
        for path in folder.iterdir():
            if path.name in marked:
                Path(copy, path.name).write_bytes(marked[path.name].encode())
            else:
                Path(copy, path.name).symlink_to(path.absolute())
        yield copy
