"""Partitions are as large as they can be, and the exporter says what stayed outside."""

import random

import pytest
import torch
from torch import nn

import rushlight
from rushlight import exir
from rushlight.exir.backends.partition import Compiled, DelegateBackend, Partitioner, explain
from rushlight.exir.ir.interpreter import Interpreter
from rushlight.exir.ir.nodes import calls, placeholders, tensor_type
from rushlight.exir.tests.matching import Function, plan_of
from rushlight.schema import container


class Recorder(DelegateBackend):
    id = "Recorder"

    def compile(self, graph, upper_bound):
        sizes = [upper_bound(size) for node in placeholders(graph) for size in tensor_type(node).shape]
        names = [node.target.__name__ for node in calls(graph)]
        return Compiled(" ".join(names).encode(), {"shared": b"data"}, {"sizes": bytes(sizes)})


class NoSines(Partitioner):
    backend = Recorder()

    def objection(self, node):
        return "sines are hard" if node.target is torch.ops.aten.sin.default else None


def lowered(function, **options):
    model = function if isinstance(function, nn.Module) else Function(function)
    return exir.lower(exir.trace(model, (torch.randn(3),), **options), NoSines())


def payloads(graph):
    program = exir.emit(graph)
    segments = container.read_program(program.buffer).segments
    return [bytes(segments[delegate.processed.index]).decode() for delegate in plan_of(program).delegates]


def test_branches_around_a_refused_node_join_the_earliest_partition():
    assert payloads(lowered(lambda x: x.exp().sin().neg() + x.cos().abs())) == [
        "exp.default cos.default abs.default",
        "neg.default add.Tensor",
    ]


@pytest.mark.parametrize("seed", range(5))
def test_random_graphs_get_the_fewest_partitions_and_keep_their_meaning(seed):
    rng = random.Random(seed)
    steps = [(rng.random() < 0.3, rng.randint(max(0, n - 4), n), rng.randint(0, n)) for n in range(25)]

    def function(x):
        values = [x]
        for is_sine, a, b in steps:
            values.append(values[a].sin() if is_sine else values[a] - values[b].cos())
        return values[1:]

    # No partition can hold two nodes that a path leads between through a sine.
    entries = [(0, False)]
    for is_sine, a, b in steps:
        before = [entries[a]] if is_sine else [entries[a], entries[b], (entries[b][0] + (not entries[b][1]), True)]
        entries.append((max(count + (not is_sine and not inside) for count, inside in before), not is_sine))
    graph, x = lowered(function), torch.randn(3)
    assert len(payloads(graph)) == max(count for count, _ in entries)
    torch.testing.assert_close(Interpreter().run(graph._method.graph, [x]), function(x))


def test_the_file_has_what_the_backend_returns():
    program = exir.emit(lowered(torch.exp, max_sizes={0: 9}))
    [delegate] = plan_of(program).delegates
    assert (delegate.id, [(spec.key, spec.value) for spec in delegate.compile_specs]) == (
        "Recorder",
        [("sizes", b"\x09")],
    )
    assert container.read_program(program.buffer).named_data["shared"] == b"data"
    with pytest.raises(rushlight.LoadError, match="no backend 'Recorder'"):
        rushlight.load(program.buffer)


def test_explain_names_the_operator_the_module_and_the_reason():
    graph = lowered(nn.Sequential(nn.ReLU(), nn.Sequential(Function(lambda x: x.sin()), nn.Tanh(), nn.Sigmoid())))
    [call] = explain(graph)
    assert (call.operator, call.source.module, call.reason) == ("aten::sin", "1.0", "sines are hard")
    assert str(call).startswith("aten::sin in 1.0 (Function), test_partition.py:")
    # A delegate belongs to the module that holds all its nodes.
    assert [op.source.module for op in graph.block(0).ops if op.type == "delegate"] == ["0", "1"]


def test_explain_needs_a_lowered_graph():
    with pytest.raises(rushlight.ExportError, match="what `lower` returns"):
        explain(exir.trace(nn.ReLU(), (torch.randn(3),)))
