import io
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from rushlight import tasks
from rushlight.sdk.cli import main
from rushlight.tasks.tests import tiny_tasks

LINES = ["The cat sat.", "[bold]a dog[/bold] \x1b[2J", "Ünï\u2028cödé\x0c猫上", " a mat"]
TEXT = "".join(f"{line}\n" for line in LINES)


def exported(tmp_path_factory, write, *options):
    folder = write(tmp_path_factory.mktemp("my models"))
    assert main(["export", str(folder), "-o", str(folder / "model.pte"), *options]) == 0
    return folder / "model.pte"


@pytest.fixture(scope="module")
def embedder(tmp_path_factory):
    return exported(tmp_path_factory, tiny_tasks.embedder, "--context", "30")


@pytest.fixture(scope="module")
def reranker(tmp_path_factory):
    return exported(tmp_path_factory, tiny_tasks.reranker)


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    (texts := tmp_path_factory.mktemp("texts") / "texts.txt").write_text(TEXT)
    options = "--task", "classify", "--quantize", "int8", "--calibration", str(texts)
    return exported(tmp_path_factory, tiny_tasks.reranker, *options)


@pytest.fixture(scope="module")
def image_classifier(tmp_path_factory):
    return exported(tmp_path_factory, tiny_tasks.image_classifier)


def embedded(cli, embedder, content, *options):
    Path("my notes.txt").write_bytes(content)
    notes = cli("embed", embedder, "my notes.txt", "-o", "my vectors.npy", *options).err
    return np.load("my vectors.npy"), notes


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("ends", [0, 1, 3])
def test_files_as_people_save_them_give_the_same_vectors(cli, embedder, encoding, newline, ends):
    text = "\ufeff" * encoding.endswith("be") + newline.join(LINES) + newline * ends
    vectors, notes = embedded(cli, embedder, text.encode(encoding))
    np.testing.assert_array_equal(vectors, tasks.load(embedder).embed(LINES))
    assert ("left out 2 empty lines at the end" in notes) == (ends == 3)


@pytest.mark.parametrize(
    ("lines", "newline"), [(["cat\r" + "a " * 2**16, "dog", "mat"], "\n"), (["a " * 2**16, "dog", "mat"], "\r")]
)
def test_a_long_first_line_does_not_decide_how_lines_end(cli, embedder, lines, newline):
    vectors, _ = embedded(cli, embedder, newline.join(lines).encode())
    np.testing.assert_array_equal(vectors, tasks.load(embedder).embed(lines))


def test_rows_stay_level_with_lines(cli, embedder):
    lines = ["", "cat", " ", "a\rdog", *(f"mat {index}" for index in range(1100)), "cat " * 40, "dog " * 40]
    vectors, notes = embedded(cli, embedder, "\n".join(lines).encode(), "--prompt-name=query", "--dimensions=7")
    np.testing.assert_allclose(vectors, tasks.load(embedder).embed(lines, prompt_name="query")[:, :7], atol=1e-5)
    assert "has 2 empty lines" in notes
    assert "carriage return inside 1 line" in notes
    assert "cut 2 lines of my notes.txt to 30 tokens; the first is line 1105" in notes


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("cat\ncafé\n".encode("cp1252"), "line 2 of bad.txt is not UTF-8, at a byte 0xe9"),
        ("cat\n".encode("utf-16-le"), "UTF-16 with no byte order mark"),
        ("cat\n".encode("utf-16")[:-1], "starts as UTF-16, but is damaged"),
        (b"\xef\xbb\xbf\r\n", "bad.txt has no text"),
        (b"cat\n" * 600 + b"dog " * 40, "line 601 of bad.txt has more than the model's 30 tokens"),
    ],
    ids=["cp1252", "no mark", "cut short", "empty", "long"],
)
def test_a_failure_names_its_cause_and_leaves_the_old_file(cli, embedder, content, message):
    np.save("vectors.npy", [1])
    Path("bad.txt").write_bytes(content)
    assert message in cli.error("embed", embedder, "bad.txt", "-o", "vectors.npy", "--no-truncate")
    assert np.load("vectors.npy").tolist() == [1]
    assert sorted(path.name for path in Path().iterdir()) == ["bad.txt", "vectors.npy"]


