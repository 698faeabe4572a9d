"""Writes the files that the fuzzer starts from: `seeds TEST_MODELS FOLDER`."""

import random
import sys
from pathlib import Path

from rushlight.runtime.tests import write_files


def joined(program, data):
    return program + bytes(-len(program) % 64) + data if data else program


def seeds(test_models):
    for path in [*test_models.glob("upstream/*/model.pte"), *test_models.glob("golden/*/*.pte")]:
        data = path.with_name("checkpoint.ptd") if path.stem == "training" else path.with_suffix(".ptd")
        yield f"{path.parent.name}_{path.stem}", joined(path.read_bytes(), data.exists() and data.read_bytes())
    for write in write_files.PROGRAMS:
        yield write.__name__, joined(write().build(), write().build_data())
    choices = random.Random(0)
    for index in range(4000):
        yield f"call_{index}", choices.randbytes(128)


if __name__ == "__main__":
    test_models, folder = map(Path, sys.argv[1:])
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in seeds(test_models):
        (folder / name).write_bytes(content)
