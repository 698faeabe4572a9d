"""A method as a graph that stands alone."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx
from torch.utils import _pytree as pytree

from rushlight.exir.ir.nodes import Facts, State, TensorKey, placeholders


@dataclass(frozen=True, eq=False)
class Method:
    """The graph's placeholders are the flat inputs and then the state.

    While it is functional, its results are the model's flat outputs, the gradients, and the new values of the
    `written` placeholders.
    """

    graph: fx.Graph
    output_structure: pytree.TreeSpec  # Of the outputs and the gradients.
    written: list[int]
    trainable: list[int]  # The placeholder that each gradient belongs to.
    # While it is quantized: what the methods before it leave in the state that it only reads.
    prepared: dict[TensorKey, torch.Tensor] = field(default_factory=dict)

    @property
    def state_at(self) -> dict[int, State]:
        """By the index of its placeholder."""
        return {index: state for index, node in enumerate(placeholders(self.graph)) if (state := Facts(node).state)}

    @property
    def states(self) -> list[State]:
        return list(self.state_at.values())

    def state_values(self, memory: dict[TensorKey, torch.Tensor]) -> list[torch.Tensor]:
        """For a run after those that left `memory`."""
        known = self.prepared | memory
        return [known.get(state.key, state.initial) for state in self.states]

    @property
    def changed_inputs(self) -> list[int]:
        state_at = self.state_at
        return [index for index in self.written if index not in state_at]

    def comparable(self, outputs: list[Any]) -> list[Any]:
        """The flat outputs, with all gradients as one. Alone, a gradient that cancels out is just rounding noise."""
        count = self.output_structure.num_leaves - len(self.trainable)
        gradients = [gradient.flatten() for gradient in outputs[count:][: len(self.trainable)]]
        return [*outputs[:count], torch.cat(gradients)] if gradients else outputs
