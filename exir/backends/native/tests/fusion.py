"""Exports a function of some layers, compares it with eager PyTorch, and says which kernels it calls."""

import torch
from torch import nn

import rushlight
from rushlight import exir
from rushlight.exir.ir.interpreter import Interpreter
from rushlight.exir.ir.nodes import aten, calls, named_args, tensor_of

_FREE = {"view", "permute", "unsqueeze", "squeeze", "slice", "select", "expand", "sym_size"}


class Formula(nn.Module):
    """function(*parts, *inputs), where each part is a module or a weight. All weights are random."""

    def __init__(self, function, *parts):
        super().__init__()
        self.function = function
        self.parts = nn.ParameterList(parts)
        for name, tensor in self.state_dict().items():
            if tensor.is_floating_point():
                tensor.uniform_(0.5, 1.5) if name.endswith("running_var") else tensor.uniform_(-0.5, 0.5)

    def forward(self, *inputs):
        return self.function(*self.parts, *inputs)


def kernels_of(model, *inputs, other_inputs=None, **sizes):
    """The operators that do work, in order. Both the file and the operators' definitions must agree with `model`."""
    graph = exir.lower(exir.trace(model.eval(), inputs, **sizes))
    module = rushlight.load(exir.emit(graph).buffer)
    for values in (inputs, other_inputs or inputs):
        with torch.no_grad():
            expected = model(*values)
            defined = Interpreter().run(graph._method.graph, values)[0]
        for actual in (torch.from_numpy(module(*values)), defined):
            tolerance = 1e-5 * expected.nan_to_num(0, 0, 0).abs().max()
            torch.testing.assert_close(actual, expected, rtol=0, atol=tolerance, equal_nan=True)
    return [op.type for op in graph.block(0).ops if op.type not in _FREE]


def weight_dtypes(model, *inputs):
    """Those in which the file holds its panels and its tables."""
    graph = exir.lower(exir.trace(model.eval(), inputs))._method.graph
    weights = [named_args(node).get(name) for node in calls(graph) for name in ("panels", "expansion", "projection")]
    tables = [node.args[0] for node in calls(graph, aten.embedding.default)]
    return {tensor_of(weight).dtype for weight in weights + tables if weight is not None}


def without_copies(kernels):
    return [name for name in kernels if name != "clone"]
