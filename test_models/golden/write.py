"""Adds this release's golden files, and leaves those that exist as they are. See docs/promises.md."""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchvision  # noqa: F401 (its `nms` defines what ours computes)

import rushlight
from rushlight import tasks, text
from rushlight.exir.quantize.formats import FORMAT_OF_MODE
from rushlight.runtime import Trace
from rushlight.sdk.bundled import Case, bundle
from rushlight.sdk.etdump import schema as early
from rushlight.sdk.etdump.serialize import serialize_to_etdump
from rushlight.sdk.inspector import Inspector
from rushlight.tasks.speech.tests import tiny_whisper
from rushlight.tasks.tests import tiny_tasks
from rushlight.test_models.golden import models
from rushlight.test_models.golden.answers import answer_of
from rushlight.text.tests import tiny_architectures, tiny_models


def _write_program(path: Path, model: torch.nn.Module, inputs: tuple[torch.Tensor, ...], **options: Any) -> None:
    """The .npz file has the inputs, and the outputs of a second run, which shows that state is kept."""
    data = path.with_suffix(".ptd") if options.pop("separate_data", False) else None
    rushlight.export(model, inputs, metadata={"written by": rushlight.__version__}, **options).save(path, data)
    module, arrays = rushlight.load(path, data=data), [x.numpy() for x in inputs]
    module.run("forward", arrays)
    recorded = {f"in{i}": x for i, x in enumerate(arrays)}
    recorded |= {f"out{i}": y for i, y in enumerate(module.run("forward", arrays))}
    np.savez_compressed(path.with_suffix(".npz"), allow_pickle=False, **recorded)


def _write_programs(folder: Path) -> None:
    examples = {
        "images": (models.Images(), (torch.randn(1, 32, 4, 3),)),
        "tokens": (models.Tokens(), (torch.tensor([[19, 0, 7]]), torch.randn(1, 3, 32))),
    }
    for name, (model, inputs) in examples.items():
        _write_program(folder / f"{name}.pte", model, inputs, max_sizes={0: 4})
        for mode in FORMAT_OF_MODE:
            calibration = [inputs] if mode == "int8-static" else None
            _write_program(folder / f"{name}-{mode}.pte", model, inputs, quantize=mode, calibration=calibration)
    _write_program(folder / "portable.pte", *examples["tokens"], backend="portable", separate_data=True)
    _write_program(folder / "xnnpack.pte", *examples["images"], backend="xnnpack")
    _write_program(folder / "separable.pte", models.separable(), (torch.randn(1, 1, 24, 24),))
    _write_program(folder / "enlarges.pte", models.enlarges(), (torch.randn(1, 16, 3, 2),))
    _write_program(folder / "attends.pte", models.Attends(), (torch.randn(1, 2, 16, 32),), quantize="int8")
    gated = torch.randn(2, 3, 8, 7), torch.rand(2, 32, 1, 1)
    _write_program(folder / "bytes.pte", models.Bytes(), gated, quantize="int8-static", calibration=[gated])
    _write_program(folder / "tokens-bfloat16.pte", models.Tokens().bfloat16().float(), examples["tokens"][1])
    _write_program(folder / "scaled-float16.pte", models.Scaled().half().float(), (torch.randn(1, 1, 24, 24),))
    sequences = torch.randn(3, 2, 6), torch.tensor([[19, 0, 7], [2, 2, 4]])
    _write_program(folder / "sequences.pte", models.Sequences(), sequences)
    _write_program(folder / "sequences-int4.pte", models.Sequences(), sequences, quantize="int4")
    _write_program(folder / "moves.pte", models.Moves(), (torch.randn(1, 2, 3, 2),))
    _write_program(folder / "chains.pte", models.Chains(), (torch.randn(1, 2, 3, 5), torch.randn(3, 1)))
    modulated = torch.randn(2, 3, 5), torch.randn(2, 1, 5), torch.randn(1, 2, 16, 16)
    _write_program(folder / "modulates.pte", models.Modulates(), modulated)
    _write_program(folder / "experts.pte", models.Experts(), (torch.randn(4, 8),))
    boxes = torch.randn(12, 2).repeat(1, 2) + torch.tensor([-4, -4, 0, 0]), torch.rand(12), torch.arange(12) % 3
    _write_program(folder / "suppresses.pte", models.Suppresses(), boxes)
    _write_program(folder / "caches.pte", models.Caches(), (torch.tensor([[19, 0, 7]]), torch.tensor(2)))
    _write_program(folder / "state.pte", models.Totals(), (torch.randn(3, 4), torch.tensor(3)))
    _write_program(folder / "experts-int4.pte", models.Experts(), (torch.randn(4, 8),), quantize="int4")


