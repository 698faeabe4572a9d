"""The pattern matcher, the driver of rules, and the check between stages."""

import dataclasses

import pytest
import torch

from rushlight import exir
from rushlight.exir.ir.editing import insert, insert_constant, rewrite
from rushlight.exir.ir.nodes import Facts, aten, calls, placeholders, results, tensor_type, type_of
from rushlight.exir.ir.patterns import call, either, match, named
from rushlight.exir.ir.rules import Rules, require
from rushlight.exir.passes.pipeline import run_stages
from rushlight.exir.tests.matching import Function

MUL, SIN, COS = aten.mul.Tensor, aten.sin.default, aten.cos.default


def method_of(function):
    return exir.lower(exir.trace(Function(function), (torch.ones(2, 3), torch.ones(2, 3))))._reference


@pytest.fixture(scope="module")
def method():
    return method_of(lambda x, y: (x.sin() * y).sum([0, 1]))


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        (call(MUL, call(SIN, "a"), "b"), {"a": 0, "b": 1}),
        (call(MUL, "b", call(SIN, "a")), None),
        (call(MUL, "b", call(SIN, "a"), commutes=True), {"a": 0, "b": 1}),
        (call(MUL, call(SIN, "a"), "a"), None),
        (call(MUL, call(COS, "b") | call((COS, SIN), "a")), {"a": 0}),
        (call(MUL, ..., named("b", where=lambda node: node.op == "placeholder")), {"b": 1}),
        (call(MUL, named("a", where=lambda node: node.op == "placeholder")), None),
        (call(MUL, ..., ..., ...), None),
    ],
)
def test_a_pattern_names_what_it_matches(method, pattern, names):
    found = match(call(aten.sum.dim_IntList, pattern), results(method.graph)[0])
    inputs = placeholders(method.graph)
    assert (found and vars(found)) == (names and {name: inputs[index] for name, index in names.items()})


def test_lists_literals_and_known_names(method):
    def fits(axes, **known):
        return bool(match(call(aten.sum.dim_IntList, ..., axes, False), results(method.graph)[0], **known))

    assert [fits([0, either(-1, 1)]), fits([0, "axis"], axis=1), fits([0, "axis"], axis=0), fits([0])] == [
        True,
        True,
        False,
        False,
    ]


def test_the_first_rule_that_does_not_decline_replaces_the_call():
    rules = Rules()

    @rules.on(call(SIN, "x"))
    def cosine(node, x, seen):
        require(x.op == "placeholder", "it is too deep")
        rewrite(node, COS, x)

    @rules.on(call((SIN, COS)))
    def watch(node, seen):
        seen.append(node)

    graph, seen = method_of(lambda x, y: (x * y).sin() * x.sin()).graph, []
    rules(graph, seen=seen)
    assert [(node.target, Facts(node).objection) for node in calls(graph, SIN, COS)] == [
        (SIN, "it is too deep"),
        (COS, None),
    ]
    assert seen == list(calls(graph, SIN))


def wrong_shape(node):
    rewrite(node, aten.permute.default, node.args[0], [1, 0])


def wrong_constant(node):
    node.update_arg(0, insert_constant(node, torch.ones(2, 3)))
    Facts(node.args[0]).type = dataclasses.replace(tensor_type(node), dtype=torch.int64)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (wrong_shape, r"is said to be a float32\[2, 3\], but gives a float32\[3, 2\]"),
        (wrong_constant, "nor a constant of its type"),
        (lambda node: setattr(node, "target", aten.clone.default), "must have each argument"),
        (lambda node: setattr(Facts(node), "dim_order", (0, 2, 1)), "with the dim_order"),
        (lambda node: insert(node, type_of(node), aten.sin_.default, node.args[0]), "changes an argument"),
    ],
)
def test_a_stage_that_breaks_the_graph_is_named(method, fault, message):
    with pytest.raises(AssertionError, match=f"after the stage 'faulty'.*{message}"):
        run_stages(method, {"faulty": lambda graph: fault(next(calls(graph, SIN)))})
