import json
from typing import NamedTuple

import pytest

from rushlight.sdk.cli import main


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=pytest.fail)


class Command:
    """Runs `rushlight` in this process."""

    def __init__(self, capsys):
        self._capsys = capsys

    def __call__(self, *arguments, status=0):
        result = Result(main([*map(str, arguments)]), *self._capsys.readouterr())
        assert status in (None, result.status), result.err
        return result

    def json(self, *arguments, status=0):
        return self(*arguments, "--json", status=status).json

    def error(self, *arguments, status=1):
        """The one line of a failure."""
        *notes, line = self(*arguments, status=status).err.splitlines()
        assert all(note.startswith("rushlight: ") and "error:" not in note for note in notes)
        assert line.startswith("rushlight: error: ")
        return line.removeprefix("rushlight: error: ")


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Its working folder is empty, and has a space in its name."""
    folder = tmp_path / "my models"
    folder.mkdir()
    monkeypatch.chdir(folder)
    return Command(capsys)
