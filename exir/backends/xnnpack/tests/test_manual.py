"""The examples of the two pages on delegates run."""

import os
import re
from pathlib import Path

import pytest

DOCS = Path(os.environ["DOCS"]).absolute()


@pytest.mark.parametrize("page", ["executorch.md", "delegates.md"])
def test_examples_run_and_print_what_they_say(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    code = "".join(re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL))
    exec(code, {})
    assert "rushlight.export" in code
    assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*\)  # (.*)", code)
