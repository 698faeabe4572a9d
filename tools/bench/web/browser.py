"""Races two files of one model, with a new browser for each round."""

import json
import queue
import random
import statistics
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from ...devkit.browsers import visiting
from ...devkit.host import DevError
from ...devkit.pages import ISOLATION, Site, serve
from ..engines import OURS
from ..prepare import Sample
from ..quantized.judge import error_of
from ..rounds import Limits, Ratio, speed, take_rounds

PEER = "onnxruntime"
_MOST_ROUND_SECONDS = 300


@dataclass(frozen=True)
class Result:
    # These are by engine. An error is the norm of the difference from eager PyTorch's float32, over the norm of that.
    round_seconds: dict[str, list[float]]
    errors: dict[str, float]

    @property
    def speed(self) -> Ratio:
        return speed(self.round_seconds[OURS], self.round_seconds[PEER])


def _visit(browser: str, site: Site, path: str) -> Any:
    """What the page posts."""
    with visiting(browser, site.url + path):
        try:
            result = json.loads(site.posts.get(timeout=_MOST_ROUND_SECONDS))
        except queue.Empty:
            raise DevError(f"the page gave no result in {_MOST_ROUND_SECONDS} seconds") from None
    if "failure" in result:
        raise DevError(f"the page failed: {result['failure']}")
    return result


def race(
    browser: str, scripts: Mapping[str, Path], files: Mapping[str, Path], sample: Sample, threads: int, limits: Limits
) -> Result:
    """`scripts` has each engine's folder of JavaScript and WebAssembly, and `files` its model."""
    [expected] = sample.expected
    errors = dict.fromkeys(files, 0.0)
    with tempfile.TemporaryDirectory() as folder:
        inputs = []
        for index, array in enumerate(sample.inputs):
            array.tofile(Path(folder, str(index)))
            inputs.append({"url": f"/inputs/{index}", "dtype": array.dtype.name, "shape": array.shape})
        folders = {**scripts, **{f"{name}-model": path.parent for name, path in files.items()}}
        with serve({**folders, "page": Path(__file__).parent, "inputs": Path(folder)}, ISOLATION) as site:

            def play() -> dict[str, float]:
                urls = {name: f"/{name}-model/{files[name].name}" for name in random.sample(list(files), len(files))}
                plan = json.dumps({"files": urls, "threads": threads, "inputs": inputs})
                lanes = _visit(browser, site, f"/page/race.html?plan={quote(plan)}")
                for name, lane in lanes.items():
                    output = np.array(lane["output"], float).reshape(expected.shape)
                    errors[name] = max(errors[name], error_of([[output]], [[expected]]).overall)
                return {name: statistics.geometric_mean(lane["turns"]) for name, lane in lanes.items()}

            return Result(take_rounds(play, [(OURS, PEER)], limits), errors)
