"""`nn.TransformerEncoder` at inference, where a fast path that can't be traced gives zeros for padding."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn

_ORIGINAL = nn.TransformerEncoder.forward


@contextlib.contextmanager
def without_fast_path() -> Iterator[None]:
    """Attention layers take their plain path, on which an encoder now does what its fast path would."""
    enabled = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with mock.patch.object(nn.TransformerEncoder, "forward", _forward) if enabled else contextlib.nullcontext():
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(enabled)


@functools.wraps(_ORIGINAL)
def _forward(self: Any, src: Tensor, mask: Any = None, src_key_padding_mask: Any = None, is_causal: Any = None) -> Any:
    if mask is not None or src_key_padding_mask is None or not _drops_padding(self, src):
        return _ORIGINAL(self, src, mask, src_key_padding_mask, is_causal)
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


def _drops_padding(encoder: Any, src: Tensor) -> bool:
    if not getattr(encoder, "use_nested_tensor", False) or encoder.layers[0].training or src.dim() != 3:
        return False
    needs_gradients = torch.is_grad_enabled() and any(x.requires_grad for x in (src, *encoder.layers[0].parameters()))
    return not needs_gradients and not torch.is_autocast_enabled()
