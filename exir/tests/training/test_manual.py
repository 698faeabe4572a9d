"""docs/training.md stays true."""

import os
import re
from pathlib import Path

import rushlight

MANUAL = (Path(os.environ["DOCS"]) / "training.md").read_text()


def test_its_python_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scope = {}
    exec("import torch; torch.manual_seed(0)", scope)
    for example in re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL):
        exec(example, scope)
    assert rushlight.load("trained.pte")(scope["x"][:1]).argmax() == scope["labels"][0]
