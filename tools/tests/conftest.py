import pytest

from rushlight.tools.tests.checkout import attempt, clone


@pytest.fixture(scope="module")
def new_clone(tmp_path_factory):
    """Makes clones to run tools/dev in, and afterwards stops their servers and deletes their outputs."""
    folders = []

    def make():
        folders.append(clone(tmp_path_factory.mktemp("a clone")))
        return folders[-1]

    yield make
    for folder in folders:
        attempt(folder / "tools/dev", "bazel", "clean", "--expunge")
        if (folder / "buck-out").exists():
            attempt("buck2", "clean", cwd=folder)
