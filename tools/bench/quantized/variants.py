"""How each engine quantizes a model. The files run as the float ones do."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ..engines import ENGINES, OURS, Engine, export_rushlight, start_openvino
from ..models import SENTENCE_ENCODERS, Example
from . import samples

FLOAT32 = f"{OURS} float32"


def _export_rushlight(example: Example, path: Path, mode: str) -> None:
    export_rushlight(example, path, quantize=mode, calibration=samples.calibration() if mode == "int8-static" else None)


def _export_onnx(example: Example, path: Path, is_static: bool) -> None:
    import onnx
    from onnxruntime import quantization

    ENGINES["onnxruntime"].export(example, path)
    model = onnx.load(path)
    # The exporter's notes on shapes stop being true when the quantizer transposes a weight.
    del model.graph.value_info[:]
    if not is_static:
        quantization.quantize_dynamic(model, path, per_channel=True)
        return
    names = [value.name for value in model.graph.input]
    feeds = (dict(zip(names, sample, strict=True)) for sample in samples.calibration())

    class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
        def get_next(self) -> Any:
            return next(feeds, None)

    # Unsigned activations are its quick path on x86-64.
    quantization.quantize_static(model, path, Reader(), per_channel=True, activation_type=quantization.QuantType.QUInt8)


def _export_executorch(example: Example, path: Path, is_static: bool) -> None:
    import torch
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    class Quantizer(xnnpack.XNNPACKQuantizer):  # type: ignore[misc]
        def transform_for_annotation(self, model: Any) -> Any:
            # This step makes floats of the numbers in index arithmetic too, and only the static mode needs it.
            return super().transform_for_annotation(model) if is_static else model

    config = xnnpack.get_symmetric_quantization_config(is_per_channel=True, is_dynamic=not is_static)
    observed = prepare_pt2e(torch.export.export(*example).module(), Quantizer().set_global(config))
    for sample in samples.calibration() if is_static else [list(example[1])]:
        observed(*map(torch.as_tensor, sample))
    ENGINES["executorch"].export((convert_pt2e(observed), example[1]), path)


def variants(model: str) -> dict[str, Engine]:
    """Those that suit the model, each named by its engine and its mode. Our float32 is first."""
    found = {FLOAT32: ENGINES[OURS]}

    def add(maker: str, mode: str, export: Callable[[Example, Path], None]) -> None:
        file = ENGINES[maker].file.replace("/", f"-{mode}/")
        found[f"{maker} {mode}"] = replace(ENGINES[maker], file=file, export=export)

    is_static = model in samples.CLASSIFIERS
    narrow = ["int8-static"] if is_static else ["int8", "int4"] if model in SENTENCE_ENCODERS else []
    for mode in ["int16", *narrow]:
        add(OURS, mode, partial(_export_rushlight, mode=mode))
    if narrow:
        add("onnxruntime", "int8", partial(_export_onnx, is_static=is_static))
        add("executorch", "int8", partial(_export_executorch, is_static=is_static))
    if {"avx512_bf16", "amx_bf16"} & set(Path("/proc/cpuinfo").read_text().split()):
        found["openvino bfloat16"] = replace(ENGINES["openvino"], start=partial(start_openvino, precision="bf16"))
    return found
