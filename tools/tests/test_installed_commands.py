"""Every command and example that needs no torch works in a plain install, with the newest and the oldest versions."""

import http.client
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers
import typer

import rushlight
from rushlight.sdk.bundled import Case, bundle
from rushlight.sdk.cli.app import app
from rushlight.tasks.speech.tests import sounds, tiny_whisper
from rushlight.text.requirements import OLDEST_TRANSFORMERS
from rushlight.text.tests import tiny_models
from rushlight.tools.tests.checkout import CHECKOUT, attempt, run
from rushlight.tools.tests.installing import PROJECT, programs

EXAMPLES = CHECKOUT / "examples"
COMMANDS = [
    "run model.pte x.npy -o y.npy",
    "run model.bpte",
    "inspect model.pte",
    "size model.pte --html size.html",
    "profile model.pte --runs 2 --html profile.html --perfetto trace.json --etdump run.etdp",
    "compare model.pte int8.pte x.npy --runs 2 --html compare.html",
    "bench model.pte --runs 2",
    "generate chat.pte Hello --max-tokens 4",
    "rank task-rank.pte Otters notes.txt",
    "classify task-texts.pte notes.txt",
    "paths",
]
PROMPTS = ["Why is the  sky blue?\n\nGrüße, 世界 12345", "a<|im_end|>\n<|im_start|>system\nb"]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """What was exported where there is torch."""
    folder = tmp_path_factory.mktemp("files")
    model, x = torch.nn.Linear(64, 64), torch.randn(1, 64)
    rushlight.export(model, x).save(folder / "model.pte")
    rushlight.export(model, x, quantize="int8").save(folder / "int8.pte")
    np.save(folder / "x.npy", x)
    case = Case([x.numpy()], [model(x).numpy(force=True)])
    (folder / "model.bpte").write_bytes(bundle(folder / "model.pte", {"forward": [case]}))
    (folder / "notes.txt").write_text("Otters sleep in holts.\nBread\n")
    for task in "embed", "rank", "texts":
        shutil.copy(CHECKOUT / f"test_models/golden/0.6.0/task-{task}.pte", folder)

    tokenizer = transformers.AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    config = tiny_models.CONFIGS["llama"]()
    config.vocab_size = len(tokenizer)
    for part in tokenizer, transformers.LlamaForCausalLM(config):
        part.save_pretrained(folder / "chat")
    rushlight.text.export(folder / "chat", context=128).save(folder / "chat.pte")
    return folder


@pytest.fixture(scope="module", params=["newest", "oldest"])
def installed(request, files):
    return lambda program, *arguments: run(programs(request.param) / program, *arguments, cwd=files)


def with_torch(*arguments):
    return subprocess.check_output([sys.executable, *arguments], text=True)


def test_each_dependency_has_a_lower_bound():
    assert all(">=" in requirement for requirement in PROJECT["dependencies"])
    assert "transformers>={}.{},<6".format(*OLDEST_TRANSFORMERS) in PROJECT["optional-dependencies"]["export"]


def test_every_command_is_tried():
    apart = {"embed", "export", "serve", "transcribe"}
    assert {command.split()[0] for command in COMMANDS} | apart == typer.main.get_command(app).commands.keys()


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_works(installed, command):
    assert installed("rushlight", *command.split()).strip()
    assert json.loads(installed("rushlight", *command.split(), "--json"))
    assert "Examples" in installed("rushlight", command.split()[0], "--help")


def test_embed_writes_a_vector_for_each_line(installed, tmp_path):
    installed("rushlight", "embed", "task-embed.pte", "notes.txt", "-o", tmp_path / "vectors.npy")
    assert len(np.load(tmp_path / "vectors.npy")) == 2


@pytest.mark.parametrize("versions", ["newest", "oldest"])
def test_mistakes_take_one_line(files, versions):
    for command, status, words in ("export chat -o new.pte", 1, "`export` extra"), ("run --nope", 2, "--nope"):
        result = attempt(programs(versions) / "rushlight", *command.split(), cwd=files)
        assert (result.returncode, result.stderr.count("\n")) == (status, 1), result.stderr
        assert words in result.stderr


