"""Torch's attention layers at inference, where fast paths that can't be traced treat masks in their own way."""

import contextlib
import functools
import inspect
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_ENCODER = nn.TransformerEncoder.forward
_LAYER = nn.TransformerEncoderLayer.forward
_ATTENTION = nn.MultiheadAttention.forward


@contextlib.contextmanager
def without_fast_path() -> Iterator[None]:
    """Attention layers take their plain path, on which they now do what their fast path would."""
    enabled = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with contextlib.ExitStack() as stack:
            for layer, forward in _IMITATIONS.items() if enabled else ():
                stack.enter_context(mock.patch.object(layer, "forward", forward))
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(enabled)


@functools.wraps(_ENCODER)
def _encoder(self: Any, src: Tensor, mask: Any = None, src_key_padding_mask: Any = None, is_causal: Any = None) -> Any:
    """Padded positions come out as zeros."""
    if mask is not None or src_key_padding_mask is None or not _drops_padding(self, src):
        return _ENCODER(self, src, mask, src_key_padding_mask, is_causal)
    padding, padded = src_key_padding_mask, src_key_padding_mask != 0
    # The fast path takes all padding to be at the end. If it is not, the check sends the batch the plain way.
    at_end = torch.arange(src.shape[1]) >= (~padded).sum(1, keepdim=True)
    is_fast = (at_end == padded).all() | (not getattr(self, "mask_check", True))
    dropped = at_end & is_fast
    padding = padding.masked_fill(is_fast, 0).masked_fill(dropped, -torch.inf if padding.is_floating_point() else True)
    for layer in self.layers:
        src = layer(src, src_mask=None, is_causal=bool(is_causal), src_key_padding_mask=padding)
    src = src.masked_fill(dropped[..., None], 0)
    return src if self.norm is None else self.norm(src)


@functools.wraps(_LAYER)
def _layer(
    self: Any, src: Tensor, src_mask: Any = None, src_key_padding_mask: Any = None, is_causal: Any = False
) -> Any:
    """Whatever is not 0 in a mask hides its position, and is no bias."""
    if not _is_fast_layer(self, src):
        return _LAYER(self, src, src_mask, src_key_padding_mask, is_causal)
    mask, padding = (x if x is None or x.dtype is torch.bool else x != 0 for x in (src_mask, src_key_padding_mask))
    return _with_blind_rows(_LAYER(self, src, mask, padding, False), mask, padding)


@functools.wraps(_ATTENTION)
def _attention(self: Any, *args: Any, **kwargs: Any) -> Any:
    call = inspect.signature(_ATTENTION).bind(self, *args, **kwargs)
    call.apply_defaults()
    given = call.arguments
    masks = given["attn_mask"], given["key_padding_mask"]
    is_plain = (
        any(x is not None and x.is_floating_point() for x in masks) or self.bias_k is not None or self.add_zero_attn
    )
    if is_plain or not (given["query"] is given["key"] is given["value"] and _is_fast(self, given["query"])):
        return _ATTENTION(self, *args, **kwargs)
    given["is_causal"] = False
    result, weights = _ATTENTION(**given)
    return _with_blind_rows(result, *masks), weights


_IMITATIONS = {nn.TransformerEncoder: _encoder, nn.TransformerEncoderLayer: _layer, nn.MultiheadAttention: _attention}


def fused_attention(query: Tensor, key: Tensor, value: Tensor, width: int, heads: int, *rest: Any) -> Any:
    """The fast path's own operator, which TorchScript calls."""
    weight, bias, out_weight, out_bias, mask, need_weights, averages, mask_type = rest
    pairs = zip((query, key, value), weight.chunk(3), bias.chunk(3), strict=True)
    query, key, value = (F.linear(*pair).unflatten(2, [heads, -1]).transpose(1, 2) for pair in pairs)
    scores = query @ key.transpose(2, 3) / (width // heads) ** 0.5
    if mask is not None:
        is_padding = mask_type == 1 and mask.dim() == 2
        scores = scores.masked_fill((mask[:, None, None] if is_padding else mask) != 0, -torch.inf)
    weights = scores.softmax(3)
    result = F.linear((weights @ value).transpose(1, 2).flatten(2), out_weight, out_bias)
    return result, (weights.mean(1) if averages else weights) if need_weights else None


def fused_layer(x: Tensor, width: int, heads: int, *rest: Any) -> Tensor:
    """As `fused_attention`."""
    projections, (uses_gelu, norm_first, eps), norms, linears = rest[:4], rest[4:7], rest[7:11], rest[11:15]
    mask, mask_type = rest[15:]

    def attend(x: Tensor) -> Any:
        return fused_attention(x, x, x, width, heads, *projections, mask, False, False, mask_type)[0]

    def feed(x: Tensor) -> Tensor:
        return F.linear((F.gelu if uses_gelu else F.relu)(F.linear(x, *linears[:2])), *linears[2:])

    for block, (gain, shift) in (attend, norms[:2]), (feed, norms[2:]):
        norm = functools.partial(F.layer_norm, normalized_shape=[width], weight=gain, bias=shift, eps=eps)
        x = x + block(norm(x)) if norm_first else norm(x + block(x))
    return x


def _with_blind_rows(result: Tensor, mask: Tensor | None, padding: Tensor | None) -> Tensor:
    """A position from which all are hidden gives NaN. Fast paths go by the masks alone, and not by `is_causal`."""
    hidden = None if padding is None else padding[:, None, None]
    if mask is not None:
        mask = mask[None, None] if mask.dim() == 2 else mask.unflatten(0, (result.shape[0], -1))
        hidden = mask if hidden is None else mask | hidden
    return result if hidden is None else result.masked_fill(hidden.all(-1).any(1)[..., None], torch.nan)


def _drops_padding(encoder: Any, src: Tensor) -> bool:
    return getattr(encoder, "use_nested_tensor", False) and _is_inference(encoder.layers[0], src)


def _is_fast_layer(layer: Any, src: Tensor) -> bool:
    is_usual = layer.activation_relu_or_gelu and _is_fast(layer.self_attn, src) and layer.norm1.eps == layer.norm2.eps
    has_hooks = any(part._forward_hooks or part._forward_pre_hooks for part in layer.modules())
    return bool(is_usual) and not has_hooks and _is_inference(layer, src)


def _is_fast(attention: Any, x: Tensor) -> bool:
    if not attention.batch_first or attention.in_proj_bias is None or not attention._qkv_same_embed_dim:
        return False
    return attention.num_heads % 2 == 0 and _is_inference(attention, x)


def _is_inference(layer: nn.Module, x: Tensor) -> bool:
    needs_gradients = torch.is_grad_enabled() and any(item.requires_grad for item in (x, *layer.parameters()))
    return not layer.training and x.dim() == 3 and not needs_gradients and not torch.is_autocast_enabled()
