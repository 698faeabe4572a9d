"""The manual's examples run, and the pages, commands and options that it names exist."""

import io
import os
import re
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
import typer
from PIL import Image
from torch import nn

import rushlight
from rushlight import text
from rushlight.docs import reference
from rushlight.sdk.cli.app import app, main
from rushlight.tasks.speech.tests import sounds, tiny_whisper
from rushlight.tasks.tests import tiny_tasks
from rushlight.text.tests import tiny_architectures, tiny_models

PAGES = {path.name: path.read_text() for path in Path(os.environ["DOCS"]).glob("*.md")}
PAGES["README.md"] = (Path(os.environ["README"]) / "README.md").read_text()
EXAMPLES, HEADERS, RUNNER = (Path(os.environ[name]).absolute() for name in ("EXAMPLES", "HEADERS", "RUNNER"))
LANGUAGE_MODEL = Path(os.environ["LANGUAGE_MODEL"]).absolute()


def examples(page, language="python"):
    return re.findall(rf"```(?:{language})\n(.*?)```", PAGES[page], re.DOTALL)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


class Model(nn.Module):
    """Takes whatever the pages' fragments give their `model`."""

    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(16, 4)

    def forward(self, x, mask=None):
        return self.layer(x) if x.ndim == 2 and x.shape[1] == 16 and mask is None else x * 2

    def encode(self, audio):
        return audio.sin()

    def decode(self, ids, position):
        return ids + position


def fragments():
    x, ids = torch.randn(2, 16), torch.ones(2, 5, dtype=torch.int64)
    return {
        "model": Model(),
        "inputs": (x,),
        **dict.fromkeys(["x", "audio"], x),
        **dict.fromkeys(["y", "mask"], x + 1),
        "tokens": {"x": ids, "mask": ids + 1},
        "ids": ids,
        "position": torch.tensor(3),
    }


def saved_model():
    x = np.ones((1, 16), np.float32)
    rushlight.export(Model(), torch.from_numpy(x)).save("model.pte")
    return {"x": x, "expected": rushlight.load("model.pte")(x)}


def language_model():
    """A folder of that name is taken before the hub's model."""
    offer = """{% if tools %}{{ tools }} Write <tool_call>{"name": ...}</tool_call>.{% endif %}"""
    tiny_models.save("llama", "HuggingFaceTB/SmolLM2-135M-Instruct", offer + tiny_models.TEMPLATE)
    return {}


def saved_language_model():
    language_model()
    text.export("HuggingFaceTB/SmolLM2-135M-Instruct").save("chat.pte")
    return {}


def task_models():
    tiny_tasks.embedder("sentence-transformers/all-MiniLM-L6-v2")
    tiny_tasks.reranker("cross-encoder/ms-marco-MiniLM-L6-v2")
    tiny_tasks.image_classifier("microsoft/resnet-50")
    Path("notes.txt").write_text("Otters sleep in holts.\nBread needs yeast.\n")
    Image.new("RGB", (60, 40), "grey").save("cat.jpg")
    return {}


def encoder_decoders():
    for model_type, name in ("t5", "google-t5/t5-small"), ("bart", "facebook/bart-large-cnn"):
        tiny_tasks.save(name, tiny_architectures.build(model_type), tiny_models.bytewise_tokenizer())


def speech_model():
    tiny_whisper.save("openai/whisper-tiny")
    Path("talk.mp3").write_bytes(sounds.encoded(sounds.babble(1), "mp3", "mp3"))
    return {}


# What a page takes for granted.
SETTINGS = {
    "engine.md": saved_language_model,
    "export.md": fragments,
    "generating.md": saved_language_model,
    "quantization.md": fragments,
    "runtime.md": saved_model,
    "sdk.md": saved_model,
    "speech.md": speech_model,
    "tasks.md": task_models,
    "text.md": language_model,
}
# Two quote the project's own source and BUCK files. The others need a cluster, or a server on a fixed port.
NOT_RUN = "contributing.md", "operators.md", "clusters.md", "serving.md"
WITH_EXAMPLES = [page for page in sorted(PAGES) if examples(page) and page not in NOT_RUN]


