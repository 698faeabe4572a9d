"""Races fastembed from sentences to vectors, and ONNX Runtime with Pillow from JPEG files to labels."""

import functools
import importlib.metadata
import inspect
import json
import os
import re
import shutil
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np

from ..devkit.host import ROOT
from .engines import ENGINES, OURS
from .machine import describe
from .options import Parser
from .prepare import fill, recipe_of
from .publish import publish, table
from .rounds import Limits, speed, take_rounds
from .worker import in_new_process

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
MODELS = {"minilm": EMBEDDER, "resnet18": "timm/resnet18.a1_in1k", "resnet50": "timm/resnet50.a1_in1k"}
_SENTENCES, _IMAGES, _TOP, _WARM_UP = 1000, 64, 5, 8

# Takes all the inputs, and gives a row of numbers for each.
Answer = Callable[[list[Any]], Any]


def sentences() -> list[str]:
    prose = " ".join(" ".join(topics.values()).split())
    found = [text for text in dict.fromkeys(re.findall(r"(?<=\. )[A-Z][^.]*\.", prose)) if 3 <= len(text.split()) <= 80]
    return [found[index] for index in np.random.default_rng(0).choice(len(found), _SENTENCES, replace=False)]


def _export(folder: Path, name: str) -> None:
    from rushlight import tasks

    tasks.export(name).save(folder / "model.pte")
    if name == EMBEDDER:
        from huggingface_hub import hf_hub_download

        for file in "onnx/model.onnx", "config.json", "tokenizer.json", "tokenizer_config.json":
            shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", file), folder)
        return
    import timm
    import torch
    from PIL import Image
    from sklearn.datasets import load_sample_images

    model = timm.create_model(f"hf-hub:{name}", pretrained=True).eval()
    sizes = ({0: torch.export.Dim("batch")},)
    torch.onnx.export(model, (torch.zeros(2, 3, 224, 224),), folder / "model.onnx", dynamic_shapes=sizes, verbose=False)
    (folder / "config.json").write_text(json.dumps(timm.data.resolve_model_data_config(model)))
    originals = load_sample_images().filenames
    for index in range(_IMAGES):
        with Image.open(originals[index % len(originals)]) as image:
            image.convert("RGB").crop((index, 0, *image.size)).save(folder / f"{index:02}.jpg", quality=90)


def _ours(folder: Path, threads: int) -> Answer:
    from rushlight import tasks

    task = tasks.load(folder / "model.pte", threads=threads)
    if task.task == "embed":
        return task.embed
    return lambda paths: [[score for _, score in best] for best in task.classify(paths, top=_TOP)]


def _fastembed(folder: Path, threads: int, batch: int) -> Answer:
    os.environ["RAYON_NUM_THREADS"] = str(threads)  # Its tokenizer's.
    from fastembed import TextEmbedding

    model = TextEmbedding(EMBEDDER, threads=threads, specific_model_path=str(folder))
    return lambda texts: list(model.embed(texts, batch_size=batch))


def _onnxruntime(folder: Path, threads: int, batch: int) -> Answer:
    from PIL import Image, ImageOps

    run, config = (
        ENGINES["onnxruntime"].start(threads)(folder / "model.onnx"),
        json.loads((folder / "config.json").read_text()),
    )
    side = config["input_size"][-1]
    mean, deviation = (255 * np.array(config[key], np.float32)[:, None, None] for key in ("mean", "std"))

    def prepare(path: Path) -> Any:
        with Image.open(path) as file:
            image = ImageOps.exif_transpose(file).convert("RGB")
        width, height = (int(int(side / config["crop_pct"]) * each / min(image.size)) for each in image.size)
        left, top = round((width - side) / 2), round((height - side) / 2)
        image = image.resize((width, height), Image.Resampling[config["interpolation"].upper()])
        planes = np.asarray(image.crop((left, top, left + side, top + side))).transpose(2, 0, 1)
        return (planes.astype(np.float32, order="C") - mean) / deviation

    def answer(paths: list[Path]) -> Any:
        batches = (np.stack([*map(prepare, paths[start : start + batch])]) for start in range(0, len(paths), batch))
        powers = np.exp(np.concatenate([run([pixels])[0] for pixels in batches]))
        return -np.sort(-powers / powers.sum(1, keepdims=True))[:, :_TOP]

    return answer


def _turn(start: Callable[[], Answer], inputs: list[Any]) -> tuple[float, Any]:
    answer = start()
    answer(inputs[:_WARM_UP])
    began = time.perf_counter()
    rows = answer(inputs)
    return time.perf_counter() - began, rows


def _race(folder: Path, threads: int, limits: Limits) -> list[object]:
    print(f"racing {folder.name} with threads={threads}", file=sys.stderr)
    is_text = MODELS[folder.name] == EMBEDDER
    inputs: list[Any] = [*sentences()] if is_text else [*sorted(folder.glob("*.jpg"))]
    rival, start, batches = ("fastembed", _fastembed, (256, 32)) if is_text else ("ONNX Runtime", _onnxruntime, (1, 8))
    starts = {OURS: functools.partial(_ours, folder, threads)}
    starts |= {f"{rival}, batches of {size}": functools.partial(start, folder, threads, size) for size in batches}

    def play() -> dict[str, float]:
        turns = {name: in_new_process(_turn, start, inputs) for name, start in starts.items()}
        for name, (_, rows) in turns.items():
            np.testing.assert_allclose(rows, turns[OURS][1], rtol=0, atol=1e-4, err_msg=f"{name} answers otherwise")
        return {name: seconds for name, (seconds, _) in turns.items()}

    seconds = take_rounds(play, [(OURS, name) for name in starts if name != OURS], limits)
    rates = {name: len(inputs) / statistics.geometric_mean(times) for name, times in seconds.items()}
    best = max(rates.keys() - {OURS}, key=rates.__getitem__)
    return [folder.name, threads, best, f"{rates[OURS]:.0f}", f"{rates[best]:.0f}", speed(seconds[OURS], seconds[best])]


def main() -> None:
    parser = Parser("tasks", __doc__, Path("docs/tasks.md"))
    parser.add_models(MODELS)
    parser.add_threads([2])
    parser.set_defaults(seconds=35)
    parser.add_argument("--export-only", action="store_true", help="export, which needs no idle machine, and stop")
    options = parser.parse()
    sources = map(Path.read_text, sorted((ROOT / "tasks/sources").glob("*.py")))
    recipe = "\n".join([recipe_of(ENGINES[OURS]), inspect.getsource(_export), *sources])
    folders = [options.cache / "tasks" / model for model in options.models]
    for folder in folders:
        fill(folder, recipe, functools.partial(in_new_process, _export, folder, MODELS[folder.name]))
    if options.export_only:
        return
    rows = [_race(folder, threads, options.limits) for folder in folders for threads in options.threads]
    header = ["", "Threads", "Peer", "rushlight, inputs/s", "Peer, inputs/s", "Speed"]
    versions = ", ".join(
        f"{name} {importlib.metadata.version(name)}" for name in ("fastembed", "onnxruntime", "pillow")
    )
    parts = table(header, rows, labels=3), f"{describe()} {versions}."
    print(*parts, sep="\n\n")
    publish(options.publish, *parts, option="tasks")


if __name__ == "__main__":
    main()
