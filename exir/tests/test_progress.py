import io
import re
import sys
import threading
from unittest import mock

import pytest
import torch

import rushlight
from rushlight import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def shown(monkeypatch):
    """Gives what `work` writes to a stream, if it counts as long after so many seconds."""

    def shown(work, stream, quiet_seconds=0):
        monkeypatch.setenv("TERM", "xterm")
        monkeypatch.setattr(sys, "stderr", stream)
        monkeypatch.setattr(progress, "_QUIET_SECONDS", quiet_seconds)
        progress._console.cache_clear()
        work()
        progress._console.cache_clear()
        assert sys.stderr is stream
        return stream.getvalue()

    return shown


def nested():
    pairs = [(a, b) for a in progress.track("ab", "Outer") for b in progress.track(iter([1, 2]), "Inner", total=2)]
    assert pairs == [("a", 1), ("a", 2), ("b", 1), ("b", 2)]


def test_long_work_shows_on_a_terminal(shown):
    written = shown(nested, Terminal())
    assert "Outer" in written
    assert "Inner" in written


def test_short_work_and_other_streams_get_nothing(shown):
    assert shown(nested, Terminal(), quiet_seconds=3600) == ""
    assert shown(nested, io.StringIO()) == ""


def test_an_export_shows_its_stages(shown):
    def export():
        rushlight.export(torch.nn.Linear(2, 2), torch.ones(2))

    def slowly():
        # Each stage lasts until its line is there.
        with mock.patch.object(threading.Timer, "cancel"):
            export()

    assert re.search("Tracing.*Lowering.*Writing.*Verifying", shown(slowly, Terminal()), re.DOTALL)
    assert shown(export, Terminal(), quiet_seconds=3600) == ""
    assert shown(export, io.StringIO()) == ""


def test_a_failure_brings_the_cursor_back(shown):
    def fail():
        with pytest.raises(ZeroDivisionError):
            for number in progress.track([1, 0, 1], "Dividing"):
                _ = 1 / number

    written = shown(fail, Terminal())
    assert written.rindex("\x1b[?25h") > written.rindex("\x1b[?25l")
