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
from rushlight.runtime.files import kind_of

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
    "adapter_config.json",
    "chat_template.jinja",
    "additional_chat_templates/default.jinja",
)
# Transformers reads the first of these that a folder has. A clone may leave the others unfetched.
_WEIGHTS = "model.safetensors", "model-*.safetensors", "pytorch_model.bin", "pytorch_model-*.bin"
_TOKENIZERS = "tokenizer.json", "*.model"
# Old checkpoints hold their causal masks, which transformers now computes. TRL's hold a value head, for training.
_NOT_FOR_LOGITS = re.compile(r"\.(attn|attention)\.(bias|masked_bias|causal_mask)$|^v_head\.")


def load(name: str) -> tuple[Any, Any]:
    """The model, in float32, and its tokenizer."""
    try:
        _require_fetched(name)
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
    if unused := sorted(key for key in report["unexpected_keys"] if not _NOT_FOR_LOGITS.search(key)):
        raise ExportError(f"{name} has {len(unused)} weights that its config.json leaves out, such as {unused[0]}")
    if has_adapter and not hasattr(model, "peft_config"):
        raise ExportError(f"{name} has an adapter_config.json that was not applied: merge the adapter into the model")
    # For a folder with no tokenizer, transformers makes up an empty one.
    if not hasattr(tokenizer, "backend_tokenizer") or len(tokenizer) <= len(tokenizer.all_special_tokens):
        raise ExportError(f"{name} has no tokenizer that the tokenizers library can run, such as a tokenizer.json")
    templates = tokenizer.chat_template  # Transformers takes a byte order mark for a part of one.
    if isinstance(templates, dict):
        tokenizer.chat_template = {key: source.removeprefix("\ufeff") for key, source in templates.items()}
    elif isinstance(templates, str):
        tokenizer.chat_template = templates.removeprefix("\ufeff")
    return model.eval(), tokenizer


def _require_causal(config: Any) -> None:
    architecture = (config.architectures or [config.model_type])[0]
    causal: Any = transformers.MODEL_FOR_CAUSAL_LM_MAPPING.get(type(config), None)
    is_named_causal = not config.architectures or architecture.endswith(("ForCausalLM", "LMHeadModel"))
    is_same = causal is not None and causal.__name__.lower() == architecture.lower()
    if causal is None or config.is_encoder_decoder or not (is_same or is_named_causal):
        raise ExportError(f"{architecture} is not a causal language model; export it with rushlight.export")
    if config.architectures and not is_same and getattr(config, "auto_map", None):
        raise ExportError(f"{architecture} needs code from outside transformers; export it with rushlight.export")


def _require_fetched(name: str) -> None:
    """Transformers takes a broken link for a file that is absent, and a Git LFS pointer for the file itself."""
    folder = Path(name)
    if not folder.is_dir():
        return
    present = {path.relative_to(folder) for path in [*folder.iterdir(), *folder.glob("additional_chat_templates/*")]}
    files = sorted(present.intersection(map(Path, _TEXT_FILES)))
    for patterns in _WEIGHTS, _TOKENIZERS:
        files += next(filter(None, (sorted(file for file in present if file.match(one)) for one in patterns)), [])
    for file in files:
        if not (path := folder / file).exists():
            raise ExportError(f"cannot read {file} of {name}: it is a link to {path.readlink()}, which does not exist")
        with path.open("rb") as stream:
            kind = kind_of(stream.read(64))
        if kind.id == "lfs":
            raise ExportError(f"cannot read {file} of {name}: it is {kind.name}{kind.advice}")


def _find(name: str, file: str) -> Path | None:
    path = cached_file(name, file, _raise_exceptions_for_missing_entries=False)
    return Path(path) if path else None


@contextlib.contextmanager
def _without_byte_order_marks(name: str) -> Iterator[str]:
    """Transformers takes a generation config that it can't parse for none, and an empty template too."""
    marked = {}
    for path in filter(None, (_find(name, file) for file in _TEXT_FILES)):
        content = path.read_bytes()
        try:
            text = content.decode("utf-8-sig")
            if path.suffix == ".json":
                json.loads(text)
        except ValueError as error:
            raise ExportError(f"cannot read {path.name} of {name}: {error}") from None
        if path.suffix == ".jinja":
            if not text.strip():
                raise ExportError(f"{path.name} of {name} is empty: restore it, or delete it if there is no template")
        elif content.startswith(codecs.BOM_UTF8):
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