def test_mistakes_in_the_command(cli, embedder, reranker, classifier):
    Path("notes.txt").write_text(TEXT)
    Path("notes.npy").write_text(TEXT)
    assert "ends in .npy" in cli.error("embed", embedder, "notes.txt", "-o", "notes.txt", status=2)
    assert "notes.npy" in cli.error("embed", embedder, "notes.txt", "-o", "notes.npy")
    assert "cannot read absent.txt" in cli.error("embed", embedder, "absent.txt", "-o", "out.npy")
    assert "use `rank`" in cli.error("embed", reranker, "notes.txt", "-o", "out.npy")
    assert "use `embed`" in cli.error("classify", embedder, "notes.txt")
    assert "either files or --text" in cli.error("classify", classifier, status=2)
    assert Path("notes.npy").read_text() == TEXT


def test_the_standard_input_needs_no_torch(cli, embedder):
    script = """
import sys
sys.modules["torch"] = sys.modules["transformers"] = sys.modules["PIL"] = None
from rushlight.sdk.cli import main
sys.exit(main())
"""
    command = [sys.executable, "-c", script, "embed", embedder, "-", "-o", "out.npy"]
    subprocess.run(command, input=TEXT.encode(), check=True, env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)})
    np.testing.assert_array_equal(np.load("out.npy"), tasks.load(embedder).embed(LINES))


def test_rank_prints_the_best_and_writes_all(cli, reranker):
    Path("notes.txt").write_text(TEXT)
    scores = tasks.load(reranker).rank("cat", LINES)
    expected = [{"line": index + 1, "score": scores[index], "text": LINES[index]} for index in np.argsort(-scores)]
    assert cli.json("rank", reranker, "cat", "notes.txt", "--top=0") == expected
    result = cli("rank", reranker, "cat", "notes.txt", "--top=1", "-o", "scores.npy")
    assert result.out.split("\t")[1] == str(expected[0]["line"])
    assert "the best 1 of 4" in result.err
    np.testing.assert_array_equal(np.load("scores.npy"), scores)


def test_classify_prints_a_line_for_each_and_text_stays_text(cli, classifier, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(TEXT.encode())))
    rows = [line.split("\t") for line in cli("classify", classifier, "-").out.splitlines()]
    answers = tasks.load(classifier).classify(LINES)
    assert [row[1:] for row in rows] == [[label, f"{score:.4f}"] for [(label, score)] in answers]
    assert rows[1][0] == r"[bold]a dog[/bold] \x1b[2J"
    assert [row["text"] for row in cli.json("classify", classifier, "--text", LINES[1], "--text=")] == [LINES[1], ""]


def test_classify_takes_images_and_folders(cli, image_classifier):
    Path("my photos/more").mkdir(parents=True)
    paths = ["z.png", "my photos/a.JPG", "my photos/more/b.webp"]
    for path, colour in zip(paths, ["red", "green", "blue"], strict=True):
        Image.new("RGB", (40, 30), colour).save(path)
    Path("my photos/notes.txt").write_text(TEXT)
    Path("my photos/.thumbnails").mkdir()
    Image.new("RGB", (4, 3)).save("my photos/.thumbnails/a.png")
    assert "left out 1 file with no known image's suffix" in cli("classify", image_classifier, "my photos").err
    assert cli.json("classify", image_classifier, "z.png", "my photos", "--top=2") == [
        {"path": path, "labels": [{"label": label, "score": score} for label, score in best]}
        for path, best in zip(paths, tasks.load(image_classifier).classify(paths, top=2), strict=True)
    ]
    assert "cannot read my photos/notes.txt" in cli.error("classify", image_classifier, "my photos/notes.txt")
