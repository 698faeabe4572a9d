"""Inputs and outputs by name."""

import collections

import numpy as np
import pytest
import torch

import rushlight
from rushlight.exir.tests.matching import BACKENDS

IDS = torch.ones(2, 3, dtype=torch.int64)


def model(ids, scale, *, extra):
    scale.mul_(2)
    return {"scores": ids * scale, "more": [extra["bias"] - scale, 7]}


def load(**options):
    kwargs = {"extra": {"bias": torch.ones(1)}}
    shapes = {"ids": {0: torch.export.Dim("batch", min=2, max=8)}, "scale": None, "extra": {"bias": None}}
    program = rushlight.export(model, (IDS, torch.ones(1)), kwargs=kwargs, dynamic_shapes=shapes, **options)
    return rushlight.load(program.buffer)


@pytest.mark.parametrize("backend", BACKENDS)
def test_signature(backend):
    signature = load(backend=backend).signature()
    assert [(x.name, x.dtype, x.shape, x.ranges, x.is_changed) for x in signature.inputs] == [
        ("ids", np.int64, (8, 3), ((2, 8), (3, 3)), False),
        ("scale", np.float32, (1,), ((1, 1),), True),
        ("extra['bias']", np.float32, (1,), ((1, 1),), False),
    ]
    outputs = [("scores", np.float32, (8, 3)), ("more.0", np.float32, (1,)), ("more.1", int, None)]
    assert [(y.name, y.dtype, y.shape) for y in signature.outputs] == outputs


def test_inputs_by_name_come_in_any_order():
    module, inputs = load(), {"extra['bias']": [10], "scale": np.float32([3]), "ids": IDS}
    scores, rest, _ = module.run("forward", inputs)
    assert (set(scores.flat), rest, inputs["scale"]) == ({6}, 4, 6)
    for wrong in [{"ids": IDS}, {**inputs, "mask": IDS}]:
        with pytest.raises(rushlight.RunError, match=r"expected the inputs \['ids', 'scale', "):
            module.run("forward", wrong)
    with pytest.raises(rushlight.RunError, match="no method 'predict'"):
        module.signature("predict")


def test_a_name_that_the_file_lacks_is_not_taken_by_its_position():
    module = load(strip=True)
    assert [x.name for x in module.signature().inputs] == ["input0", "input1", "extra['bias']"]
    with pytest.raises(rushlight.RunError, match="stripped"):
        module.run("forward", {"ids": IDS, "scale": np.float32([3]), "extra['bias']": [10]})


def test_outputs_without_keys_are_numbered():
    module = rushlight.load(rushlight.export(lambda x, flag: (x + 1, x > 0), (IDS, True)).buffer)
    assert [(x.name, x.dtype) for x in module.signature().inputs] == [("x", np.int64), ("flag", bool)]
    assert [(y.name, y.dtype) for y in module.signature().outputs] == [("output0", np.int64), ("output1", np.bool)]


def test_a_named_tuple_is_not_taken_against_its_names():
    Pair, Swapped = (collections.namedtuple("Pair", fields) for fields in ["a b", "b a"])
    a, b = torch.ones(1), torch.zeros(1)
    flat = rushlight.load(rushlight.export(lambda a, b: a - b, (a, b)).buffer)
    assert flat.run("forward", Swapped(a=a, b=b)) == [1]
    nested = rushlight.load(rushlight.export(lambda p: p.a - p.b, (Pair(a, b),)).buffer)
    assert nested(Pair(a, b)) == nested((a, b)) == 1
    with pytest.raises(rushlight.RunError, match="got p.b in the place of p.a"):
        nested(Swapped(a=a, b=b))


def test_a_changed_input_may_not_overlap_itself():
    module = rushlight.load(rushlight.export(lambda x: x.add_(1) * 2, torch.ones(3)).buffer)
    with pytest.raises(rushlight.RunError, match="its elements share memory"):
        module(torch.zeros(1).expand(3))


def test_the_keywords_of_an_exported_program_are_not_taken_by_position():
    class Difference(torch.nn.Module):
        def forward(self, a, b):
            return a - b

    a, b = torch.ones(1), torch.zeros(1)
    module = rushlight.load(rushlight.export(torch.export.export(Difference(), (), {"b": b, "a": a})).buffer)
    assert module(a=a, b=b) == 1
    with pytest.raises(rushlight.RunError, match="expected the arguments"):
        module(a, b)
