"""What an output may replace, and files of the wrong kind as models."""

import os
import zipfile
from pathlib import Path

import numpy as np
import pytest

from rushlight.sdk.inspector import Inspector

PLANTED, BUNDLE, DUMP, TEXT = (Path(os.environ[name]).absolute() for name in ("PLANTED", "BUNDLE", "DUMP", "TEXT"))
PROFILE = ["profile", PLANTED, "--runs=1"]
WRITERS = {
    "out.npy": ["run", PLANTED, "x.npy", "-o"],
    "out.npz": ["run", PLANTED, "x.npy", "-o"],
    "size.html": ["size", PLANTED, "--html"],
    "profile.html": [*PROFILE, "--html"],
    "compare.html": ["compare", PLANTED, PLANTED, "--runs=1", "--html"],
    "trace.json": [*PROFILE, "--perfetto"],
    "run.etdp": [*PROFILE, "--etdump"],
    "tensors.bin": [*PROFILE, "--etdump=with-tensors.etdp", "--debug-buffer"],
}
PAGE = b'<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n<title>My notes on rushlight</title>'
FOREIGN = {
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 12345\n",
    "ONNX": b"\x08\x08\x12\x07pytorch\x1a\x052.1.0:" + bytes(64),
    "safetensors": (2).to_bytes(8, "little") + b"{}",
}


@pytest.fixture(autouse=True)
def files(cli):
    np.save("x.npy", np.zeros((1, 3, 32, 32), np.float32))
    with zipfile.ZipFile("weights.pt", "w") as archive:
        archive.writestr("weights/data.pkl", b"\x80\x02}.")


@pytest.mark.parametrize("name", WRITERS)
def test_an_output_replaces_an_empty_file_and_one_of_its_kind(cli, name):
    Path(name).touch()
    for _ in range(2):
        assert f"wrote {name}" in cli(*WRITERS[name], name).err


@pytest.mark.parametrize("name", WRITERS)
def test_an_output_replaces_nothing_else(cli, name):
    cli(*WRITERS[name], name)
    others = [PLANTED, BUNDLE, Path("weights.pt"), Path("x.npy") if name != "out.npy" else DUMP]
    for content in [*(path.read_bytes() for path in others), b'{"hidden_size": 8}', b"notes", PAGE]:
        Path(name).write_bytes(content)
        assert f"will not replace {name}" in cli.error(*WRITERS[name], name)
        assert Path(name).read_bytes() == content


def test_a_glob_after_an_option_loses_no_model(cli):
    """This is what the shell makes of `rushlight size --html *.pte`."""
    for name in ("a.pte", "b.pte"):
        Path(name).write_bytes(PLANTED.read_bytes())
    assert "it is a .pte program, and not a report" in cli.error("size", "--html", "a.pte", "b.pte")
    assert Path("a.pte").read_bytes() == PLANTED.read_bytes()


def test_the_suffix_chooses_the_format_in_any_case(cli):
    for name, loaded in [("OUT.NPY", np.ndarray), ("OUT.Npz", np.lib.npyio.NpzFile)]:
        cli("run", PLANTED, "x.npy", "-o", name)
        assert isinstance(np.load(name), loaded)
    for name in ("out.csv", "out", "b.pte"):
        assert "ends in .npz or .npy" in cli.error("run", PLANTED, "x.npy", "-o", name, status=2)
        assert not Path(name).exists()


@pytest.mark.parametrize("kind", [*FOREIGN, "torch checkpoint"])
@pytest.mark.parametrize(
    "command",
    [["run"], ["inspect"], ["size"], ["profile"], ["bench"], ["compare", PLANTED], ["generate"], ["export", "-oa.pte"]],
    ids=lambda command: command[0],
)
def test_another_kind_of_model_is_named(cli, command, kind):
    Path("model.bin").write_bytes(FOREIGN.get(kind) or Path("weights.pt").read_bytes())
    assert kind in cli.error(*command, "model.bin")


def test_a_report_of_the_first_release_is_replaced(cli):
    Path("old.html").write_text(
        '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        '<meta http-equiv="Content-Security-Policy" content="default-src \'none\'">\n'
        "<title>/models/a.pte · rushlight</title>\n",
        "utf-8",
    )
    cli("size", PLANTED, "--html", "old.html")


def test_a_debug_buffer_is_known_without_its_dump(cli):
    for options in ["--debug-buffer=b"], [], ["--debug-buffer=b"]:
        cli(*PROFILE, "--etdump=e", *options)
    assert Inspector("e", PLANTED, debug_buffer="b").values()


def test_size_advises_only_what_it_takes(cli):
    note = cli("size", TEXT, "--html", "size.html").err
    assert "rushlight profile --html" in note
    assert "--sizes" not in note


def test_a_checkpoint_with_a_long_name_is_named(cli):
    with zipfile.ZipFile("long.pt", "w") as archive:
        archive.writestr("x" * 64 + "/data.pkl", b"\x80\x02}.")
    assert "torch checkpoint" in cli.error("inspect", "long.pt")
