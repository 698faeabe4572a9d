"""How each engine quantizes a model. The files run as the float ones do."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ..engines import ENGINES, OURS, Loader, start_openvino
from ..measure import Arrays
from ..models import Example

# Takes an example, a path and `calibration`. A peer quantizes statically if there is any, and otherwise dynamically.
Export = Callable[..., None]


@dataclass(frozen=True)
class Variant:
    engine: str
    export: Export
    start: Callable[[int], Loader]
    file_suffix: str = ""  # Float32 files are those of the other benchmark.


def _as_float(engine: str, example: Example, path: Path, calibration: list[Arrays]) -> None:
    ENGINES[engine].export(example, path)


def _export_rushlight(mode: str, example: Example, path: Path, calibration: list[Arrays]) -> None:
    import rushlight

    rushlight.export(*example, quantize=mode, calibration=calibration if mode == "int8-static" else None).save(path)


def _export_onnx(example: Example, path: Path, calibration: list[Arrays]) -> None:
    import onnx
    from onnxruntime import quantization

    ENGINES["onnxruntime"].export(example, path)
    model = onnx.load(path)
    # The exporter's notes on shapes stop being true when the quantizer transposes a weight.
    del model.graph.value_info[:]
    if not calibration:
        quantization.quantize_dynamic(model, path, per_channel=True)
        return
    names = [value.name for value in model.graph.input]
    feeds = (dict(zip(names, sample, strict=True)) for sample in calibration)

    class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
        def get_next(self) -> Any:
            return next(feeds, None)

    # Unsigned activations are its quick path on x86-64.
    quantization.quantize_static(model, path, Reader(), per_channel=True, activation_type=quantization.QuantType.QUInt8)


def _export_executorch(example: Example, path: Path, calibration: list[Arrays]) -> None:
    import torch
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    class Quantizer(xnnpack.XNNPACKQuantizer):  # type: ignore[misc]
        def transform_for_annotation(self, model: Any) -> Any:
            # This step makes floats of the numbers in index arithmetic too, and only the static mode needs it.
            return super().transform_for_annotation(model) if calibration else model

    config = xnnpack.get_symmetric_quantization_config(is_per_channel=True, is_dynamic=not calibration)
    observed = prepare_pt2e(torch.export.export(*example).module(), Quantizer().set_global(config))
    for sample in calibration or [list(example[1])]:
        observed(*map(torch.as_tensor, sample))
    ENGINES["executorch"].export((convert_pt2e(observed), example[1]), path)


def _variant(engine: str, export: Export, file_suffix: str = "") -> Variant:
    return Variant(engine, export, ENGINES[engine].start, file_suffix)


BASELINE = f"{OURS} float32"
BFLOAT16 = "openvino bfloat16"
VARIANTS = {
    **{f"{engine} float32": _variant(engine, partial(_as_float, engine)) for engine in ENGINES},
    **{
        f"{OURS} {mode}": _variant(OURS, partial(_export_rushlight, mode), f"-{mode}")
        for mode in ["int16", "int8", "int8-static", "int4"]
    },
    "onnxruntime int8": _variant("onnxruntime", _export_onnx, "-int8"),
    "executorch int8": _variant("executorch", _export_executorch, "-int8"),
    BFLOAT16: Variant("openvino", partial(_as_float, "openvino"), partial(start_openvino, precision="bf16")),
}