def _write_records_of_runs(folder: Path) -> None:
    program, arrays, trace = folder / "tokens.pte", np.load(folder / "tokens.npz"), Trace("tensors")
    inputs = [arrays["in0"], arrays["in1"]]
    outputs = rushlight.load(program).run("forward", inputs, trace=trace)
    (folder / "tokens.bpte").write_bytes(bundle(program, {"forward": [Case(inputs, outputs)]}))
    (folder / "tokens.etdp").write_bytes(trace.etdump)
    (folder / "tokens.bin").write_bytes(trace.debug_buffer)
    (folder / "tokens.json").write_text(json.dumps(Inspector(trace.etdump, program).events()))

    block = early.ProfileBlock("run", [early.Allocator("arena")], [early.ProfileEvent("add", 1, 20, 50)], [])
    (folder / "early.etdp").write_bytes(serialize_to_etdump(early.ETDump(0, [early.RunData([], [block])])))


def _write_training(folder: Path) -> None:
    x, labels = torch.randn(4, 2, 4, 4), torch.tensor([0, 2, 1, 2])
    rushlight.export_training(models.Loss(), (x, labels)).save(folder / "training.pte")
    trainer = rushlight.Trainer(folder / "training.pte", rushlight.AdamW(lr=0.02, amsgrad=True), max_grad_norm=1)
    for _ in range(3):
        trainer.step(x, labels)
    trainer.save(folder / "checkpoint.ptd")
    losses = [trainer.step(x, labels) for _ in range(3)]
    np.savez_compressed(folder / "steps.npz", x=x.numpy(), labels=labels.numpy(), losses=losses)


def _write_language_model(folder: Path) -> None:
    with tempfile.TemporaryDirectory() as source:
        tiny_models.save("llama", source, tiny_models.TEMPLATE)  # type: ignore[no-untyped-call]
        text.export(source, context=32, quantize="int8", strip=True).save(folder / "chat.pte")
    _record_answer(folder / "chat.pte")


def _record_answer(path: Path) -> None:
    answer = text.load(path).generate("Hi", max_tokens=4, temperature=0)
    list(answer)
    path.with_suffix(".json").write_text(json.dumps({"prompt_ids": answer.prompt_ids, "token_ids": answer.token_ids}))


def _write_other_language_models(folder: Path) -> None:
    """One for each kind of cache and of scan. Their weights are exact in 16 bits, which halves the files."""
    tiny: Any = tiny_architectures
    for model_type in "gpt_oss", "mamba", "qwen3_5_text", "t5":
        path = folder / f"chat-{model_type}.pte"
        tiny.export(tiny.build(model_type).bfloat16(), context=32, strip=True).save(path)
        _record_answer(path)


def _write_tasks(folder: Path) -> None:
    makers: dict[str, Any] = {
        "embed": tiny_tasks.embedder,
        "rank": tiny_tasks.reranker,
        "texts": tiny_tasks.classifier,
        "images": tiny_tasks.image_classifier,
        "speech": tiny_whisper.save,
    }
    for name, make in makers.items():
        with tempfile.TemporaryDirectory() as source:
            make(source)
            tasks.export(source, strip=True).save(path := folder / f"task-{name}.pte")
        path.with_suffix(".json").write_text(json.dumps(answer_of(path)))


def main() -> None:
    home = Path(__file__).resolve().parent / rushlight.__version__
    home.mkdir(exist_ok=True)
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as drafts:
        writers = _write_programs, _write_records_of_runs, _write_training, _write_language_model
        for write in *writers, _write_other_language_models, _write_tasks:
            write(Path(drafts))
        kept = {path.stem for path in home.iterdir()}
        for path in sorted(Path(drafts).iterdir()):
            if path.stem not in kept:
                print(shutil.copy(path, home))


if __name__ == "__main__":
    main()
