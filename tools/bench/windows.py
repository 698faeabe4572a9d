"""Races the build for Windows, under Wine, against this system's own."""

import pickle
import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from subprocess import PIPE

from ..devkit import wine
from ..devkit.host import output
from .engines import ENGINES, OURS, Loader, Runner
from .inference import race_model
from .machine import describe
from .measure import Arrays
from .models import MODELS
from .options import Parser
from .publish import milliseconds, publish, table
from .report import wrong_outputs

_LINUX, _WINE = "Linux", "Wine"
# Runs in Windows' Python. None stands for the inputs of the run before, so that a run's time is not a pipe's.
_SERVANT = """
import pickle, sys, rushlight
module = rushlight.load(sys.argv[1], threads=int(sys.argv[2]))
inputs = None
while sys.stdin.buffer.peek(1):
    inputs = pickle.load(sys.stdin.buffer) or inputs
    sys.stdout.buffer.write(pickle.dumps(module.run("forward", inputs)))
    sys.stdout.buffer.flush()
"""


def _start_under_wine(variables: dict[str, str], threads: int) -> Loader:
    def load(path: Path) -> Runner:
        command = [*wine.python_command(), "-c", _SERVANT, wine.path_of(path), str(threads)]
        # Under Wine, Python does not start with one of our files as a stream.
        process = subprocess.Popen(command, env=variables, stdin=PIPE, stdout=PIPE, stderr=PIPE)
        sent: Arrays | None = None

        def run(inputs: Arrays) -> Arrays:
            nonlocal sent
            assert process.stdin and process.stdout and process.stderr
            pickle.dump(None if inputs is sent else inputs, process.stdin)
            process.stdin.flush()
            sent = inputs
            try:
                outputs: Arrays = pickle.load(process.stdout)
            except EOFError:
                raise RuntimeError(process.stderr.read().decode(errors="replace")) from None
            return outputs

        return run

    return load


def main() -> None:
    parser = Parser("windows", __doc__, Path("docs/systems.md"))
    parser.add_models(MODELS, ["resnet50"])
    parser.add_threads()
    options = parser.parse()
    wine.prepare()
    with tempfile.TemporaryDirectory() as folder:
        start = partial(_start_under_wine, wine.install_wheel(Path(folder)))
        engines = {_LINUX: ENGINES[OURS], _WINE: replace(ENGINES[OURS], start=start)}
        results = [result for model in options.models for result in race_model(model, engines, options)]
    if wrong := wrong_outputs(results):
        sys.exit(wrong)
    rows = [
        [
            result.model,
            result.threads,
            *(milliseconds(result.figures[name].seconds) for name in engines),
            result.speed(_LINUX, _WINE).with_margin(),
        ]
        for result in results
    ]
    figures = table(["Model", "Threads", "Linux, ms", "Wine, ms", "Wine's time over Linux's"], rows, labels=2)
    version = output(wine.LAUNCHER, "--version").split()[0].removeprefix("wine-")
    parts = figures, f"{describe()} Wine {version}."
    print(*parts, sep="\n\n")
    publish(options.publish, *parts, option="windows")


if __name__ == "__main__":
    main()
