"""The bytes that the methods of one file share: constants, state, and what delegates keep."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch

from rushlight.exir.ir.constants import flat_bytes
from rushlight.exir.ir.nodes import State, TensorKey
from rushlight.schema.program import AllocationDetails, Tensor

ACTIVATION_ARENA = 1
STATE_ARENA = 2


def allocation(arena: int, offset: int) -> AllocationDetails:
    return AllocationDetails(arena, offset & 0xFFFFFFFF, offset >> 32)


def bytes_of(tensor: torch.Tensor, dim_order: Sequence[int] | None = None) -> memoryview:
    """No copy, if the tensor lies in that order."""
    stored = tensor.detach().resolve_conj().resolve_neg()
    stored = stored.permute(*dim_order) if dim_order else stored
    # `numpy()` would forbid resizing the model's storage for good.
    return np.from_dlpack(flat_bytes(stored.contiguous())).data if stored.numel() else memoryview(b"")


@dataclass
class Blobs:
    """Numbered from 1, as the format has it. Equal ones are stored once."""

    items: list[memoryview] = field(default_factory=list)
    _numbers: dict[bytes, int] = field(default_factory=dict)

    def add(self, data: bytes | memoryview) -> int:
        number = self._numbers.setdefault(hashlib.sha256(data).digest(), len(self.items) + 1)
        if number > len(self.items):
            self.items.append(memoryview(data))
        return number

    def find(self, data: bytes | memoryview) -> int | None:
        is_possible = any(len(item) == len(data) for item in self.items)
        return self._numbers.get(hashlib.sha256(data).digest()) if is_possible else None

    def joined(self, alignment: int) -> tuple[list[int], list[bytes | memoryview]]:
        """Their offsets, after the dummy one, and the chunks of a segment that holds them."""
        offsets, end = [0], 0
        chunks: list[bytes | memoryview] = []
        for item in self.items:
            chunks += [bytes(-end % alignment), item]
            offsets.append(end + -end % alignment)
            end = offsets[-1] + len(item)
        return offsets, chunks


@dataclass
class Storage:
    alignment: int
    names_state: bool = False
    constants: Blobs = field(default_factory=Blobs)
    initial_states: Blobs = field(default_factory=Blobs)
    payloads: Blobs = field(default_factory=Blobs)
    named_data: dict[str, bytes | memoryview] = field(default_factory=dict)
    state_size: int = 0
    _states: dict[TensorKey, tuple[int, int]] = field(default_factory=dict)

    def clear(self) -> None:
        """Lets go of the bytes."""
        self.constants, self.initial_states, self.payloads, self.named_data = Blobs(), Blobs(), Blobs(), {}

    def store_constant(self, tensor: Tensor, value: torch.Tensor) -> None:
        tensor.data_buffer_idx = self.constants.add(bytes_of(value, tensor.dim_order))

    def store_state(self, tensor: Tensor, state: State, starts_zeroed: bool) -> None:
        """State has one place for all methods. `starts_zeroed` says that the runtime clears that place."""
        if state.key not in self._states:
            data = bytes_of(state.initial)
            is_blank = starts_zeroed and not torch.frombuffer(data, dtype=torch.uint8).any() if data else True
            self._states[state.key] = self.state_size, 0 if is_blank else self.initial_states.add(data)
            self.state_size += len(data) + -len(data) % self.alignment
        offset, tensor.data_buffer_idx = self._states[state.key]
        tensor.allocation_info = allocation(STATE_ARENA, offset)
