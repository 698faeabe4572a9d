"""torch.ao's fused fake quantizer, whose one operator observes, chooses a scale and rounds."""

import copy
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.ao.quantization import FusedMovingAvgObsFakeQuantize


def settle_observers(model: nn.Module) -> None:
    """Each is left only to round. Call this within `with_private_state`, which undoes it."""
    for module in model.modules():
        if inspect.getattr_static(type(module), "forward") is FusedMovingAvgObsFakeQuantize.forward:
            vars(module)["forward"] = _rounding_of(module)


def _rounding_of(module: Any) -> Callable[[Tensor], Tensor]:
    if module.observer_enabled[0]:
        return _refuse
    if not module.fake_quant_enabled[0]:
        return torch.clone
    # It chooses the scale anew in each run, from the range that it has seen.
    settled, observer = copy.deepcopy(module), module.activation_post_process
    settled.forward(torch.zeros([max(observer.min_val.numel(), 1)] * (max(module.ch_axis, 0) + 2)))
    grid, levels = (settled.scale, settled.zero_point), (observer.quant_min, observer.quant_max)
    if module.is_per_channel:
        return lambda x: torch.fake_quantize_per_channel_affine(x, *grid, module.ch_axis, *levels)
    return lambda x: torch.fake_quantize_per_tensor_affine(x, *grid, *levels)


def _refuse(_: Tensor) -> Tensor:
    raise NotImplementedError("this observer is still on: call model.apply(torch.ao.quantization.disable_observer)")
