"""Copies a model that the caller holds, since export changes how it attends, and some models rescale their weights."""

import contextlib
import copy
import itertools
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves
from transformers import PreTrainedModel

from rushlight.errors import ExportError


def private_copy(given: nn.Module) -> Any:
    """In eval mode, in float32 and on the CPU, with its adapters merged."""
    while not isinstance(given, PreTrainedModel) and not _has_adapters(given):
        # As torch.compile and the parallel wrappers hold a model.
        inner = given._modules.get("_orig_mod") or given._modules.get("module")
        if inner is None:
            raise ExportError(f"{type(given).__name__} is no model of transformers; export it with rushlight.export")
        given = inner
    name = type(given).__name__
    if getattr(given, "is_quantized", False):
        raise ExportError(f"this {name} is quantized: load it in floats, and export it with quantize=")
    weights = itertools.chain(given.named_parameters(), given.named_buffers())
    if empty := [path for path, weight in weights if weight.is_meta]:
        raise ExportError(f"this {name} has no values for {empty[0]}: load all of its weights into memory")
    try:
        model = float_copy(given)
        model = _merged(model) if _has_adapters(model) else model
    except Exception as error:
        raise ExportError(f"cannot make a plain copy of this {name}: {error}") from error
    with contextlib.suppress(AttributeError):  # Unless it was trained with checkpointing.
        model.disable_input_require_grads()
    model.config.return_dict = True
    return model.eval()


def float_copy(model: nn.Module) -> Any:
    """In float32 and on the CPU."""
    # Torch can't copy what autograd made, such as a pruned weight or an activation that training left in a module.
    held = tree_leaves([list(vars(part).values()) for part in model.modules()])
    tensors = [item for item in held if isinstance(item, Tensor) and not item.is_leaf]
    tensors += [*model.parameters(), *model.buffers()]
    return copy.deepcopy(model, {id(tensor): _widened(tensor) for tensor in tensors})


def _widened(weight: Tensor) -> Tensor:
    wide = weight.detach().to("cpu", torch.float32 if weight.is_floating_point() else weight.dtype, copy=True)
    return nn.Parameter(wide, requires_grad=False) if isinstance(weight, nn.Parameter) else wide


def _has_adapters(model: nn.Module) -> bool:
    """Whether it is PEFT's wrapper."""
    return hasattr(type(model), "get_base_model") and hasattr(model, "peft_config")


def _merged(model: Any) -> Any:
    if model.active_peft_config.is_prompt_learning:
        raise NotImplementedError("its adapter is a learned prompt, which can't be merged into the weights")
    # Merging would switch on adapters that are off.
    is_off = any(getattr(part, "disable_adapters", None) is True for part in model.modules())
    return model.get_base_model() if is_off else model.merge_and_unload()
