"""Which variants each model runs, their files, and their quality on real inputs."""

import statistics
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from ..engines import OURS
from ..measure import Arrays
from ..models import MODELS, MORE_MODELS, SENTENCE_ENCODERS
from ..prepare import Case, cached_file
from . import samples
from .variants import BASELINE, BFLOAT16, VARIANTS

_CALIBRATED_MODELS = ["resnet50"]


def variants_for(model: str, engines: Sequence[str]) -> list[str]:
    names = [f"{OURS} int16", "onnxruntime float32", "openvino float32", "executorch float32"]
    if {"avx512_bf16", "amx_bf16"} & set(Path("/proc/cpuinfo").read_text().split()):
        names.append(BFLOAT16)
    if model in SENTENCE_ENCODERS:
        names += [f"{OURS} int8", f"{OURS} int4", "onnxruntime int8", "executorch int8"]
    if model in _CALIBRATED_MODELS:
        names += [f"{OURS} int8-static", "onnxruntime int8", "executorch int8"]
    return [BASELINE, *(name for name in names if VARIANTS[name].engine in engines)]


def prepare(model_name: str, names: Sequence[str], cache: Path) -> Case:
    import torch

    torch.manual_seed(0)
    model, inputs = (MODELS | MORE_MODELS)[model_name]()
    model.eval()
    calibration = samples.crops(samples.CALIBRATION_PHOTOGRAPHS) if model_name in _CALIBRATED_MODELS else []
    files = {}
    for name in names:
        variant = VARIANTS[name]
        export = partial(variant.export, (model, inputs), calibration=calibration)
        files[name] = cached_file(cache / model_name, variant.engine, export, variant.file_suffix)
    # A static mode is not meant for noise, so the race is run on a real input where there is one.
    arrays = next(iter(_real_inputs(model_name)), [x.numpy() for x in inputs])
    with torch.no_grad():
        expected = model(*map(torch.from_numpy, arrays))
    return Case(arrays, [expected.numpy()], 0, files)


def cosines(model_name: str, case: Case) -> dict[str, float]:
    """For the variants of fewer than 16 bits, the mean cosine of their results with those of float32."""
    inputs = _real_inputs(model_name)
    narrow = [name for name in case.files if "int8" in name or "int4" in name]
    if not narrow:
        return {}

    def results(name: str) -> list[Arrays]:
        run = VARIANTS[name].start(2)(case.files[name])
        return [[output.copy() for output in run(sample)] for sample in inputs]

    expected = results(BASELINE)
    return {name: statistics.fmean(map(samples.cosine, inputs, results(name), expected)) for name in narrow}


def _real_inputs(model_name: str) -> list[Arrays]:
    if model_name in SENTENCE_ENCODERS:
        return samples.sentences(SENTENCE_ENCODERS[model_name])
    return samples.crops(samples.TEST_PHOTOGRAPHS) if model_name in _CALIBRATED_MODELS else []
