"""Trains the parameters of a file from `export_training`."""

from __future__ import annotations

import dataclasses
import json
import math
import os
from dataclasses import KW_ONLY, dataclass
from typing import Any, SupportsFloat, TypeVar

from rushlight.errors import Error, LoadError, RunError

from . import _native, files
from .arrays import Array
from .module import Module, load
from .origin import Data, Source

# The entry of a program's metadata that lists the names of each tied weight, in JSON. Checkpoints get a copy.
TIES_KEY = "rushlight.ties"
T = TypeVar("T")


@dataclass(frozen=True)
class SGD:
    """The settings of `torch.optim.SGD`."""

    lr: float = 1e-3
    momentum: float = 0
    dampening: float = 0
    weight_decay: float = 0
    nesterov: bool = False
    _: KW_ONLY
    maximize: bool = False

    def __post_init__(self) -> None:
        self._to_native()

    def _to_native(self) -> _native.Optimizer:
        amounts = _numbers(lr=self.lr, momentum=self.momentum, dampening=self.dampening, weight_decay=self.weight_decay)
        return _native.Optimizer.sgd(*amounts, bool(self.nesterov), bool(self.maximize))


@dataclass(frozen=True)
class AdamW:
    """The settings of `torch.optim.AdamW`."""

    lr: float = 1e-3
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 1e-2
    amsgrad: bool = False
    _: KW_ONLY
    maximize: bool = False

    def __post_init__(self) -> None:
        self._to_native()

    def _to_native(self) -> _native.Optimizer:
        if not isinstance(self.betas, tuple | list) or len(self.betas) != 2:
            raise Error(f"expected betas to be two numbers, got {self.betas!r}")
        beta1, beta2 = self.betas
        amounts = _numbers(lr=self.lr, beta1=beta1, beta2=beta2, eps=self.eps, weight_decay=self.weight_decay)
        return _native.Optimizer.adamw(*amounts, bool(self.amsgrad), bool(self.maximize))


class Trainer:
    """A loaded program whose `forward` is being trained. Any thread may call it; they take turns."""

    def __init__(
        self,
        path_or_bytes: Source,
        optimizer: SGD | AdamW,
        *,
        max_grad_norm: float | None = None,
        threads: int | None = None,
        data: Data = None,
        memory_limit: int | None = None,
        timeout: float | None = None,
    ) -> None:
        """`max_grad_norm` clips as `clip_grad_norm_` does, and `timeout` limits each step. The rest are for `load`."""
        if not isinstance(optimizer, SGD | AdamW):
            raise LoadError(f"expected rushlight.SGD(...) or rushlight.AdamW(...), got {optimizer!r:.80}")
        [limit] = _numbers(LoadError, max_grad_norm=math.inf if max_grad_norm is None else max_grad_norm)
        self._timeout = timeout
        self._module = load(path_or_bytes, threads=threads, data=data, memory_limit=memory_limit)
        self._trainer = _native.Trainer(self._module._instance, optimizer._to_native(), limit)
        self._module._is_trained = True
        self._forward = dataclasses.replace(self._module._methods["forward"], execute=self._trainer.step)

    def step(self, /, *batch: Any, **kwargs: Any) -> float:
        """Takes the model's own arguments, updates the weights, and returns the loss from before that.

        A step that fails, as one does over a NaN or an overflow, raises RunError and changes nothing.
        """
        is_flat = len(batch) == self._forward.flat_arity and not kwargs and self._timeout is None
        outputs = self._trainer.step(batch, math.inf, None) if is_flat else NotImplemented
        if outputs is NotImplemented:
            outputs = self._forward.run(self._forward.flatten(batch, kwargs), self._timeout)
        return float(outputs[-1].item())

    @property
    def module(self) -> Module:
        """The program, whose other methods see the weights as they are now."""
        return self._module

    @property
    def steps(self) -> int:
        """How many steps have succeeded, those before a checkpoint included."""
        return self._trainer.progress()[0]

    @property
    def lr(self) -> float:
        """The learning rate. Set it between steps to follow a schedule."""
        return self._trainer.progress()[1]

    @lr.setter
    def lr(self, value: float) -> None:
        self._trainer.set_lr(*_numbers(RunError, lr=value))

    @property
    def grad_norm(self) -> float:
        """The norm of the last step's gradients, before clipping."""
        return self._trainer.progress()[2]

    def state_dict(self) -> dict[str, Array]:
        """Copies of the trained parameters and of the buffers that change, under their names in the model."""
        return with_tied_names(self._trainer.weights(), self._module.metadata.get(TIES_KEY, "[]"))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a checkpoint in one step, so that a failure leaves the old file whole."""
        self._trainer.save(files.encoded(path))

    def restore(self, path: str | os.PathLike[str], *, weights_only: bool = False) -> None:
        """Goes on from a checkpoint bit for bit, with its learning rate and other settings.

        With `weights_only` this trainer keeps its own optimizer, which may be of another kind, and starts it afresh.
        """
        self._trainer.restore(files.encoded(path, LoadError), bool(weights_only))

    def __repr__(self) -> str:
        return f"<rushlight.Trainer after {self.steps} steps>"


def with_tied_names(weights: dict[str, T], ties: str | bytes) -> dict[str, T]:
    """A tied weight is stored under one of its names. This adds the others."""
    try:
        groups = [list(map(str, names)) for names in json.loads(ties)]
    except (ValueError, TypeError, RecursionError) as error:
        raise LoadError(f"the list of tied weights is damaged: {error}") from None
    stored = ((names, next((name for name in names if name in weights), None)) for names in groups)
    return weights | {name: weights[key] for names, key in stored if key is not None for name in names}


def _numbers(error: type[Error] = Error, /, **values: object) -> list[float]:
    numbers = []
    for name, value in values.items():
        try:
            numbers.append(float(value if isinstance(value, SupportsFloat) else ""))
        except (TypeError, ValueError, OverflowError):
            raise error(f"expected a number as {name}, got {value!r:.80}") from None
    return numbers