@pytest.mark.parametrize("page", WITH_EXAMPLES)
def test_python_examples_run_and_print_what_they_say(page, tmp_path, capsys):
    scope = {"rushlight": rushlight, "torch": torch, **SETTINGS.get(page, dict)()}
    for example in examples(page):
        exec(example, scope)
    promised = re.findall(r"print\(.*\)  # (.*)", "".join(examples(page)))
    assert set(promised) <= set(capsys.readouterr().out.splitlines())
    for bundle in tmp_path.glob("*.bpte"):
        assert main(["run", str(bundle)]) == 0


def test_rushlight_commands_run(monkeypatch):
    language_model()
    encoder_decoders()
    task_models()
    speech_model()
    Path("model.py").write_text("import torch\ndef build(): return torch.nn.Linear(64, 64), (torch.ones(1, 64),)")
    monkeypatch.setattr("sys.stdin", io.StringIO())
    lines = [line for page in sorted(PAGES) for example in examples(page, "sh") for line in example.splitlines()]
    commands = [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("rushlight ")]
    assert commands
    for command in commands:
        assert main(command) == 0, command


def test_the_runner_example_runs():
    saved = saved_model()
    np.save("x.npy", saved["x"])
    command, printed = examples("embedding.md", "console")[0].split("\n", 1)
    assert subprocess.check_output([RUNNER, *command.split()[2:]], text=True) == printed
    np.testing.assert_array_equal(np.load(printed.strip()), saved["expected"])


def test_c_and_cpp_examples_are_those_that_run():
    def statements(code):
        return re.sub(r"//.*|/\*.*?\*/|#include.*|\s", "", code)

    program = statements(Path(__file__).with_name("examples.cpp").read_text())
    for example in [*examples("embedding.md", "c|cpp"), *examples("training.md", "c|cpp")]:
        # Between paragraphs, the program may print what it has.
        for paragraph in example.split("\n\n"):
            assert statements(paragraph) in program


def test_c_and_cpp_examples_give_what_python_gives():
    (expected,) = saved_model()["expected"]
    exec(examples("embedding.md")[0], {})
    exec(examples("training.md")[0], {})
    trainer = rushlight.Trainer("classifier.pte", rushlight.AdamW(lr=0.01), max_grad_norm=1.0)
    Path("chat.pte").symlink_to(LANGUAGE_MODEL)
    printed = [np.float32(line.split()) for line in subprocess.check_output([EXAMPLES], text=True).splitlines()]
    *outputs, scaled, logits, tokens = printed
    np.testing.assert_array_equal(outputs, [expected] * 3)
    assert scaled.tolist() == [2, 2, 2]
    trainer.restore("checkpoint.ptd")
    np.testing.assert_array_equal([logits], trainer.module.run("predict", [np.ones((1, 4), np.float32)])[0])
    answer = text.load("chat.pte").generate([5, 6, 7], max_tokens=8, temperature=0)
    list(answer)
    assert tokens.tolist() == answer.token_ids


def test_quotations_are_those_of_the_tree():
    folders = [Path(folder) for folder in os.environ["QUOTED"].split(":")]
    quotations = re.findall(r"```\w+ (\S+)\n(.*?)```", PAGES["extending.md"], re.DOTALL)
    assert quotations
    for path, code in quotations:
        assert any(code in file.read_text() for folder in folders for file in folder.rglob(Path(path).name)), path


def test_the_commands_and_options_of_the_sdk_page_are_those_that_exist():
    commands = typer.main.get_command(app).commands
    options = {name for command in commands.values() for parameter in command.params for name in parameter.opts}
    assert set(re.findall(r"`rushlight (\w+)", PAGES["sdk.md"])) == commands.keys()
    assert set(re.findall(r"--[a-z][a-z-]+", PAGES["sdk.md"])) <= {*options, "--help"}


@pytest.mark.parametrize("page", sorted(PAGES))
def test_links_lead_to_pages_and_headings(page):
    for target, anchor in re.findall(r"\]\((?:docs/)?([\w-]+\.md)?(?:#([\w-]+))?\)", PAGES[page]):
        headings = re.findall(r"^#+ (.*)", PAGES[target or page], re.MULTILINE)
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in headings]


def test_the_references_are_up_to_date():
    """If not, run `tools/dev python docs/reference.py`."""
    assert PAGES["python.md"] == reference.python_page()
    assert PAGES["c.md"] == reference.c_page(next(HEADERS.rglob("rushlight.h")).parent)


def test_the_readme_lists_every_page():
    assert {*re.findall(r"\(docs/(\w+\.md)\)", PAGES["README.md"]), "README.md"} == PAGES.keys()
