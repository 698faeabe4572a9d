"""Lets eager PyTorch supply the expected values."""

import copy

import numpy as np
import torch
from torch import nn
from torch.utils import _pytree as pytree

import rushlight
from rushlight.schema import container
from rushlight.schema.program import KernelCall

BACKENDS = ["native", "portable"]


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


class Layers(nn.Module):
    """Its function takes the model, which holds the named parts, and then the inputs."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def as_tensor(value):
    if not isinstance(value, np.ndarray):
        return value
    if value.dtype.name == "bfloat16":
        return torch.from_numpy(value.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(value)


def assert_matches(outputs, expected, share=1e-4):
    """Count, dtypes and shapes are equal, and values lie within `share` of each output's largest."""
    outputs, expected = pytree.tree_leaves(outputs), pytree.tree_leaves(expected)
    assert len(outputs) == len(expected)
    for output, wanted in zip(map(as_tensor, outputs), expected, strict=True):
        if not isinstance(wanted, torch.Tensor):
            assert (output, type(output)) == (wanted, type(wanted))
            continue
        inexact = wanted.numel() and (wanted.is_floating_point() or wanted.is_complex())
        largest = float(wanted.detach().abs().nan_to_num(0, 0).max()) if inexact else 0
        torch.testing.assert_close(output, wanted, rtol=0, atol=share * largest, equal_nan=True)


def copies(inputs):
    return pytree.tree_map_only(torch.Tensor, torch.clone, inputs)


def matches_eager(model, example, *runs, share=1e-4, **options):
    """Export, and run on the example or else on each of `runs` in turn. Returns the program."""
    model = model if isinstance(model, nn.Module) else Function(model)
    eager = copy.deepcopy(model).eval()
    program = rushlight.export(model, example, **options)
    module = rushlight.load(program.buffer)
    for inputs in runs or [example]:
        ours, theirs = copies(inputs), copies(inputs)
        with torch.no_grad():
            assert_matches(module(*ours), eager(*theirs), share)
        assert_matches(ours, theirs, share)
    return program


def plan_of(program, method=0):
    return container.read_program(program.buffer).program.execution_plan[method]


def kernels_of(program):
    """The names of the kernels that the first method calls, in order and without overloads."""
    plan = plan_of(program)
    calls = [instruction.instr_args for instruction in plan.chains[0].instructions]
    return [plan.operators[call.op_index].name for call in calls if isinstance(call, KernelCall)]
