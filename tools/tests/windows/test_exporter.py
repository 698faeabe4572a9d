"""Tests against PyTorch's build for Windows, whose C library has its own mathematics and a `long` of 32 bits."""


def test_kernels(run_under_wine):
    names = "against_eager", "numbers", "special"
    files = ["runtime/tests/test_ops.py", *(f"runtime/kernels/tests/test_{name}.py" for name in names)]
    # The order of an unsorted topk is that of torch's C++ library, and ours is Linux's. exporting.py has its test.
    run_under_wine(*files, without=["topk"], RUSHLIGHT_EXAMPLES="10")


def test_exporting_and_training(run_under_wine):
    files = ["tools/tests/windows/inside/exporting.py", "runtime/training/tests/test_trainer.py"]
    run_under_wine(*files, RUSHLIGHT_CHECK_GRAPHS="1")
