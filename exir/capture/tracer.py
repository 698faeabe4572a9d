"""Runs torch.export along each path of a model, at the example's sizes or at others."""

import itertools
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import _disable_current_modes

from rushlight.errors import ExportError
from rushlight.exir.capture import dynamic
from rushlight.exir.capture.branches.conversions import Conversions
from rushlight.exir.capture.branches.decisions import Decisions
from rushlight.exir.capture.branches.exploring import Explorer, TooManyPaths
from rushlight.exir.capture.branches.reads import forcing
from rushlight.exir.capture.carry import carrying, make_buffers_of_attributes, set_up_once
from rushlight.exir.capture.eager import call_model, copies_of, in_eval_mode, without_cache
from rushlight.exir.capture.examples import resized, size_along
from rushlight.exir.capture.function import with_named_keywords
from rushlight.exir.capture.gradients import WithGradients, export_with_gradients
from rushlight.exir.capture.simple_sizes import knowing_ranges
from rushlight.exir.capture.snapshot import with_private_state
from rushlight.exir.capture.storage import check_storage_is_unseen
from rushlight.exir.capture.substitutes.encoder import without_fast_path
from rushlight.exir.capture.substitutes.table import Substitutes, substituting_parts
from rushlight.exir.capture.torch_export import grad_mode_for, recording_innermost_lines, torch_export_settings
from rushlight.exir.ir.graph import Axis, Signature
from rushlight.exir.ir.nodes import TensorKey
from rushlight.exir.ir.paths import Forced, Read, Trace, programs


@dataclass
class Tracer:
    module: nn.Module
    signature: Signature
    dims: dict[Axis, Any]
    given: list[Any]  # The caller's own examples, of which the signature has copies.
    conversions: Conversions = field(default_factory=Conversions)

    @property
    def trains(self) -> bool:
        return isinstance(self.module, WithGradients)

    def first_trace(self, every_input: bool) -> Trace:
        moved = _away_from_edges(self.signature, every_input)
        return self._trace([moved, self.signature.examples] if moved else [self.signature.examples], (), ())

    def trace_at(self, examples: list[Any], frozen: Collection[Axis], state: Collection[TensorKey]) -> Trace:
        return self._trace([examples], frozen, state)

    def _trace(self, choices: Iterable[list[Any]], frozen: Collection[Axis], state: Collection[TensorKey]) -> Trace:
        """Try the likeliest way first. A named Dim fails on conditions that `lower` may yet find to be harmless."""
        dims = {axis: dim for axis, dim in self.dims.items() if axis not in frozen}
        specs = [dims] if dims == dynamic.relaxed(dims) else [dims, dynamic.relaxed(dims)]
        failures = []
        for examples, spec in itertools.product(choices, specs):
            try:
                with grad_mode_for(self.module, self.trains):
                    return self._explore(examples, spec, frozen, state)
            except TooManyPaths:
                raise
            except ExportError as failure:
                failures.append(failure)
        raise failures[-1]

    def _explore(
        self,
        examples: list[Any],
        dims: dict[Axis, Any],
        frozen: Collection[Axis],
        state: Collection[TensorKey],
        left_out: Collection[TensorKey] = (),
    ) -> Trace:
        replaced: dict[ExportedProgram, set[TensorKey]] = {}

        def export(decisions: Decisions) -> ExportedProgram:
            exported, keys = self._export(examples, dims, left_out, decisions)
            replaced[exported] = keys
            return exported

        def run() -> None:
            with torch.random.fork_rng(devices=[]):
                call_model(self.module, self.signature.structure, examples)

        def run_forced(forced: Forced, reached: list[Read]) -> None:
            with with_private_state(self.module, {}), forcing(forced, reached):
                run()

        explorer = Explorer(export, run_forced, examples, self.conversions, None if self.trains else frozenset(state))
        tree = explorer.explore()
        on_paths = [replaced[exported] for exported in explorer.paths]
        # What only some paths replace is state, though a second run of the example may leave it alone.
        if not left_out and (once := set_up_once(self.module, run, set.intersection(*on_paths))):
            return self._explore(examples, dims, frozen, state, once)
        for exported in programs(tree):
            if any(isinstance(constant, torch.Generator) for constant in exported.constants.values()):
                raise ExportError("the model passes `generator=` to a random operator, but a file can't hold one")
            check_storage_is_unseen(exported, self.given)
            if not self.trains:
                make_buffers_of_attributes(exported, self.module)
        return Trace(
            tree,
            explorer.paths,
            examples,
            frozen,
            carried=() if self.trains else set.union(*on_paths),
            assumed={key for decisions in explorer.traces for key in decisions.assumed},
            checks=explorer.checks,
            guards=[guard for decisions in explorer.traces if decisions.error for guard in decisions.guards()],
            froze_at=next((decisions.froze_at for decisions in explorer.traces if decisions.froze_at), None),
        )

    def _export(
        self, examples: list[Any], dims: dict[Axis, Any], left_out: Collection[TensorKey], decisions: Decisions
    ) -> tuple[ExportedProgram, set[TensorKey]]:
        module, structure = self.module, self.signature.structure
        args, kwargs = pytree.tree_unflatten(copies_of(examples), structure)
        with (
            self.conversions.applied(),
            # What the model caches now would be a fake tensor.
            with_private_state(module, {}),
            torch.random.fork_rng(devices=[]),
            in_eval_mode(module),
            # Fake tensors write to no parameter, so nothing need watch them.
            _disable_current_modes(),
            torch.set_grad_enabled(self.trains),
            without_cache(module, kwargs),
            without_fast_path(),
            with_named_keywords(module, kwargs),
            torch_export_settings("tracing the model"),
            recording_innermost_lines(),
            substituting_parts(module),
            carrying(module, buffers_only=self.trains, left_out=left_out) as carried,
            knowing_ranges(module, self.signature.requests),
            decisions.answering(module),
            Substitutes(),
        ):
            shapes = dynamic.as_dynamic_shapes(module, structure, dims)
            if isinstance(module, WithGradients):
                return export_with_gradients(module, args, kwargs, shapes), carried
            return torch.export.export(module, args, kwargs, dynamic_shapes=shapes, strict=False), carried


def _away_from_edges(signature: Signature, every_input: bool) -> list[Any] | None:
    """Models and torch itself take other paths at a size of 1 and at the largest size, which would freeze it."""
    sizes = {axis: size_along(signature.examples[axis[0]], axis[1]) for axis in signature.requests}
    moved = list(signature.examples)
    for (index, axis), request in signature.requests.items():
        size = sizes[index, axis]
        if axis < 0 or (every_input and any(other != size for (_, a), other in sizes.items() if a == axis)):
            continue
        if size <= 1 < request.max:
            moved[index] = resized(moved[index], axis, 2)
        elif size == request.max and size // 2 > max(request.min, 1):
            moved[index] = resized(moved[index], axis, size // 2)
    return moved if any(a is not b for a, b in zip(moved, signature.examples, strict=True)) else None
