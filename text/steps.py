"""The module that is exported as `forward(ids, start)`, and the search for a way in which a model works as one."""

import contextlib
import dataclasses
import inspect
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from transformers.cache_utils import DynamicCache

from rushlight.errors import ExportError
from rushlight.exir.ir.closeness import is_near, magnitude
from rushlight.exir.ir.origin import WRAPPED
from rushlight.text.cache import ATTENTION, cache_argument, cache_of, has_keys, use_attention
from rushlight.text.memory import Attribute, Memory, attributes_of, layers_of, state_in
from rushlight.text.rope import VaryingRope
from rushlight.text.scans import with_our_scans

# Rounding differs with the way of computing. Recurrent state adds it up, in another order than a chunked scan does.
_SLACK, _RECURRENT_SLACK, _SLACK_OF_STATE = 8, 64, 1024


@dataclass(frozen=True)
class Way:
    """How a model is called."""

    chunk: int  # The most tokens in a call.
    has_our_scans: bool
    attention: str
    gives_positions: bool  # Otherwise the model counts them itself, as those must that don't start at 0.
    has_pages: bool = False  # Whether sequences can share a run.


@dataclass(frozen=True)
class Probe:
    """An ordinary call of a model, with its eager attention."""

    ids: Tensor
    logits: Tensor
    cache: Any
    attributes: dict[Attribute, Tensor]  # The state that it keeps outside of that cache.


class Step(nn.Module):
    def __init__(self, model: Any, probe: Probe, way: Way, context: int, rope: VaryingRope) -> None:
        super().__init__()
        self.add_module(WRAPPED, model)  # Paths, as in `keep_float` and reports, leave this name out.
        self.way, self.context, self.rope = way, context, rope
        self.cache = self.make_cache(model, probe)

    def make_cache(self, model: Any, probe: Probe) -> Any:
        return Memory(probe.cache, probe.attributes, self.context)

    def forward(self, ids: Tensor, start: Tensor) -> Tensor:
        model = self.get_submodule(WRAPPED)
        scans = with_our_scans(model) if self.way.has_our_scans else contextlib.nullcontext()
        rope = self.rope.following(self.rope.lengths(ids, start))
        with scans, rope, self.cache.recalled(model, start, ids.shape[1]) as cache:
            positions = (torch.arange(ids.shape[1]) + start)[None] if self.way.gives_positions else None
            return self.logits(model, ids, positions, cache)[:, -1]

    def logits(self, model: Any, ids: Tensor, positions: Tensor | None, cache: Any) -> Tensor:
        options = taken_by(model, position_ids=positions, logits_to_keep=1)
        logits: Tensor = model(ids, use_cache=True, **options, **cache_argument(model, cache)).logits
        return logits

    def prepare(self) -> None:
        """Does what must come before `forward` is given the probe's tokens."""

    def clear(self, length: int) -> None:
        self.cache.clear(length)


def taken_by(model: nn.Module, **options: Any) -> dict[str, Any]:
    """Those that are not None, and that the model has a parameter for."""
    parameters = inspect.signature(model.forward).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    return {name: value for name, value in options.items() if value is not None and (takes_any or name in parameters)}


@torch.no_grad()
def probe_of(model: Any, ids: Tensor) -> Probe:
    def call(ids: Tensor) -> Probe:
        outputs = model(ids, use_cache=True, return_dict=True)
        if (cache := cache_of(outputs)) is None:
            outputs = model(ids, use_cache=True, **cache_argument(model, cache := DynamicCache(config=model.config)))
        return Probe(ids, outputs.logits, cache, attributes_of(model))

    use_attention(model, "eager")
    other, probe = call(ids[:, -(ids.shape[1] // 4 or 1) :]), call(ids)
    if [x.shape for x in state_in(other.cache)] != [x.shape for x in state_in(probe.cache)]:
        raise ExportError("it keeps state that grows with the sequence, besides keys and values")
    pairs = ((key, x, other.attributes.get(key, x)) for key, x in probe.attributes.items())
    kept = {key: x for key, x, before in pairs if x.shape == before.shape and not x.equal(before)}
    if not kept and not state_in(probe.cache) and not any(map(has_keys, layers_of(probe.cache))):
        raise ExportError("it keeps no cache")
    return dataclasses.replace(probe, attributes=kept)


def working_steps(make: Callable[[Way], Step], probe: Probe, chunk: int, may_page: bool) -> Iterator[Step]:
    """One with pages, one that takes whole chunks, and one that takes single tokens, as far as those give the probe's
    logits. Export only compares a file with its step, so the step must be compared with the model's own way.
    """
    failures, has_yielded = [], False
    choices = list(itertools.product((True, False), (ATTENTION, "eager")))
    for ways in (
        [Way(chunk, False, "eager", True, has_pages=True)] if may_page else [],
        [Way(chunk, True, attention, positions) for positions, attention in choices],
        [Way(1, False, attention, positions) for positions, attention in choices],
    ):
        for way in ways:
            try:
                step = make(way)
                use_attention(step, way.attention)
                _check_step(step, probe)
            except Exception as error:
                failures.append(error)
                continue
            has_yielded = True
            yield step
            break
    if not has_yielded:
        raise ExportError(str(failures[-1]) or repr(failures[-1])) from failures[-1]


def check_logits(forward: Callable[[Tensor, Tensor], Any], step: Step, probe: Probe) -> None:
    """Of a chunk from the start, of one after that, and of a single token."""
    length = probe.ids.shape[1]
    ends = sorted({length // 2, length - 1, length}) if step.way.chunk > 1 else list(range(1, length + 1))
    pairs = itertools.pairwise([0, *ends])
    logits = [torch.as_tensor(forward(probe.ids[:, start:end], torch.tensor(start))) for start, end in pairs]
    slack = _RECURRENT_SLACK if step.cache.is_recurrent else _SLACK
    if not is_near(torch.cat(logits), probe.logits[0, torch.tensor(ends) - 1], slack):
        raise ExportError("with a cache of fixed size, its logits change")


@torch.no_grad()
def _check_step(step: Step, probe: Probe) -> None:
    step.prepare()
    if probe.logits.dtype != torch.float32:
        raise ExportError(f"its logits are {probe.logits.dtype}, not float32: take any autocast out of its forward")
    check_logits(step, step, probe)
    if step.cache.is_recurrent and step.way.chunk > 1:
        # Logits may hardly show that a state was forgotten.
        in_parts = [buffer.clone() for buffer in step.cache.state.buffers()]
        if _calls(step, probe.ids[:, :2]) != _calls(step, probe.ids):
            raise ExportError("it loops over its tokens in Python")
        pairs = zip(in_parts, step.cache.state.buffers(), strict=True)
        if not all(is_near(*pair, _SLACK_OF_STATE, scale=magnitude) for pair in pairs):
            raise ExportError("it forgets its state when it is given several tokens")
    step.clear(probe.ids.shape[1])


class _Counter(TorchFunctionMode):
    count = 0

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.count += 1
        return function(*args, **(kwargs or {}))


def _calls(step: Step, ids: Tensor) -> int:
    """How many of torch's functions it takes to read those."""
    with _Counter() as counter:
        step(ids, torch.tensor(0))
    return int(counter.count)
