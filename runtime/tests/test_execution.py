"""Control flow, views, state, and what a failed run says."""

import itertools

import numpy as np
import pytest

from rushlight import RunError, load
from rushlight.runtime.tests.programs import Builder, accumulator, spinner
from rushlight.schema import debug, metadata
from rushlight.schema import program as pte


def test_branches_move_their_results_to_one_place():
    b = Builder()
    flag, x, result = b.input(b.tensor(dtype="bool")), b.input(b.tensor(2)), b.tensor(2)
    b.emit(pte.JumpFalseCall(flag, 4))
    b.emit(pte.MoveCall(b.add(x, x, b.tensor(2)), result))
    b.emit(pte.JumpFalseCall(b.value(False), 5))
    b.emit(pte.MoveCall(b.constant(np.float32([7, 8])), result))
    module = load(b.output(b.add(result, x, b.tensor(2))).build())
    assert [module(flag, [1, 2]).tolist() for flag in [True, False, True]] == [[3, 6], [8, 10], [3, 6]]


def test_each_run_starts_its_counters_afresh():
    module = load(spinner().build())
    with pytest.raises(RunError, match="timed out"):
        module.run("forward", [False], timeout=0.01)
    assert [module(True), module(True)] == [1, 1]


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_view_follows_its_source(dynamic):
    b = Builder(record=False)
    x = b.input(b.tensor(4, 3, dynamic=dynamic))
    turned = b.call("aten::permute", x, [1, 0], b.tensor(3, 4, arena=None, dynamic=dynamic))
    module = load(b.output(b.add(turned, turned, b.tensor(3, 4, dynamic=dynamic)), turned).build())
    for rows in [2, 0, 4] if dynamic else [4, 4]:
        x = np.random.default_rng(rows).random((rows, 3), np.float32)
        np.testing.assert_array_equal(module(x), (2 * x.T, x.T), strict=True)


def test_unplanned_tensors_may_live_in_the_callers_arrays():
    b = Builder()
    x = b.input(b.tensor(2, 3, arena=None))
    twice = b.add(x, x, b.tensor(2, 3, arena=None))
    views = [b.call("aten::permute", source, [1, 0], b.tensor(3, 2, arena=None)) for source in [x, twice]]
    module = load(b.output(twice, twice, x, *views).build())
    base = np.arange(6, dtype=np.float32).reshape(2, 3)
    inputs = [base.copy(), np.asfortranarray(base + 1), base + 2]
    for step, outputs in enumerate([module(x) for x in inputs]):
        x = base + step
        for got, expected in zip([inputs[step], *outputs], [x, 2 * x, 2 * x, x, x.T, 2 * x.T], strict=True):
            np.testing.assert_array_equal(got, expected)
        assert not any(np.shares_memory(a, b) for a, b in itertools.combinations([inputs[step], *outputs], 2))


@pytest.mark.parametrize("through_a_view", [False, True])
def test_an_unplanned_input_that_is_written_is_copied_first(through_a_view):
    b = Builder()
    x = b.input(b.tensor(2, arena=None))
    target = b.call("aten::alias", x, b.tensor(2, arena=None)) if through_a_view else x
    b.call("aten::copy_", target, b.constant(np.float32([7, 8])), False)
    ones = np.ones(2, np.float32)
    assert load(b.output(target).build())(ones).tolist() == [7, 8]
    assert ones.tolist() == [1, 1]


def test_outputs_may_be_of_any_kind_and_repeat():
    b = Builder()
    weight = b.constant(np.float32([1, 2]))
    first, second, *rest = load(b.output(weight, weight, 3, 0.5, True, "é", None, [1, 2]).build())()
    first[0] = 9
    assert (second.tolist(), rest) == ([1, 2], [3, 0.5, True, "é", None, [1, 2]])


def test_state_starts_as_exported_and_is_shared_by_methods():
    module = load(accumulator().build())
    assert [module([1, 2]).tolist(), module([1, 2]).tolist()] == [[11, 22], [12, 24]]
    assert module.run("peek")[0].tolist() == [12, 24]


def test_methods_of_another_exporters_file_keep_their_own_state():
    b = accumulator()
    b.metadata = None
    b.plan.non_const_buffer_sizes[2] += 64  # A second arena of one size in all methods is a shared one.
    module = load(b.build())
    module([1, 2])
    assert module.run("peek")[0].tolist() == [10, 20]


@pytest.mark.parametrize("size", [2, 100_000])
def test_state_can_be_reset_saved_and_restored(size):
    b, ones = accumulator([10] * size), np.ones(size, np.float32)
    module = load(b.build())
    module(ones)
    saved = module.snapshot()
    module(ones)
    other = module.spawn()
    assert set(other(ones)) == {11}
    for restored in [module, other]:
        restored.restore(saved)
        assert set(restored(ones)) == {12}
    module.reset()
    assert set(module(ones)) == {11}
    with pytest.raises(RunError, match="expected a snapshot of this program"):
        module.restore(saved[1:])


def test_a_snapshot_of_another_program_with_as_much_state_is_refused():
    module, other = load(accumulator([10, 20]).build()), load(accumulator([10, 20, 30]).build())
    assert len(other.snapshot()) == len(module.snapshot())
    with pytest.raises(RunError, match="expected a snapshot of this program, got one of another"):
        module.restore(other.snapshot())
    assert module([0, 0]).tolist() == [10, 20]


@pytest.mark.parametrize("size", [2, 100_000])
def test_state_with_no_initial_value_is_reset_to_zeros(size):
    b = Builder()
    total = b.tensor(size, arena=2)
    b.call("aten::copy_", total, b.input(b.tensor(size)), False)
    b.begin("peek")
    module = load(b.output(b.tensor(size, arena=2)).build())
    module(np.ones(size, np.float32))
    assert module.run("peek")[0].all()
    module.reset()
    assert not module.run("peek")[0].any()


def test_a_failure_names_the_operator_the_values_the_module_and_the_line():
    b = Builder()
    table, ids = b.constant(np.zeros((5, 2), np.float32)), b.input(b.tensor(1, dtype="int64"))
    origin = debug.Origin("encoder.tokens", "Embedding", "model.py", 12)
    module = load(
        b.output(b.call("aten::embedding.out", table, ids, -1, False, False, b.tensor(1, 2), origin=origin)).build()
    )
    with pytest.raises(RunError) as failure:
        module([77])
    first, *rest = str(failure.value).splitlines()
    assert first.startswith("forward, instruction 0 (aten::embedding.out): ") and "77" in first
    assert rest == [
        "  in module encoder.tokens (Embedding)",
        "  at model.py:12",
        "  with arguments float32[5, 2], int64[1], -1, False, False, float32[1, 2]",
    ]
    assert module([4]).tolist() == [[0, 0]]


def test_the_users_strings_come_back():
    b = Builder()
    b.metadata.entries.append(metadata.Entry("labels", "chat,猫"))
    assert load(b.build()).metadata == {"labels": "chat,猫"}
    assert load(Builder(record=False).build()).metadata == {}


def test_a_traced_run_reports_what_each_instruction_wrote():
    module, seen = load(accumulator().build()), []
    module._run_traced("forward", [[1, 2]], lambda index, values: seen.append((index, [v.tolist() for v in values])))
    assert seen == [(0, [[11, 22]]), (1, [[11, 22]])]
    with pytest.raises(ZeroDivisionError):
        module._run_traced("forward", [[1, 2]], lambda *_: 1 / 0)
    with pytest.raises(RunError, match="within its own run"):
        module._run_traced("forward", [[1, 2]], lambda *_: module([1, 2]))
