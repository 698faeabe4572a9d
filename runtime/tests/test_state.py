"""State is whole or refused, and belongs to the weights that made it. Random numbers are random."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from rushlight import RunError, load
from rushlight.runtime import ops
from rushlight.runtime.tests.programs import Builder, accumulator, without_checksum
from rushlight.schema import program as pte


def counter(record=True, through_a_view=False):
    """Looks up `before`, counts the run, looks up `after`, and spins unless `stop`."""
    b = Builder(record=record)
    count = b.state(np.float32([0])) if record else b.tensor(1)
    before, after, stop = (
        b.input(b.tensor(1, dtype="int64")),
        b.input(b.tensor(1, dtype="int64")),
        b.tensor(dtype="bool"),
    )
    b.input(stop)
    one = b.call("aten::index_select.out", b.constant(np.float32([1])), 0, before, b.tensor(1))
    target = b.call("aten::alias", count, b.tensor(1, arena=None)) if through_a_view else count
    b.call("aten::copy_", target, b.add(count, one, b.tensor(1)), False)
    b.output(b.call("aten::index_select.out", count, 0, after, b.tensor(1)))
    b.emit(pte.JumpFalseCall(stop, len(b.instructions)))
    b.begin("stateless")
    return b.output(7).build()


COUNTERS = {"ours": counter(), "through a view": counter(through_a_view=True), "another exporter's": counter(False)}


@pytest.mark.parametrize("kind", COUNTERS)
@pytest.mark.parametrize("failure", [[[0], [9], True], [[0], [0], False]], ids=["an error", "a timeout"])
def test_a_run_that_fails_after_a_write_is_not_built_on(kind, failure):
    module = load(COUNTERS[kind])
    assert module([0], [0], True) == 1
    saved = module.snapshot()
    for mend, count in [(module.reset, 1), (lambda: module.restore(saved), 2)]:
        with pytest.raises(RunError, match="outside|timed out"):
            module.run("forward", failure, timeout=0.2)
        assert module.run("stateless") == [7]
        for use in [lambda: module([0], [0], True), module.snapshot]:
            with pytest.raises(RunError, match="half written: call `reset` or `restore`"):
                use()
        mend()
        assert module([0], [0], True) == count


@pytest.mark.parametrize("kind", COUNTERS)
def test_a_run_that_fails_before_any_write_changes_nothing(kind):
    module = load(COUNTERS[kind])
    assert module([0], [0], True) == 1
    for inputs in [[[9], [0], True], [[0, 0], [0], True]]:
        with pytest.raises(RunError):
            module(*inputs)
    assert module([0], [0], True) == 2


def stepping(amount, key=None):
    b = Builder()
    total = b.state(np.float32([0]))
    b.call("aten::copy_", total, b.add(total, b.constant(np.float32([amount]), key), b.tensor(1)), False)
    return b.output(total)


@pytest.mark.parametrize("key", [None, "w"])
@pytest.mark.parametrize("store", [bytes, without_checksum])
def test_a_snapshot_of_other_weights_is_refused(key, store):
    old, same, new = (load(store(b.build()), data=store(b.build_data())) for b in (stepping(n, key) for n in (1, 1, 2)))
    old()
    same.restore(old.snapshot())
    assert same() == 2
    with pytest.raises(RunError, match="other weights"):
        new.restore(old.snapshot())


def test_a_damaged_snapshot_is_refused():
    module = load(accumulator().build())
    with pytest.raises(RunError, match="damaged"):
        module.restore(module.snapshot()[:-1] + b"\1")


def test_executorchs_methods_share_their_buffers_if_they_were_exported_so():
    module = load(Path(os.environ["CORPUS"], "state_shared.pte"))
    module.run("set", [[10, 10]])
    assert module.run("add", [[1, 1]])[-1].tolist() == [11, 11]
    assert module.run("get", [[1, 2]])[-1].tolist() == [11, 22]
    module.reset()
    assert module.run("get", [[1, 2]])[-1].tolist() == [0, 0]


def noise():
    b = Builder()
    return b.output(b.call("aten::rand.out", [4], b.tensor(4))).build()


def draws(*modules):
    return [tuple(module().tolist()) for module in modules]


def test_loads_spawns_and_single_calls_draw_different_numbers():
    module = load(noise())
    assert len(set(draws(module, load(noise()), module.spawn(), module.spawn()))) == 4
    assert len({tuple(ops.call("aten::rand.out", [4], np.float32)) for _ in range(3)}) == 3


def test_a_seed_repeats_the_whole_family_but_gives_each_its_own_stream():
    def family():
        module = load(noise())
        module.seed(7)
        first = module.spawn()
        return draws(module, first, module.spawn(), first.spawn())

    assert family() == family()
    assert len(set(family())) == 4
    assert family()[0] == tuple(ops.call("aten::rand.out", [4], np.float32, seed=7).tolist())


def test_processes_draw_different_numbers_even_after_a_fork(tmp_path):
    (tmp_path / "noise.pte").write_bytes(noise())
    script = "import os, sys, rushlight; module = rushlight.load(sys.argv[1]); os.fork() and os.wait(); print(module())"
    command = [sys.executable, "-W", "ignore", "-c", script, tmp_path / "noise.pte"]
    assert len({line for _ in range(2) for line in subprocess.check_output(command).splitlines()}) == 4
