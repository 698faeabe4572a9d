"""run.py PROGRAM INPUT: runs a file without torch, and prints its output and its time as JSON."""

import json
import sys

import numpy as np

from ..bench.measure import median_seconds


def main(program_path: str, image_path: str) -> None:
    sys.modules["torch"] = None  # type: ignore[assignment]  # From here on, importing torch fails.
    import rushlight

    module = rushlight.load(program_path)
    image = np.load(image_path)
    print(json.dumps({"scores": module(image).tolist(), "seconds": median_seconds(lambda: module(image))}))


if __name__ == "__main__":
    main(*sys.argv[1:])
