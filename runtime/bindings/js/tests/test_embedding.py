"""Vectors are those of rushlight.tasks."""

import numpy as np
import pytest

from rushlight import LoadError, RunError, tasks
from rushlight.tasks.tests import tiny_tasks
from rushlight.tools.tests.checkout import CHECKOUT

GOLDEN = CHECKOUT / "test_models/golden/0.6.0"
TEXTS = [*tiny_tasks.TEXTS * 9, "the cat " * 5000 + "dog"]


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    """Its pooling leaves the prompt out."""
    pooling = [("Pooling", {"pooling_mode": "mean", "include_prompt": False})]
    return tasks.export(tiny_tasks.embedder(tmp_path_factory.mktemp("embedder"), pooling)).buffer


def test_vectors_are_pythons(host, file):
    ours, theirs = host.load(file, "tasks"), tasks.load(file)
    assert (ours["width"], ours["context"], ours["prompts"]) == (theirs.width, theirs.context, theirs.prompts)
    for options in {}, {"prompt": "a cat: "}, {"dimensions": 5, "normalize": True}:
        np.testing.assert_allclose(ours.embed(TEXTS, **options), theirs.embed(TEXTS, **options), rtol=0, atol=2e-5)
    np.testing.assert_allclose(
        ours.embed("dog", promptName="query"), theirs.embed("dog", prompt_name="query"), atol=2e-5
    )
    assert ours.embed([]) == []


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        (TEXTS, {"truncate": False}, "input 3 has more than the 24 tokens"),
        (["a", 1], {}, "expected text 1 to be valid text, got 1"),
        ({"a": "b"}, {}, "a string or an array of them"),
        ("a", {"promptName": "constructor"}, "the model has query"),
        ("a", {"promptName": "query", "prompt": ""}, "not both"),
        ("a", {"dimensions": 33}, "from 1 to 32"),
    ],
)
def test_a_bad_call_is_explained(node, file, texts, options, message):
    with pytest.raises(RunError, match=message):
        node.load(file, "tasks").embed(texts, **options)


@pytest.mark.parametrize(
    ("name", "message"),
    [("task-rank", 'JavaScript has only "embed"'), ("chat", "use text.load"), ("images", "has no task")],
)
def test_another_kind_of_file_is_refused(node, name, message):
    with pytest.raises(LoadError, match=message):
        node.load((GOLDEN / f"{name}.pte").read_bytes(), "tasks")
