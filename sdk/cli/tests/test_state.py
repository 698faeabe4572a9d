"""The commands on programs that keep state, change their inputs or never end."""

from pathlib import Path

import numpy as np
import pytest

from rushlight import load
from rushlight.runtime.tests.programs import Builder, accumulator, doubler, spinner
from rushlight.sdk.bundled import Case, bundle

REPEATING = [["profile", "a.pte"], ["bench", "a.pte"], ["compare", "a.pte", "a.pte"]]


def save(path, builder):
    Path(path).write_bytes(builder.build())


@pytest.mark.parametrize("command", REPEATING, ids=lambda command: command[0])
def test_a_cache_that_fills_up_is_reset(cli, command):
    b = Builder()
    position = b.state(np.int64([0]))
    b.output(b.call("aten::index_select.out", b.constant(np.float32([1, 2, 3])), 0, position, b.tensor(1)))
    b.call("aten::copy_", position, b.add(position, b.constant(np.int64([1])), b.tensor(1, dtype="int64")), False)
    save("a.pte", b)
    cli(*command, "--runs", 10)


@pytest.mark.parametrize("command", REPEATING, ids=lambda command: command[0])
def test_a_timeout_ends_a_loop(cli, command):
    save("a.pte", spinner())
    np.save("stop.npy", False)
    assert "timeout of 0.01 seconds" in cli.error(*command, "stop.npy", "--timeout", "10ms")


def test_compare_pairs_inputs_and_outputs_by_name(cli):
    for path, order in [("a.pte", "xy"), ("b.pte", "yx")]:
        b = Builder()
        inputs = {name: b.input(b.tensor(2), name) for name in order}
        outputs = {"x": b.add(inputs["x"], inputs["x"], b.tensor(2)), "y": b.add(*inputs.values(), b.tensor(2))}
        b.output(*map(outputs.get, order)).nest((None, None), {}, dict.fromkeys(order))
        save(path, b)
    assert cli.json("compare", "a.pte", "b.pte", "--runs", 1)["error"] == 0


def save_difference(path, names):
    b = Builder()
    x, y = (b.input(b.tensor(1), name) for name in names or [None, None])
    if not names:
        b.record.input_names.clear()
    save(path, b.output(b.call("aten::sub.out", x, y, 1, b.tensor(1))))


@pytest.mark.parametrize(
    ("names", "keys", "message"),
    [
        (None, ["b", "a"], "does not name its inputs"),
        (None, ["arr_1", "b"], "does not name its inputs"),
        (["a", "b"], ["b", "c"], "expected the arrays a, b"),
        (["a", "b"], ["input_0", "input_1"], "expected the arrays a, b"),
        (["a", "b"], ["in0", "in1"], "expected the arrays a, b"),
        (None, ["0", "1"], "does not name its inputs"),
        (["input1", "input2"], ["input0", "input1"], "expected the arrays input1, input2"),
    ],
)
def test_named_arrays_are_not_taken_by_position(cli, names, keys, message):
    save_difference("a.pte", names)
    np.savez("named.npz", **dict.fromkeys(keys, np.float32([1])))
    assert message in cli.error("run", "a.pte", "named.npz")
    np.savez("numbered.npz", arr_1=np.float32([1]), arr_0=np.float32([5]))
    assert cli.json("run", "a.pte", "numbered.npz")["outputs"][0]["first_values"] == [4]


def test_nor_is_a_lone_array(cli):
    save("a.pte", doubler(1))
    np.savez("in.npz", labels=np.float32([1]))
    assert "expected the arrays x" in cli.error("run", "a.pte", "in.npz")


def test_compare_pairs_a_name_that_both_have(cli):
    save_difference("a.pte", ["x", "y"])
    save_difference("b.pte", ["y", "renamed"])
    assert cli.json("compare", "a.pte", "b.pte", "--runs", 1)["error"] == 2


def test_results_that_are_compared_draw_the_same_numbers(cli):
    b = Builder()
    save("a.pte", b.output(b.call("aten::rand.out", [4], b.tensor(4))))
    cli("compare", "a.pte", "a.pte", "--runs", 1, "--max-error", 0)
    module = load("a.pte")
    module.seed(0)
    Path("a.bpte").write_bytes(bundle("a.pte", {"forward": [Case([], module.run())]}))
    assert cli.json("run", "a.bpte")["passed"]


def test_compare_sees_changed_inputs(cli):
    for path, step in [("a.pte", 1), ("b.pte", 2)]:
        b = Builder()
        x = b.input(b.tensor(1), "x")
        b.record.changed_inputs.append(0)
        save(path, b.output(b.add(x, b.constant(np.float32([step])), b.tensor(1)), 7))
    np.save("x.npy", np.float32([0]))
    outputs = cli.json("compare", "a.pte", "b.pte", "x.npy", "--runs", 1)["outputs"]
    assert {row["name"]: row["error"] for row in outputs} == {"changed.x": 1, "output0": 0}


def test_a_bundles_methods_run_in_the_order_given(cli):
    initial, ones = np.float32([10, 20]), np.float32([1, 1])
    cases = {"peek": [Case([], [initial])], "forward": [Case([ones], [initial + ones])]}
    Path("a.bpte").write_bytes(bundle(accumulator().build(), cases))
    assert cli.json("run", "a.bpte")["passed"]
