"""The runtime's tests, in Windows' Python. Those that are left out call what only POSIX has."""

import pytest

STORED_FILES = ["test_models/golden/tests/test_golden.py", "runtime/tests/test_corpus.py"]


@pytest.mark.parametrize("limit", ["", "AVX2", "SSE4", "SSE2"], ids=lambda name: name or "widest")
def test_the_golden_files_and_executorchs(run_under_wine, limit):
    run_under_wine(*STORED_FILES, RUSHLIGHT_MAX_ISA=limit)


def test_the_runner(run_under_wine):
    run_under_wine("runtime/runner/tests/test_runner.py")


def test_files_and_commands(run_under_wine):
    run_under_wine("tools/tests/windows/inside", "sdk/cli/tests/test_corpus.py", "sdk/cli/tests/test_state.py")


def test_modules(run_under_wine):
    names = "execution", "inputs", "loading", "long_operators", "state", "stored_files"
    posix = [
        "test_what_is_not_a_file_is_refused",
        "test_so_does_ctrl_c",
        "test_processes_draw_different_numbers_even_after_a_fork",
        "test_a_loaded_file_may_be_overwritten",
        "test_a_file_of_our_own_is_mapped",
    ]
    run_under_wine(*(f"runtime/tests/test_{name}.py" for name in names), without=posix)
