"""Builds the firmware, whose link holds it to 256 kB of flash and 128 kB of RAM, and runs it on an emulated board."""

import numpy as np
import pytest
import torch

import rushlight
from rushlight.examples.keywords.export import WORDS, clips_of, export, trained
from rushlight.tools.tests.checkout import CHECKOUT, attempt, build_with_cmake, run

EXAMPLE = CHECKOUT / "examples/keywords"


@pytest.fixture(scope="module")
def model():
    return trained()


@pytest.fixture(scope="module")
def folder(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("keywords")
    export(model, folder / "model.pte")
    build_with_cmake(EXAMPLE, folder, "--toolchain", EXAMPLE / "cortex-m4.cmake", f"-DMODEL={folder}/model.pte")
    print(run("arm-none-eabi-size", folder / "keywords"))
    return folder


def emulate(firmware):
    board = ["-machine", "mps2-an386", "-display", "none", "-semihosting"]
    return attempt("timeout", "200", "qemu-system-arm", *board, "-kernel", firmware, cwd=firmware.parent)


def test_the_board_hears_what_pytorch_hears(model, folder):
    words = torch.arange(WORDS)
    clips = clips_of(words)
    clips.numpy().tofile(folder / "features.bin")
    result = emulate(folder / "keywords")
    print(result.stderr)
    assert result.returncode == 0
    scores = np.fromfile(folder / "scores.bin", np.float32).reshape(WORDS, WORDS)

    with torch.no_grad():
        eager = model(clips).numpy()
    assert scores.argmax(1).tolist() == eager.argmax(1).tolist() == words.tolist()
    assert np.abs(scores - eager).max() <= 0.03 * np.abs(eager).max()
    # Sums are exact everywhere, but without fused multiply-adds a few of them round to the next byte.
    module = rushlight.load(folder / "model.pte")
    here = np.concatenate([module(clip.numpy()) for clip in clips.split(1)])
    assert np.abs(scores - here).max() <= 0.005 * np.abs(here).max()


def test_a_model_whose_size_would_wrap_is_refused_with_a_message(folder, tmp_path):
    content, firmware = (folder / "model.pte").read_bytes(), (folder / "keywords").read_bytes()
    size, claimed = len(content), len(content) + 2**32
    damaged = content.replace(size.to_bytes(8, "little"), claimed.to_bytes(8, "little"), 1)
    (tmp_path / "keywords").write_bytes(firmware.replace(content, damaged))
    result = emulate(tmp_path / "keywords")
    assert result.returncode == 1
    assert f"expected {claimed} bytes, got {size}" in result.stderr
