"""How each engine quantizes a model. The files run as the float ones do."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ..engines import ENGINES, OURS, Engine, export_openvino, export_rushlight, start_openvino
from ..measure import Arrays
from ..models import SENTENCE_ENCODERS, TRANSFORMERS, Example, real_inputs
from ..samples import in_batches

FLOAT32 = f"{OURS} float32"
MODES = ["int16", "int8", "int8-static", "int4", "auto"]
MAX_ERROR = 0.01
_DOT_PRODUCTS = {"avx512_vnni", "avx_vnni", "asimd"}
_BFLOAT16 = {"avx512_bf16", "amx_bf16"}

# Takes the module with a real example, the file to write, the inputs to calibrate on, and whether it is a transformer.
Export = Callable[[Example, Path, list[Arrays], bool], None]


def _export_rushlight(example: Example, path: Path, calibration: list[Arrays], _: bool, mode: str) -> None:
    options: dict[str, Any] = {"calibration": calibration} if mode in ("int8-static", "auto") else {}
    if mode == "auto":
        options["max_error"] = MAX_ERROR
    # Verification changes no file and is most of an export's time, and every file is judged here anyway.
    export_rushlight(example, path, quantize=None if mode == "float32" else mode, verify=False, **options)


def _export_onnx(example: Example, path: Path, calibration: list[Arrays], is_transformer: bool, bits: int) -> None:
    import onnx
    from onnxruntime import quantization

    ENGINES["onnxruntime"].export(example, path)
    model = onnx.load(path)
    # The exporter's notes on shapes stop being true when the quantizer transposes a weight.
    del model.graph.value_info[:]
    options = {"per_channel": True, "reduce_range": bits == 7}
    if is_transformer:
        # A convolution that is scaled on the fly is slower than in float32.
        quantization.quantize_dynamic(model, path, op_types_to_quantize=["MatMul", "Gather"], **options)
        return
    names = [value.name for value in model.graph.input]
    feeds = (dict(zip(names, sample, strict=True)) for sample in calibration)

    class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
        def get_next(self) -> Any:
            return next(feeds, None)

    # Unsigned activations are its quick path on x86-64.
    quantization.quantize_static(model, path, Reader(), activation_type=quantization.QuantType.QUInt8, **options)


def _export_executorch(example: Example, path: Path, calibration: list[Arrays], is_transformer: bool) -> None:
    import torch
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    class Quantizer(xnnpack.XNNPACKQuantizer):  # type: ignore[misc]
        def transform_for_annotation(self, model: Any) -> Any:
            # This step makes floats of the numbers in index arithmetic too, and only the static mode needs it.
            return model if is_transformer else super().transform_for_annotation(model)

    config = xnnpack.get_symmetric_quantization_config(is_per_channel=True, is_dynamic=is_transformer)
    observed = prepare_pt2e(torch.export.export(*example).module(), Quantizer().set_global(config))
    with torch.no_grad():
        for sample in calibration[:1] if is_transformer else calibration:
            observed(*map(torch.as_tensor, sample))
    ENGINES["executorch"].export((convert_pt2e(observed), example[1]), path)


def _export_openvino(example: Example, path: Path, calibration: list[Arrays], is_transformer: bool) -> None:
    import nncf

    options = {"subset_size": len(calibration), "model_type": nncf.ModelType.TRANSFORMER if is_transformer else None}
    export_openvino(example, path, lambda model: nncf.quantize(model, nncf.Dataset(calibration), **options))


def _on_real_inputs(example: Example, path: Path, export: Export, model: str, batch: int) -> None:
    import torch

    calibration = in_batches(real_inputs(model, "calibration"), batch)
    export((example[0], tuple(map(torch.from_numpy, calibration[0]))), path, calibration, model in TRANSFORMERS)


def int8_of(model: str) -> str:
    """Our mode that is held against the peers' int8."""
    return "int8" if model in TRANSFORMERS else "int8-static"


def suited_modes(model: str) -> list[str]:
    """Those that the manual advises for a model of its kind."""
    return ["int16", int8_of(model), *(["int4"] if model in SENTENCE_ENCODERS else []), "auto"]


def variants(model: str, modes: Collection[str], features: set[str], batch: int = 1) -> dict[str, Engine]:
    """Our float32, our modes, and the peers' answers to them on such a processor. Each is named by engine and mode."""

    def variant(maker: str, folder: str, export: Export, **changes: Any) -> Engine:
        file = ENGINES[maker].file.replace("/", f"-{folder}{f'-batch{batch}' * (batch > 1)}/")
        export_real = partial(_on_real_inputs, export=export, model=model, batch=batch)
        return replace(ENGINES[maker], file=file, export=export_real, **changes)

    found = {
        f"{OURS} {mode}": variant(OURS, mode, partial(_export_rushlight, mode=mode)) for mode in ["float32", *modes]
    }
    if batch > 1:
        return found
    if int8_of(model) in modes:
        # Without VNNI its sums of 8-bit weights saturate, and its manual advises 7.
        bits = 8 if features & _DOT_PRODUCTS else 7
        found["onnxruntime int8"] = variant("onnxruntime", f"int{bits}", partial(_export_onnx, bits=bits))
        # What is not quantized runs in its default precision, and bfloat16 makes a transformer some 6% quicker.
        start = partial(start_openvino, precision=None)
        found["openvino int8"] = variant("openvino", "int8", _export_openvino, tools=("nncf",), start=start)
        found["executorch int8"] = variant("executorch", "int8", _export_executorch)
    if "int16" in modes and features & _BFLOAT16:
        found["openvino bfloat16"] = replace(ENGINES["openvino"], start=partial(start_openvino, precision="bf16"))
    return found
