"""Our kernels for the scans of recurrent models, in the places where transformers would call those for a GPU.

Its own stand-ins loop in Python or pad to whole chunks, and Mamba's forgets its state if it is given several tokens.
Each of ours takes any number of tokens in one way, so that a file has one path.
"""

import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers.activations import ACT2FN

from rushlight.exir.backends.native.linear_recurrence import linear_attention, selective_scan
from rushlight.exir.capture.torch_export import one_at_a_time


def _convolve(
    conv1d: nn.Conv1d,
    hidden_states: Tensor,
    cache: Any,
    layer_idx: int,
    activation: str | None = None,
    state_idx: int = 0,
    **_: Any,
) -> Tensor:
    state = cache.get_conv_state(layer_idx, state_idx=state_idx)
    # With the channels last, as the layers on both sides have them.
    window = torch.cat([state.mT, hidden_states.mT], 1).mT
    state.copy_(window[..., -state.shape[-1] :])
    window = window[..., state.shape[-1] - conv1d.kernel_size[0] + 1 :]
    out = F.conv1d(window, conv1d.weight, conv1d.bias, groups=conv1d.groups)
    return out if activation is None else ACT2FN[activation](out)


def _advance(operator: Any, cache: Any, layer: int, query: Tensor, key: Tensor, value: Tensor, *decay: Any) -> Any:
    """Mamba's state is the transpose of ours. Nothing else reads it, so it keeps our order from call to call."""
    state = cache.get_recurrent_state(layer, state_idx=0)
    turned = state.view(len(state), value.shape[2], key.shape[3], value.shape[3])
    out, turned = operator(query, key, value, turned, *decay)
    cache.update_recurrent_state(turned.view(state.shape), layer)
    return out


def _mamba(
    module: Any, hidden_states: Tensor, time_step: Tensor, B: Tensor, C: Tensor, gate: Tensor, cache: Any, **_: Any
) -> Any:
    x, bias = hidden_states.mT, module.dt_proj.bias
    interval = F.softplus(time_step.mT if bias is None else time_step.mT + bias)
    operands = (tensor[:, :, None] for tensor in (C, B, x, interval))
    out = _advance(selective_scan, cache, module.layer_idx, *operands, -module.A_log.exp().T[None])
    return ((out[:, :, 0] + x * module.D) * F.silu(gate.mT)).mT


def _mamba2(module: Any, hidden_states: Tensor, B: Tensor, C: Tensor, dt: Tensor, cache: Any, **_: Any) -> Any:
    x = hidden_states.unflatten(2, (module.num_heads, -1))
    query, key = (tensor.unflatten(2, (module.n_groups, -1)) for tensor in (C, B))
    interval = F.softplus(dt + module.dt_bias).clamp(*module.time_step_limit)[..., None]
    decay = (interval * -module.A_log.exp()[:, None]).exp()
    out = _advance(linear_attention, cache, module.layer_idx, query, key, x * interval, decay, None)
    return (out + x * module.D[:, None]).flatten(2)


def _delta_rule(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    g: Tensor,
    beta: Tensor,
    *,
    initial_state: Tensor,
    use_qk_l2norm_in_kernel: bool = False,
    **_: Any,
) -> Any:
    size = query.shape[-1]
    if use_qk_l2norm_in_kernel:
        query, key = (F.rms_norm(x, [size], eps=1e-6 / size) * size**-0.5 for x in (query, key))
    decay = g.exp() if g.ndim == 4 else g.exp()[..., None]
    return linear_attention(query * size**-0.5, key, value, initial_state, decay, beta)


# Transformers copies these functions, under the same names, into the file of each model that has such a layer.
_SUBSTITUTES: dict[str, Callable[..., Any]] = {
    "causal_conv1d_forward": _convolve,
    "mamba_scan_forward": _mamba,
    "mamba2_scan_forward": _mamba2,
    "torch_chunk_gated_delta_rule": _delta_rule,
    "torch_recurrent_gated_delta_rule": _delta_rule,
    "chunk_kimi_delta_attention": _delta_rule,
    "recurrent_kimi_delta_attention": _delta_rule,
}


def _on_thread(thread: int, ours: Callable[..., Any], theirs: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return (ours if threading.get_ident() == thread else theirs)(*args, **kwargs)


@contextlib.contextmanager
def with_our_scans(model: nn.Module) -> Iterator[None]:
    """Models that other threads run meanwhile are left alone."""
    with one_at_a_time(), contextlib.ExitStack() as stack:
        for file in {sys.modules.get(base.__module__) for part in model.modules() for base in type(part).__mro__}:
            for name in _SUBSTITUTES.keys() & getattr(file, "__dict__", {}):
                either = functools.partial(_on_thread, threading.get_ident(), _SUBSTITUTES[name], getattr(file, name))
                stack.enter_context(mock.patch.object(file, name, either))
        yield
