"""Threads, signals, forks, and what a module takes from its process."""

import gc
import multiprocessing
import os
import resource
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from rushlight import LoadError, RunError, load
from rushlight.runtime.tests.programs import accumulator, doubler, spinner
from rushlight.schema import metadata


class Spinning:
    """Keeps a module busy from another thread."""

    def __init__(self, module, seconds):
        self.thread = threading.Thread(target=pytest.raises, args=(RunError, module.run, "forward", [False], seconds))
        self.thread.start()
        with pytest.raises(RunError, match="timed out"):
            while self.thread.is_alive():
                module.run("forward", [True], timeout=0.02)


def run_script(script, *args):
    return subprocess.run([sys.executable, "-c", script, *args], capture_output=True, text=True, timeout=120)


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def test_an_unknown_instruction_set_is_refused(monkeypatch):
    monkeypatch.setenv("RUSHLIGHT_MAX_ISA", "avx-2")
    with pytest.raises(LoadError, match=r"RUSHLIGHT_MAX_ISA to be .* or .*, but it is 'avx-2'"):
        load(doubler().build())


def test_threads_take_turns():
    module = load(accumulator([0] * 1000).build())
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(module, [np.ones(1000, np.float32)] * 400))
    assert sorted(tuple(set(result)) for result in results) == [(count + 1,) for count in range(400)]


def test_python_runs_meanwhile_and_a_timeout_covers_the_wait():
    module = load(spinner().build())
    Spinning(module, 0.5).thread.join()
    assert module(True) == 1


@pytest.mark.parametrize("timeout", [-1, float("nan"), "1"])
def test_a_bad_timeout_is_refused(timeout):
    with pytest.raises(RunError, match="expected a timeout in seconds"):
        load(spinner().build()).run("forward", [True], timeout)


def test_ctrl_c_ends_an_endless_loop():
    module = load(spinner().build())
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        module(False)
    signal.signal(signal.SIGINT, previous)
    assert module(True) == 1


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_can_use_modules_that_were_busy_or_threaded():
    busy, threaded = load(spinner().build()), load(doubler(2**20).build(), threads=2)
    x = np.ones(2**20, np.float32)
    threaded(x)
    spinning = Spinning(busy, 0.5)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(busy.run("forward", [True], 30) != [1] or set(threaded(x)) != {2})
    )
    child.start()
    child.join(60)
    spinning.thread.join()
    assert child.exitcode == 0


def test_python_exits_while_a_daemon_thread_runs(tmp_path):
    (tmp_path / "m.pte").write_bytes(spinner().build())
    script = """
import sys, threading, time, rushlight
def repeat(module, stop):
    while True:
        module(stop)
for stop in [True, False]:
    threading.Thread(target=repeat, args=(rushlight.load(sys.argv[1]), stop), daemon=True).start()
time.sleep(0.2)
"""
    result = run_script(script, tmp_path / "m.pte")
    assert (result.returncode, result.stderr) == (0, "")


def test_running_out_of_memory_is_an_error(tmp_path):
    (tmp_path / "m.pte").write_bytes(doubler(2**26).build())
    script = """
import resource, sys, numpy, rushlight
module = rushlight.load(sys.argv[1], threads=1)
x = numpy.broadcast_to(numpy.float32(1), 2**26)
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**26, -1))
for attempt in [lambda: rushlight.load(sys.argv[1]), lambda: module(x)]:
    try:
        attempt()
    except rushlight.Error as error:
        print(type(error).__name__, "memory" in str(error) or "room" in str(error))
"""
    assert run_script(script, tmp_path / "m.pte").stdout.split() == ["LoadError", "True", "RunError", "True"]


def test_outputs_outlive_their_module_and_a_module_its_mapped_file(tmp_path):
    (tmp_path / "m.pte").write_bytes(accumulator().build() + bytes(2**20))
    module = load(tmp_path / "m.pte")
    (tmp_path / "m.pte").unlink()
    module.reset()
    first, second = module([1, 1]), module([1, 1])
    del module
    gc.collect()
    assert (first.tolist(), second.tolist()) == ([11, 21], [12, 22])


def test_memory_follows_the_sizes_that_are_used():
    b = doubler(2**16, 2**10, dynamic=True)
    b.record.ranges.append(metadata.SizeRange(0, 0, 1, 2**16))
    program, before = b.build(), resident_bytes()
    module = load(program)
    module(np.ones((4, 2**10), np.float32))
    assert resident_bytes() - before < 2**22  # 512 MB are planned.


def test_a_million_runs_and_ten_thousand_loads_leave_nothing_behind(tmp_path):
    (tmp_path / "m.pte").write_bytes(doubler(2**16).build() + bytes(2**20))
    small, x, large = load(doubler(2).build()), np.ones(2, np.float32), np.ones(2**16, np.float32)

    def usage_after(rounds):
        for _ in range(rounds):
            load(tmp_path / "m.pte", threads=2)(large)
            with pytest.raises(RunError):
                small(large)
            for _ in range(100):
                small(x)
        gc.collect()
        return resident_bytes(), [len(list(Path("/proc/self", name).iterdir())) for name in ["fd", "task"]]

    (memory, counts), (later_memory, later_counts) = usage_after(200), usage_after(10_000)
    assert later_memory - memory < 2**20 and later_counts == counts
