"""A file's flat inputs follow the signature, whatever the order of `kwargs`."""

import functools

import pytest
import torch
from torch import nn
from torch.export import Dim

import rushlight
from rushlight.exir.tests.matching import assert_matches


class Weighs(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(()))

    def forward(self, ids, mask=None, unused=None, types=None):
        return (ids.sum() + 10 * mask.sum() + 100 * types.sum()) * self.scale

    def reversed(self, types, mask, *, ids):
        return self.forward(ids, mask, types=types)


def tokens(length=3):
    return {"types": torch.rand(2), "ids": torch.rand(length), "mask": torch.rand(4)}


def assert_order(program, function, names, method="forward", length=3):
    given = tokens(length)
    outputs = rushlight.load(program.buffer).run(method, [given[name] for name in names.split()])
    assert_matches(outputs[0], function(**given))


@pytest.mark.parametrize("export", [rushlight.export, rushlight.export_training])
@pytest.mark.parametrize(
    "shapes",
    [{"mask": None, "types": None, "ids": {0: Dim("n", max=8)}}, ({0: Dim("n", max=8)}, None, None)],
    ids=["by name", "by position"],
)
def test_dynamic_shapes(export, shapes):
    model = Weighs()
    assert_order(export(model, kwargs=tokens(), dynamic_shapes=shapes), model, "ids mask types", length=7)


def test_each_method_has_its_own_order():
    model = Weighs()
    program = rushlight.export(
        model, {"forward": (), "reversed": ()}, kwargs={"forward": tokens(), "reversed": tokens()}
    )
    assert_order(program, model, "ids mask types")
    assert_order(program, model, "types mask ids", "reversed")


def test_a_partial_function():
    function = functools.partial(Weighs().forward, unused=1)
    assert_order(rushlight.export(function, kwargs=tokens()), function, "ids mask types")


@pytest.mark.parametrize(
    "sizes", [{}, {"max_sizes": {0: 8}}, {"dynamic_shapes": {"ids": {0: Dim("n", max=8)}, "mask": None, "types": None}}]
)
def test_collected_keywords_come_last_as_given(sizes):
    def function(mask, **others):
        return others["ids"].sum() + 10 * mask.sum() + 100 * others["types"].sum()

    assert_order(
        rushlight.export(function, kwargs=tokens(), **sizes), function, "mask types ids", length=5 if sizes else 3
    )


def test_an_exported_program_keeps_its_own_signature():
    model, given = Weighs(), tokens()
    exported = torch.export.export(model, (), {name: given[name] for name in ("ids", "mask", "types")})
    assert_order(rushlight.export(exported, kwargs=given), model, "ids mask types")


class Wraps(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.activation, self.model = nn.Identity(), model

    def forward(self, *args, **kwargs):
        return self.activation(self.model(*args, **kwargs))


@pytest.mark.parametrize("export", [rushlight.export, rushlight.export_training])
@pytest.mark.parametrize("wrap", [nn.DataParallel, Wraps, lambda model: Wraps(nn.DataParallel(model))])
def test_a_wrapper_has_the_order_of_what_it_wraps(wrap, export):
    model = Weighs()
    assert_order(export(wrap(model), kwargs=tokens()), model, "ids mask types")
