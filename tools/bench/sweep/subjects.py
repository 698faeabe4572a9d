"""Makes of a model with random weights one on which a comparison can fail, and asks eager for its answers."""

import hashlib
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..measure import Arrays
from .isolation import Failure, describe
from .judge import arrays_of, difference

EXAMPLE_BATCH, OTHER_BATCHES, LARGEST_BATCH = 2, (1, 5), 8
# A few roundings of float32.
_NUDGE = 2e-6
_DRAWS = 3

Inputs = dict[str, Any]
# Draws the keyword arguments for a batch size.
Recipe = Callable[[int], Inputs]
# A way to build a model, and the inputs to try on it.
Candidate = Callable[[], tuple[nn.Module, Iterable[Recipe]]]


@dataclass(frozen=True)
class Subject:
    model: nn.Module
    example: Inputs
    # Other inputs, each with eager's outputs.
    trials: list[tuple[Inputs, Arrays]]

    def fingerprint(self) -> str:
        """Two results are of the same model and inputs if they have the same one."""
        tensors = [*self.model.state_dict().items(), *self.example.items()]
        shapes = [(name, list(getattr(value, "shape", ()))) for name, value in tensors]
        return hashlib.sha256(repr(shapes).encode()).hexdigest()[:12]


def first_that_runs(candidates: Iterable[Candidate]) -> Subject:
    """Only eager PyTorch has a say in this, and no exporter."""
    errors: list[Exception] = []
    for candidate in candidates:
        torch.manual_seed(0)
        try:
            model, recipes = candidate()
            _enliven(model.eval())
        except Exception as error:
            errors.append(error)
            continue
        for recipe in recipes:
            try:
                return _subject(model, recipe)
            except Exception as error:
                errors.append(error)
    if unfit := [error for error in errors if isinstance(error, Failure)]:
        raise unfit[0]
    raise Failure(describe(errors[0]) + "".join(f"\n{type(error).__name__}: {error!s:.200}" for error in errors[1:]))


@torch.no_grad()
def _subject(model: nn.Module, recipe: Recipe) -> Subject:
    example = recipe(EXAMPLE_BATCH)
    _calibrate_batch_norms(model, example)
    trials = [_steady_trial(model, recipe, batch) for batch in OTHER_BATCHES]
    if not all(np.isfinite(output).any() for _, outputs in trials for output in outputs if output.size):
        raise Failure("an output is not finite")
    if not difference(arrays_of(model(**recipe(OTHER_BATCHES[0]))), trials[0][1]):
        raise Failure("its outputs don't depend on its inputs")
    return Subject(model, example, trials)


@torch.no_grad()
def _enliven(model: nn.Module) -> None:
    """A head or a layer scale of zeros would hide all that is before it, and faint weights leave attention even."""
    for table in model.state_dict().values():
        if table.is_floating_point() and table.dim() == 2 and not table.any():
            table.normal_(0, table.shape[1] ** -0.5)  # Such as a codebook, which is a buffer.
    for module in model.modules():
        for name, weight in module.named_parameters(recurse=False):
            if not weight.is_floating_point() or weight.numel() == 0:
                continue
            size = float(weight.square().mean().sqrt())
            if weight.squeeze().dim() > 1:
                inputs = weight[0].numel() if isinstance(module, nn.modules.conv._ConvNd) else weight.shape[-1]
                if not 0.5 * inputs**-0.5 < size < math.inf:
                    weight.normal_(0, inputs**-0.5)
            elif not 1e-3 < size < math.inf:
                weight.normal_(0 if name.endswith("bias") else 0.5, 0.1)
            else:
                weight.mul_(torch.empty_like(weight).uniform_(0.8, 1.2))


def _calibrate_batch_norms(model: nn.Module, inputs: Inputs) -> None:
    """With their initial statistics the input would fade to nothing, layer by layer."""

    def calibrate(norm: Any, arguments: tuple[Tensor, ...]) -> None:
        channels = arguments[0].transpose(0, 1).flatten(1)
        norm.running_mean.copy_(channels.mean(1))
        # A few samples may happen to be all but equal, and their variance would magnify every rounding error.
        norm.running_var.copy_(channels.var(1, correction=0) + channels.square().mean() / 8)

    with ExitStack() as hooks:
        for module in model.modules():
            if getattr(module, "running_var", None) is not None:
                hooks.enter_context(module.register_forward_pre_hook(calibrate))
        model(**inputs)


def _steady_trial(model: nn.Module, recipe: Recipe, batch: int) -> tuple[Inputs, Arrays]:
    """Inputs at which eager agrees with itself after a nudge. At a near-tie, either answer would be right."""
    for _ in range(_DRAWS):
        inputs = recipe(batch)
        expected = arrays_of(model(**inputs))
        with _nudged(model):
            if not difference(arrays_of(model(**inputs)), expected):
                return inputs, expected
    raise Failure("its outputs are random, or turn on rounding")


@contextmanager
def _nudged(model: nn.Module) -> Iterator[None]:
    vectors = {weight: weight.clone() for weight in model.parameters() if weight.dim() == 1}
    for weight in vectors:
        weight.copy_(weight * (1 + _NUDGE * torch.randn(weight.shape)))
    try:
        yield
    finally:
        for weight, original in vectors.items():
            weight.copy_(original)
