"""Loads a Hugging Face language model whole, or says what is wrong with its files."""

import codecs
import contextlib
import copy
import json
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
import transformers
from torch import nn
from transformers.utils.hub import cached_file

from rushlight.errors import ExportError
from rushlight.runtime.files import kind_of
from rushlight.text.copying import private_copy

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
_CAUSAL = transformers.AutoModelForCausalLM, transformers.AutoModelForImageTextToText
_WITH_ENCODERS = transformers.AutoModelForSeq2SeqLM, transformers.AutoModelForSpeechSeq2Seq
_GENERATING = "ForCausalLM", "LMHeadModel", "ForConditionalGeneration"


def load(source: object, tokenizer: object = None) -> tuple[Any, Any]:
    """The model, in float32 and ours to change, and its tokenizer."""
    if isinstance(source, nn.Module):
        model = private_copy(source)
        if not model.can_generate():
            raise _not_generating(type(model).__name__)
        if tokenizer is None and not model.name_or_path:
            raise ExportError(f"this {type(model).__name__} was not loaded from a name or a folder: give tokenizer=")
        return _with_grouped_experts(model), load_tokenizer(model.name_or_path if tokenizer is None else tokenizer)
    if not isinstance(source, str | os.PathLike):
        raise ExportError(f"expected a model of transformers, its name or its folder, got {source!r:.80}")
    name = os.fsdecode(source)
    with reading(name, "model") as files:
        config = transformers.AutoConfig.from_pretrained(files, trust_remote_code=False)
        auto = _auto_class(config, (config.architectures or [None])[0])
        tokenizer = load_tokenizer(name if tokenizer is None else tokenizer)
        model, report = auto.from_pretrained(
            files, dtype=torch.float32, attn_implementation="eager", trust_remote_code=False, output_loading_info=True
        )
        unused = [key for key in report["unexpected_keys"] if not _NOT_FOR_LOGITS.search(key)]
        require_whole(name, model, report["missing_keys"], unused)
    return _with_grouped_experts(model.eval()), tokenizer


def require_whole(name: str, model: Any, missing: Collection[str], unused: Collection[str]) -> None:
    if missing:  # Transformers has made up random ones.
        raise ExportError(f"{name} lacks {len(missing)} of the model's weights, such as {min(missing)}")
    if unused:
        raise ExportError(f"{name} has {len(unused)} weights that its config.json leaves out, such as {min(unused)}")
    if find(name, "adapter_config.json") is not None and not hasattr(model, "peft_config"):
        raise ExportError(f"{name} has an adapter_config.json that was not applied: merge the adapter into the model")


def _with_grouped_experts(model: Any) -> Any:
    """Its other ways loop over the experts in Python, or copy their weights for each token."""
    for part in model.modules():
        if isinstance(part, transformers.PreTrainedModel):
            with contextlib.suppress(ValueError):  # It has no experts, or no choice of ways.
                part.set_experts_implementation("grouped_mm")
    return model


def load_tokenizer(source: object) -> Any:
    tokenizer: Any
    if isinstance(source, str | os.PathLike):
        with reading(name := os.fsdecode(source), "tokenizer") as files:
            tokenizer = transformers.AutoTokenizer.from_pretrained(files, trust_remote_code=False)
    elif isinstance(source, transformers.PreTrainedTokenizerBase):
        name, tokenizer = type(source).__name__, copy.deepcopy(source)
    else:
        raise ExportError(f"expected a tokenizer of transformers, its name or its folder, got {source!r:.80}")
    # For a folder with no tokenizer, transformers makes up an empty one.
    if not hasattr(tokenizer, "backend_tokenizer") or len(tokenizer) <= len(tokenizer.all_special_tokens):
        raise ExportError(f"{name} has no tokenizer that the tokenizers library can run, such as a tokenizer.json")
    # Its last call, as in training, may have left these on.
    tokenizer.backend_tokenizer.no_padding()
    tokenizer.backend_tokenizer.no_truncation()
    templates = tokenizer.chat_template  # Transformers takes a byte order mark for a part of one.
    if isinstance(templates, dict):
        tokenizer.chat_template = {key: source.removeprefix("\ufeff") for key, source in templates.items()}
    elif isinstance(templates, str):
        tokenizer.chat_template = templates.removeprefix("\ufeff")
    return tokenizer


@contextlib.contextmanager
def reading(name: str, what: str) -> Iterator[str]:
    try:
        _require_fetched(name)
        with _without_byte_order_marks(name) as files:
            yield files
    except ExportError:
        raise
    except Exception as error:  # The hub's client, safetensors and transformers each have their own.
        raise ExportError(f"cannot load {name} as a Hugging Face {what}: {error}") from error


def _auto_class(config: Any, architecture: str | None) -> Any:
    """The one that loads this model with the head that generates text. Of a multimodal model, text alone is read."""
    for auto in _WITH_ENCODERS if config.is_encoder_decoder else _CAUSAL:
        own: Any = auto._model_mapping.get(type(config), None)
        if own is None:
            continue
        if architecture is None or own.__name__.lower() == architecture.lower():
            return auto
        if architecture.endswith(_GENERATING):
            if getattr(config, "auto_map", None) and not hasattr(transformers, architecture):
                raise ExportError(
                    f"{architecture} needs code from outside transformers; export it with rushlight.export"
                )
            return auto
    raise _not_generating(architecture or config.model_type)


def _not_generating(architecture: str) -> ExportError:
    return ExportError(
        f"{architecture} is not a causal language model, nor an encoder-decoder that writes text; "
        "export it with rushlight.export"
    )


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


def find(name: str, file: str) -> Path | None:
    path = cached_file(name, file, _raise_exceptions_for_missing_entries=False)
    return Path(path) if path else None


@contextlib.contextmanager
def _without_byte_order_marks(name: str) -> Iterator[str]:
    """Transformers takes a generation config that it can't parse for none, and an empty template too."""
    marked = {}
    for path in filter(None, (find(name, file) for file in _TEXT_FILES)):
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
    # Windows can't remove weights that are still mapped.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as copy:
        for path in folder.iterdir():
            if path.name in marked:
                Path(copy, path.name).write_bytes(marked[path.name].encode())
            else:
                _link_or_copy(path.absolute(), Path(copy, path.name))
        yield copy


def _link_or_copy(source: Path, target: Path) -> None:
    """Most users of Windows may make no symbolic link."""
    if sys.platform != "win32":
        target.symlink_to(source)
    elif source.is_dir():
        shutil.copytree(source, target)
    else:
        shutil.copyfile(source, target)
