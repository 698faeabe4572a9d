import itertools

import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from rushlight.exir.memory.planner import Buffer, plan
from rushlight.exir.passes.strides import reshaped_strides

seeded = settings(derandomize=True, deadline=None, max_examples=200)


@seeded
@given(st.lists(st.tuples(st.integers(0, 300), st.integers(0, 12), st.integers(0, 6)), max_size=20))
def test_live_buffers_never_share_bytes(specs):
    buffers = [Buffer(size, first, first + span) for size, first, span in specs]
    total = plan(buffers, 16)
    assert all(buffer.offset % 16 == 0 and buffer.offset + buffer.size <= total for buffer in buffers)
    for a, b in itertools.combinations(buffers, 2):
        if a.size and b.size and a.first <= b.last and b.first <= a.last:
            assert a.offset + a.size <= b.offset or b.offset + b.size <= a.offset


def test_a_chain_needs_two_buffers():
    assert plan([Buffer(64, step, step + 1) for step in range(100)], 16) == 128


@seeded
@given(st.data())
def test_a_reshape_is_a_view_exactly_when_pytorch_says_so(data):
    factors = data.draw(st.lists(st.integers(1, 3), min_size=1, max_size=5))
    x = torch.arange(2 * torch.Size(factors).numel()).view(*factors, 2)
    x = x.permute(data.draw(st.permutations(range(x.dim()))))
    x = x[..., :1] if data.draw(st.booleans()) else x
    shape = [1]
    for size in data.draw(st.permutations(x.shape)):
        shape = [*shape, size] if data.draw(st.booleans()) else [*shape[:-1], shape[-1] * size]
    strides = reshaped_strides(x.shape, x.stride(), shape)
    assert (strides is not None) == (x.reshape(shape)._base is not None and x.reshape(shape).data_ptr() == x.data_ptr())
    if strides is not None:
        assert torch.equal(x.as_strided(shape, strides), x.reshape(shape))
