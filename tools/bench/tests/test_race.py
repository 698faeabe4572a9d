"""Real processes take real turns. No assertion depends on how long they take."""

import os
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from pathlib import Path

import pytest

from rushlight.tools.bench import checkout, race
from rushlight.tools.bench.engines import ENGINES, OURS
from rushlight.tools.bench.inference import pairs_among, with_baseline
from rushlight.tools.bench.prepare import kept
from rushlight.tools.bench.rounds import Limits
from rushlight.tools.bench.tests.contestants import logging_contestant
from rushlight.tools.bench.worker import in_new_process, new_worker
from rushlight.tools.devkit.host import DevError


def test_contestants_alternate_and_each_round_has_new_processes(tmp_path, monkeypatch):
    monkeypatch.setattr(race, "_ROUND_SECONDS", 0)
    log = tmp_path / "log"
    figures = race.race({name: partial(logging_contestant, name, log) for name in "ab"}, [], Limits(least_rounds=2))
    assert [len(each.round_seconds) for each in figures.values()] == [2, 2]
    assert len({int(outputs[0]) for each in figures.values() for outputs in each.outputs}) == 4
    # Whatever the order, the loads bring a change of contestant, and so does each pair of turns.
    assert log.read_text().count("ab") + log.read_text().count("ba") >= 2 * (1 + race._LEAST_TURNS)


def test_a_worker_is_stopped_between_calls_and_gone_afterwards():
    with new_worker() as worker:
        assert worker.call(os.getpid) == worker.pid
        assert os.waitid(os.P_PID, worker.pid, os.WSTOPPED | os.WNOWAIT).si_code == os.CLD_STOPPED
        assert worker.call(abs, -1) == 1
    assert not Path(f"/proc/{worker.pid}").exists()


def test_a_workers_output_is_shown_only_after_a_failure(capfd):
    in_new_process(os.write, 1, b"chatter")
    with pytest.raises(BrokenProcessPool):
        in_new_process(exec, "import os; os.write(2, b'last words'); os._exit(1)")
    assert capfd.readouterr() == ("", "last words")


def test_a_value_is_kept_until_its_recipe_changes(tmp_path):
    first, again, other = (kept(tmp_path / "a value", recipe, os.getpid) for recipe in "aab")
    assert first == again != other


def test_a_baseline_has_files_of_its_own_and_races_its_twin(tmp_path):
    other = checkout.Checkout(tmp_path, tmp_path)
    ours = ENGINES[OURS]
    engines = with_baseline({"rushlight float32": ours, "rushlight int8": ours, "peer": ENGINES["openvino"]}, other)
    assert (engines["baseline int8"].file, engines["baseline int8"].checkout) == ("baseline/model.pte", other)
    assert pairs_among(list(engines)) == [
        ("rushlight float32", "rushlight int8"),
        ("rushlight float32", "peer"),
        ("rushlight float32", "baseline float32"),
        ("rushlight int8", "baseline int8"),
    ]


def test_a_process_that_has_our_rushlight_cannot_pass_for_the_baseline(tmp_path):
    with pytest.raises(DevError, match="expected the rushlight of"):
        in_new_process(checkout.Checkout(tmp_path, tmp_path).use)