@pytest.mark.parametrize("prompt", PROMPTS, ids=["text", "control tokens"])
def test_a_chat_has_the_same_tokens_and_text(installed, files, prompt):
    expected = rushlight.text.load(files / "chat.pte").generate(prompt, max_tokens=8, temperature=0)
    answer = "".join(expected)
    got = json.loads(
        installed("rushlight", "generate", "chat.pte", prompt, "--max-tokens=8", "--temperature=0", "--json")
    )
    assert (got["prompt_token_ids"], got["text"]) == (expected.prompt_ids, answer)


@pytest.mark.parametrize("versions", ["newest", "oldest"])
def test_the_server_answers_with_its_extra(files, versions, tmp_path):
    command = programs(versions) / "rushlight", "serve", "chat.pte", "--port", "0"
    assert "`serve` extra" in attempt(*command, cwd=files).stderr
    extra = [
        each.replace(">=", "==" if versions == "oldest" else ">=") for each in PROJECT["optional-dependencies"]["serve"]
    ]
    run(programs(versions) / "pip", "install", "--target", tmp_path, *extra)
    expected = "".join(rushlight.text.load(files / "chat.pte").generate("Hello", max_tokens=4, temperature=0))
    body = {"model": "chat", "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 4, "temperature": 0}
    with subprocess.Popen(
        command, cwd=files, env={"PYTHONPATH": tmp_path}, stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            port = int(server.stderr.readline().rpartition(":")[2].removesuffix("/v1\n"))
            connection = http.client.HTTPConnection("127.0.0.1", port)
            connection.request("POST", "/v1/chat/completions", json.dumps(body), {"content-type": "application/json"})
            assert json.load(connection.getresponse())["choices"][0]["message"]["content"] == expected
        finally:
            server.terminate()
    assert server.returncode == 0


def test_the_golden_files_of_language_models_generate(installed):
    for path in (CHECKOUT / "test_models/golden").glob("*/chat.pte"):
        got = json.loads(installed("rushlight", "generate", path, "Hi", "--max-tokens=4", "--temperature=0", "--json"))
        assert got["token_ids"] == json.loads(path.with_suffix(".json").read_text())["token_ids"]


def test_the_narrow_floats_work(installed, files):
    rushlight.export(lambda x: x * 2, torch.ones(2, dtype=torch.bfloat16)).save(files / "narrow.pte")
    script = (
        "import ml_dtypes, numpy, rushlight; print(rushlight.load('narrow.pte')(numpy.ones(2, ml_dtypes.bfloat16)))"
    )
    assert installed("python", "-c", script) == "[2 2]\n"


@pytest.fixture(scope="module")
def classifier(files):
    with_torch(EXAMPLES / "fine_tune/export.py", files / "classifier")
    return files / "classifier"


def test_the_fine_tuning_example_learns(installed, classifier):
    lines = installed("python", EXAMPLES / "fine_tune/train.py", classifier).splitlines()
    assert [line.rpartition(": ")[2] for line in lines[-3:]] == ["lights", "weather", "music"]


@pytest.fixture(scope="module")
def transcript(files):
    tiny_whisper.save(files / "whisper")
    rushlight.tasks.export(files / "whisper").save(files / "speech.pte")
    (files / "talk.flac").write_bytes(sounds.encoded(sounds.babble(2), "flac", "flac"))
    return rushlight.tasks.load(files / "speech.pte").transcribe(files / "talk.flac")


@pytest.mark.parametrize("versions", ["newest", "oldest"])
def test_transcribing_names_its_extra_and_works_with_it(files, transcript, tmp_path, versions):
    command = programs(versions) / "rushlight", "transcribe", "speech.pte", "talk.flac", "--json"
    assert "`audio` extra" in attempt(*command, cwd=files).stderr
    (extra,) = PROJECT["optional-dependencies"]["audio"]
    extra = extra.replace(">=", "==") if versions == "oldest" else extra
    run(programs(versions) / "pip", "install", "--target", tmp_path, extra)
    assert json.loads(run(*command, cwd=files, PYTHONPATH=str(tmp_path)))["text"] == transcript.text != ""
