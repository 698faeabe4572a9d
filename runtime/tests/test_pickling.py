"""A pickle or a copy of a module goes on where the module stood, and needs no file."""

import copy
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

from rushlight import LoadError, RunError, load
from rushlight.runtime.tests.programs import Builder, accumulator, doubler, identity, without_checksum

every_way = pytest.mark.parametrize(
    "duplicate", [lambda module: pickle.loads(pickle.dumps(module)), copy.deepcopy], ids=["pickle", "deepcopy"]
)


@every_way
@pytest.mark.parametrize("store", [bytes, without_checksum])
def test_the_buffers_come_along_and_then_go_their_own_way(duplicate, store):
    module = load(store(accumulator().build()))
    module([1, 1])
    other = duplicate(module)
    assert other([1, 1]).tolist() == [12, 22]
    assert module([5, 5]).tolist() == [16, 26]
    other.reset()
    assert duplicate(other.spawn())([0, 0]).tolist() == [10, 20]


@every_way
@pytest.mark.parametrize("seed", [None, 3])
def test_the_random_numbers_go_on(duplicate, seed):
    b = Builder()
    module = load(b.output(b.call("aten::randn.out", [3], b.tensor(3))).build())
    if seed:
        module.seed(seed)
    first = module().tolist()  # An odd count leaves a spare number.
    other = duplicate(module)
    assert first != other().tolist() == module().tolist()


@pytest.mark.parametrize("padding", [0, 2**20], ids=["copied", "mapped"])
def test_the_files_are_those_that_were_loaded(tmp_path, padding):
    b = Builder()
    b.output(b.add(b.constant(np.float32([1]), "w"), b.constant(np.float32([2])), b.tensor(1)))
    program, weights = tmp_path / "m.pte", tmp_path / "m.ptd"
    program.write_bytes(b.build() + bytes(padding))
    weights.write_bytes(b.build_data())
    module = load(program, data=weights)
    program.write_bytes(b"something else")
    weights.unlink()
    assert pickle.loads(pickle.dumps(module))() == 3


def test_spawns_store_their_file_once():
    module = load(accumulator().build() + bytes(2**20))
    assert len(pickle.dumps([module, module.spawn(), copy.deepcopy(module)])) < 1.1 * 2**20


@every_way
def test_the_memory_limit_holds(duplicate):
    b = Builder()
    view = b.call("aten::expand", b.tensor(1), [2**17], False, b.tensor(2**17, arena=None))
    with pytest.raises(RunError, match="memory limit of 1000000"):
        duplicate(load(b.output(view, view).build(), memory_limit=10**6)).run()


def test_a_damaged_pickle_is_refused():
    program = identity(3).build()
    damaged = program[:-1] + bytes([program[-1] ^ 1])
    with pytest.raises(LoadError):
        pickle.loads(pickle.dumps(load(program)).replace(program, damaged))


@pytest.mark.parametrize(("threads", "helpers"), [(None, 0), (2, 1)])
def test_only_a_thread_count_that_was_given_comes_along(threads, helpers, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    script = """
import os, pickle, sys, numpy
module, before = pickle.load(sys.stdin.buffer), len(os.listdir("/proc/self/task"))
assert set(module(numpy.ones(2**20, numpy.float32))) == {2}
print(len(os.listdir("/proc/self/task")) - before)
"""
    sent = pickle.dumps(load(doubler(2**20).build(), threads=threads))
    output = subprocess.check_output(
        [sys.executable, "-c", script], input=sent, env=os.environ | {"OMP_NUM_THREADS": "1"}
    )
    assert int(output) == helpers
