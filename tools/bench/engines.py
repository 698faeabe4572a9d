"""How each engine exports and runs a model: in float32, with its default options and a given number of threads."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .avx2 import Hold
from .checkout import Checkout
from .measure import Arrays
from .models import Example

Runner = Callable[[Arrays], Arrays]
Loader = Callable[[Path], Runner]


@dataclass(frozen=True)
class Engine:
    # The distribution on PyPI that writes the file.
    maker: str
    # In a model's part of the cache. It is alone in its folder, but for weights that its format keeps beside it.
    file: str
    export: Callable[[Example, Path], None]
    # Takes the thread count and imports the engine, so that neither is counted as the model's time or memory.
    start: Callable[[int], Loader]
    # Takes the place of this checkout, to export and to run.
    checkout: Checkout | None = None
    # Other distributions that have a hand in the file.
    tools: tuple[str, ...] = ()
    # Limits the instructions that it runs with.
    hold: Hold | None = None


def export_rushlight(example: Example, path: Path, **options: Any) -> None:
    import rushlight

    rushlight.export(*example, **options).save(path)


def _start_rushlight(threads: int) -> Loader:
    from rushlight import load as load_module

    def load(path: Path) -> Runner:
        module = load_module(path, threads=threads)
        return lambda inputs: module.run("forward", inputs)

    return load


def _export_executorch(example: Example, path: Path) -> None:
    import torch
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge_transform_and_lower

    lowered = to_edge_transform_and_lower(torch.export.export(*example), partitioner=[XnnpackPartitioner()])
    path.write_bytes(lowered.to_executorch().buffer)


def _start_executorch(threads: int) -> Loader:
    import torch

    # executorch.runtime makes these same calls, but first imports the exporter, which would take half of each round.
    from executorch.extension.pybindings import _C as runtime

    torch.set_num_threads(threads)
    runtime._unsafe_reset_threadpool(threads)

    def load(path: Path) -> Runner:
        program = runtime._load_program(str(path), program_verification=runtime.Verification.InternalConsistency)
        method = program.load_method("forward")
        return lambda inputs: [output.numpy() for output in method([torch.from_numpy(x) for x in inputs])]

    return load


def _export_onnx(example: Example, path: Path) -> None:
    import torch

    try:
        torch.onnx.export(*example, path, dynamo=True, external_data=False, verbose=False)
    except torch.onnx.OnnxExporterError:
        # The older exporter takes some models that this one fails on, such as Swin.
        torch.onnx.export(*example, path, dynamo=False)


def _start_onnxruntime(threads: int) -> Loader:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads

    def load(path: Path) -> Runner:
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        names = [value.name for value in session.get_inputs()]
        return lambda inputs: session.run(None, dict(zip(names, inputs, strict=True)))

    return load


def export_openvino(example: Example, path: Path, transform: Callable[[Any], Any] = lambda model: model) -> None:
    import openvino

    model, inputs = example
    # Without `input` every axis would stay dynamic, which is slower.
    converted = openvino.convert_model(model, example_input=inputs, input=[list(x.shape) for x in inputs])
    openvino.save_model(transform(converted), path, compress_to_fp16=False)


def start_openvino(threads: int, precision: str | None = "f32") -> Loader:
    import openvino

    core = openvino.Core()
    # Left to itself it computes in bfloat16 or float16 on processors that have them.
    if precision:
        core.set_property("CPU", {"INFERENCE_PRECISION_HINT": precision})
    core.set_property("CPU", {"INFERENCE_NUM_THREADS": threads})
    # For latency it would leave a core's second hardware thread idle, and so run fewer threads than the others.
    core.set_property("CPU", {"PERFORMANCE_HINT": "LATENCY", "ENABLE_HYPER_THREADING": True})
    core.get_versions("CPU")  # Loads the plug-in.

    def load(path: Path) -> Runner:
        request = core.compile_model(path, "CPU").create_infer_request()
        return lambda inputs: list(request.infer(inputs, share_inputs=True).to_tuple())

    return load


OURS = "rushlight"
ENGINES = {
    OURS: Engine(OURS, "rushlight/model.pte", export_rushlight, _start_rushlight),
    "executorch": Engine("executorch", "executorch/model.pte", _export_executorch, _start_executorch),
    "onnxruntime": Engine("onnxruntime", "onnxruntime/model.onnx", _export_onnx, _start_onnxruntime),
    "openvino": Engine("openvino", "openvino/model.xml", export_openvino, start_openvino),
}
TITLES = {OURS: OURS, "executorch": "ExecuTorch", "onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}
