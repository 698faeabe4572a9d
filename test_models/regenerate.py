"""Exports every fixture into one folder."""

import argparse
import os
from pathlib import Path

from rushlight.errors import Error
from rushlight.test_models.fixtures import FIXTURES


def main() -> None:
    parser = argparse.ArgumentParser(prog="regenerate", description=__doc__)
    parser.add_argument("folder", type=Path)
    # Bazel runs a program in a folder of its own, and names the user's here.
    folder = Path(os.environ.get("BUILD_WORKING_DIRECTORY", ""), parser.parse_args().folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, fixture in FIXTURES.items():
            draft = folder / f"{name}.partial"  # `save` would need the C++ runtime.
            draft.write_bytes(fixture.export().buffer)
            draft.replace(folder / name)
    except (Error, OSError) as error:
        parser.exit(1, f"regenerate: {error}\n")


if __name__ == "__main__":
    main()
