"""Each release's files still open, whole, and give what they gave then."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

import rushlight
from rushlight import runtime, text
from rushlight.schema import container
from rushlight.sdk.bundled import read_bundle
from rushlight.sdk.etdump import schema as early
from rushlight.sdk.etdump.serialize import deserialize_from_etdump
from rushlight.sdk.inspector import Inspector
from rushlight.test_models.golden.answers import answer_of

GOLDEN = Path(os.environ["GOLDEN"])
RELEASES = sorted(GOLDEN.glob("*.*.*"))
PROGRAMS = [path for path in sorted(GOLDEN.glob("*/*.pte")) if path.with_suffix(".npz").exists()]
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def recorded(path, role):
    arrays = np.load(path.with_suffix(".npz"))
    return [arrays[name] for name in arrays if name.startswith(role)]


def assert_same(outputs, expected):
    """Up to rounding, which differs between processors."""
    for output, wanted in zip(outputs, expected, strict=True):
        np.testing.assert_allclose(output, wanted, rtol=0, atol=1e-5 * np.abs(wanted).max(), strict=True)


def test_this_release_has_its_files():
    assert GOLDEN / rushlight.__version__ in RELEASES


def test_some_file_calls_each_of_our_operators():
    plans = [plan for path in GOLDEN.glob("*/*.pte") for plan in container.read_program(path).program.execution_plan]
    called = {op.name for plan in plans for op in plan.operators}
    assert {name.partition(".")[0] for name in runtime.operators() if name.startswith("rushlight::")} <= called


@pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_program(path):
    data = path.with_suffix(".ptd")
    module = rushlight.load(path, data=data if data.exists() else None)
    module(*recorded(path, "in"))
    assert_same(module.run("forward", recorded(path, "in")), recorded(path, "out"))
    assert module.metadata == {"written by": path.parent.name}


@each_release
def test_size_ranges_and_origins(release):
    module = rushlight.load(release / "tokens.pte")
    ids, x = recorded(release / "tokens", "in")
    with pytest.raises(rushlight.RunError, match=r"1\.\.4"):
        module(ids.repeat(5, 0), x.repeat(5, 0))
    with pytest.raises(rushlight.RunError, match=r"in module table \(Embedding\)"):
        module(ids=ids + 1, x=x)


@each_release
def test_bundle(release):
    program, cases = read_bundle(release / "tokens.bpte")
    [(inputs, expected)] = cases["forward"]
    assert_same(expected, recorded(release / "tokens", "out"))
    assert_same(rushlight.load(program).run("forward", inputs), expected)


@each_release
def test_etdump(release):
    inspector = Inspector(release / "tokens.etdp", release / "tokens.pte", debug_buffer=release / "tokens.bin")
    for event, then in zip(inspector.events(), json.loads((release / "tokens.json").read_text()), strict=True):
        assert then.items() <= event.items()
    logged = [record["value"] for record in inspector.values()]
    for output in recorded(release / "tokens", "out"):
        assert any(np.array_equal(value, output) for value in logged)


@each_release
def test_early_etdump(release):
    block = early.ProfileBlock("run", [early.Allocator("arena")], [early.ProfileEvent("add", 1, 20, 50)], [])
    assert deserialize_from_etdump((release / "early.etdp").read_bytes()).run_data == [early.RunData([], [block])]


@each_release
def test_checkpoint(release):
    trainer = rushlight.Trainer(release / "training.pte", rushlight.AdamW(amsgrad=True))
    trainer.restore(release / "checkpoint.ptd")
    steps = np.load(release / "steps.npz")
    assert (trainer.steps, trainer.lr) == (3, 0.02)
    assert [trainer.step(steps["x"], steps["labels"]) for _ in range(3)] == pytest.approx(steps["losses"], rel=1e-4)


@pytest.mark.parametrize("path", sorted(GOLDEN.glob("*/chat*.pte")), ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_language_model(path):
    answer = text.load(path).generate("Hi", max_tokens=4, temperature=0)
    list(answer)
    then = json.loads(path.with_suffix(".json").read_text())
    assert (answer.prompt_ids, answer.token_ids) == (then["prompt_ids"], then["token_ids"])


@pytest.mark.parametrize("path", sorted(GOLDEN.glob("*/task*.pte")), ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_task(path):
    assert answer_of(path) == pytest.approx(json.loads(path.with_suffix(".json").read_text()), abs=1e-5)
