"""Shrinks a config of transformers by the names of its fields, and never by the name of its model."""

import dataclasses
import re
from dataclasses import dataclass
from typing import Any

from transformers import PreTrainedConfig

_VOCABULARY = 512
_WIDTH = 256

_LAYERS = re.compile(r"(^|_)(layers?|depth|num_blocks|num_self_attends_per_block)$")
_BLOCKS_OF_STAGES = re.compile(
    r"^(depths?|block_sizes|num_block_repeats|n_attn_blocks|stage_num(b_of_layers|_blocks))$"
)
_FIRST_LAYERS = re.compile(r"^(first_k_dense_replace|num_dense_layers|moe_layer_start_index)$")
_HEADS = re.compile(r"(^|_)(heads|n_head)$")
_SHARED_HEADS = re.compile(r"(key_value|kv)_heads$")
_WIDTHS = re.compile(
    r"(hidden|embed|embedding|projection)_(size|dim)$|^(d_model|n_embd|dim|emb_dim|word_embed_proj_dim)$"
)
_INNER_WIDTHS = re.compile(r"intermediate|ffn|feedforward|mlp_dim|lora_rank|^(d_ff|dff|dim_ff|d_inner)$")
_EXPERTS = re.compile(r"(num|n)_(local_|routed_)?experts$|^zero_expert_num$")
_CHOSEN_EXPERTS = re.compile(r"experts_per_tok|^(moe_topk|moe_k|top_k_experts|n_group)$")
_TOKEN = re.compile(r"token_(id|index)$|_(start|end|newline|patch|pad|bos|eos)_id$")


@dataclass(frozen=True)
class Shrinking:
    layers: int
    narrows: bool
    # The longest side, in patches of 16 pixels or of the model's own.
    patches: int


def shrunken(config: Any, how: Shrinking) -> Any:
    """Built anew, so that the fields which follow from others do so again."""
    given = {field.name: field for field in dataclasses.fields(config) if field.init and field.name in vars(config)}
    values = {name: vars(config)[name] for name in given}
    changes = {name: _shrunken_field(name, value, config, how) for name, value in values.items()}
    changes = {name: value for name, value in changes.items() if value is not values[name]}
    # A size or a list whose default is None is derived from the others.
    derived = {name for name, value in values.items() if given[name].default is None and _may_be_derived(name, value)}
    changes = {name: v for name, v in changes.items() if name not in derived or type(v) is not int}
    changes |= _one_layer_of_each_kind(config, values, how.layers)
    kept = {name: value for name, value in values.items() if name not in derived and given[name].default != value}
    stages = {name: getattr(config, name) for name in ["out_indices"] if "_out_indices" in vars(config)}
    if stages and "depths" not in values and "num_hidden_layers" in changes:
        stages = {"out_indices": [min(index, changes["num_hidden_layers"]) for index in stages["out_indices"]]}
    return type(config)(**kept | stages | changes)


def _may_be_derived(name: str, value: Any) -> bool:
    return (type(value) in (int, list, tuple) and not _TOKEN.search(name)) or "per_layer" in name


def _shrunken_field(name: str, value: Any, config: Any, how: Shrinking) -> Any:
    if isinstance(value, PreTrainedConfig):
        return shrunken(value, how)
    if type(value) is int:
        return _shrunken_number(name, value, config, how)
    if isinstance(value, list | tuple) and all(type(item) is int for item in value):
        if _BLOCKS_OF_STAGES.search(name):
            # A second block may differ from the first, as Swin's does with its shifted windows.
            return type(value)(min(n, max(how.layers, 1 if stage else 2)) for stage, n in enumerate(value))
        if name == "image_size" or _TOKEN.search(name):
            return type(value)(_shrunken_number(name, item, config, how) for item in value)
    return value


def _shrunken_number(name: str, value: int, config: Any, how: Shrinking) -> int:
    if _TOKEN.search(name):
        return value if value < _VOCABULARY else _VOCABULARY - 1 - value % 127
    if name == "image_size":
        patch = getattr(config, "patch_size", None)
        return min(value, how.patches * (patch if isinstance(patch, int) and patch > 8 else 16))
    if how.narrows and (expand := getattr(config, "mamba_expand", getattr(config, "expand", None))):
        # The heads of a state-space layer must make up its width.
        own_heads = [key for key in vars(config) if re.search("mamba_(d_head|head_?dim)", key)] or ["head_dim"]
        if name in own_heads:
            return int(expand * _WIDTH // 2)
    limits = {
        re.compile("vocab_size"): _VOCABULARY,
        re.compile("^max_position_embeddings$"): 4096,
        _FIRST_LAYERS: 1,
        _LAYERS: how.layers,
        _EXPERTS: 4,
        _CHOSEN_EXPERTS: 2,
        re.compile("^topk_group$|n_groups$"): 1,
        re.compile("_iters$"): 2,
        re.compile("^num_queries$|proposals$|^(mamba_)?chunk_size$"): 8,
        _INNER_WIDTHS: _WIDTH // 2,
    }
    if how.narrows:
        is_grouped = _SHARED_HEADS.search(name) and value < vars(config).get("num_attention_heads", 0)
        limits |= {_HEADS: 1 if is_grouped else 2, _WIDTHS: _WIDTH}
    limit = next((limit for pattern, limit in limits.items() if pattern.search(name)), None)
    return min(value, limit or value)


def _one_layer_of_each_kind(config: Any, values: dict[str, Any], least: int) -> dict[str, Any]:
    """The lists with an item for each layer, and their length."""
    name = config.attribute_map.get("num_hidden_layers", "num_hidden_layers")
    depth = getattr(config, name, None)
    if type(depth) is not int:
        return {}
    lists = {key: v for key, v in values.items() if isinstance(v, list | tuple) and len(v) == depth}
    lists = {key: v for key, v in lists.items() if re.search("layer|types|pattern", key)}
    kinds = [[v[layer] for v in lists.values() if len(set(map(str, v))) < 5] for layer in range(depth)]
    kept = sorted({*map(kinds.index, kinds), *range(min(least, depth))})
    changes: dict[str, Any] = {key: type(v)(v[layer] for layer in kept) for key, v in lists.items()}
    return changes | ({name: len(kept)} if name in values else {})
