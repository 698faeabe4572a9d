"""Builds the runtime inside an app, and from the BUCK files, with only the operators of given programs."""

import os
import platform
from pathlib import Path

import numpy as np
import torch

import rushlight
from rushlight.tools.bench.measure import TOLERANCE, relative_error
from rushlight.tools.bench.models import MODELS
from rushlight.tools.tests.checkout import CHECKOUT, attempt, build_with_cmake, clone, run, stripped_size

LINEAR = Path(os.environ["ET_MODULE_LINEAR_CONSTANT_SEGMENT_PATH"]).absolute()
INDEX = Path(os.environ["ET_MODULE_INDEX_PATH"]).absolute()
ON_X86 = platform.machine() == "x86_64"


def assert_lists_what_is_missing(*command):
    result = attempt(*command)
    assert result.returncode == 1
    assert "aten::index.Tensor_out" in result.stderr
    assert "aten::slice_copy.Tensor_out" in result.stderr


def test_a_runner_for_resnet18_through_add_subdirectory(tmp_path):
    model, (image,) = MODELS["resnet18"]()
    rushlight.export(model, image).save(tmp_path / "a model.pte")
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.25)
        project(app CXX)
        set(RUSHLIGHT_PROGRAMS "a model.pte")
        set(RUSHLIGHT_SIMD {"AVX2" if ON_X86 else ""})
        add_subdirectory("{CHECKOUT}" rushlight)
    """)
    build = build_with_cmake(tmp_path, tmp_path / "build", "-DCMAKE_BUILD_TYPE=Release", targets=["rushlight-run"])
    runner = build / "rushlight/rushlight-run"

    np.save(tmp_path / "image.npy", image.numpy())
    run(runner, "a model.pte", "image.npy", cwd=tmp_path)
    with torch.no_grad():
        assert relative_error([np.load(tmp_path / "out0.npy")], [model.eval()(image).numpy()]) <= TOLERANCE
    assert_lists_what_is_missing(runner, INDEX)
    assert stripped_size(runner, tmp_path) <= 600e3


def test_a_c_app_through_fetch_content(tmp_path):
    repository = clone(tmp_path / "repository")
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.25)
        project(app C)
        include(FetchContent)
        set(RUSHLIGHT_PROGRAMS "{LINEAR}")
        set(RUSHLIGHT_SIMD {"SSE2" if ON_X86 else ""})
        FetchContent_Declare(rushlight GIT_REPOSITORY "{repository}" GIT_TAG HEAD)
        FetchContent_MakeAvailable(rushlight)
        add_executable(app "{CHECKOUT}/examples/run.c")
        target_link_libraries(app PRIVATE rushlight::rushlight)
    """)
    app = build_with_cmake(tmp_path, tmp_path / "build") / "app"
    assert run(app, LINEAR).split() == ["5"] * 4
    assert_lists_what_is_missing(app, INDEX)
    (library,) = app.parent.rglob("librushlight.a")
    assert "rushlight_engine_load" not in run("nm", library)


def test_a_runner_from_the_buck_files(new_clone, tmp_path):
    folder = new_clone()
    one_target = ["--simd=SSE2"] if ON_X86 else []
    run(folder / "tools/dev", "build", "--program", LINEAR, *one_target, "//runtime/runner:runner")
    runner = folder / ".toolchain/bin/runtime/runner/runner.bin"

    np.save(tmp_path / "x.npy", np.ones((2, 2), np.float32))
    run(runner, LINEAR, "x.npy", cwd=tmp_path)
    assert np.load(tmp_path / "out0.npy").tolist() == [[5, 5], [5, 5]]
    assert_lists_what_is_missing(runner, INDEX)
