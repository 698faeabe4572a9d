"""docs/sdk.md stays true."""

import os
import re
import shutil
from pathlib import Path

import numpy as np
import typer

from rushlight.sdk.cli.app import app

MANUAL = (Path(os.environ["DOCS"]) / "sdk.md").read_text()
CASE = Path(os.environ["CORPUS"]).absolute() / "mlp"


def test_its_python_examples_run(cli):
    shutil.copy(CASE / "model.pte", "model.pte")
    arrays = np.load(CASE / "io.npz")
    scope = {"x": arrays["forward/0/in0"], "expected": arrays["forward/0/out0"]}
    for example in re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL):
        exec(example, scope)
    assert "passed" in cli("run", "model.bpte").out


def test_the_commands_and_options_that_it_names_exist():
    commands = typer.main.get_command(app).commands
    options = {name for command in commands.values() for parameter in command.params for name in parameter.opts}
    assert set(re.findall(r"`rushlight (\w+)", MANUAL)) <= commands.keys()
    assert set(re.findall(r"--[a-z][a-z-]+", MANUAL)) <= {*options, "--help"}
