import shutil
import subprocess

import pytest

from rushlight.tools.devkit import wine
from rushlight.tools.tests.checkout import CHECKOUT

# They import each other as parts of the package, which does not hold them.
_TESTS = ["exir/tests", "runtime/kernels/tests", "runtime/runner/tests", "runtime/tests", "runtime/training/tests"]
_TESTS += ["schema/tests", "sdk/cli/tests", "test_models", "text/tests", "tools/tests/windows/inside"]


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    return tmp_path_factory.mktemp("wheel") / "Zoë's пакеты/site-packages"


@pytest.fixture(scope="session")
def variables(site):
    """Those of a Windows Python in which the wheel is installed."""
    return wine.install_wheel(site)


@pytest.fixture(scope="session")
def run_under_wine(site, variables):
    """Runs test files of the checkout against the installed wheel, but for the tests that are named in `without`."""
    package = site / "rushlight"
    for folder in _TESTS:
        shutil.copytree(CHECKOUT / folder, package / folder, ignore=shutil.ignore_patterns("__pycache__", "BUILD.*"))
    shutil.copy(CHECKOUT / "conftest.py", package)
    (site / "pytest.ini").touch()  # Or pytest would take its settings and its conftest files from the folders above.
    paths = {
        "CORPUS": CHECKOUT / "test_models/upstream",
        "GOLDEN": CHECKOUT / "test_models/golden",
        "LIBRARY": wine.PACKAGE / "bin/rushlight.dll",
        "RUNNER": wine.PACKAGE / "bin/rushlight-run.exe",
    }
    own = variables | {name: wine.path_of(path) for name, path in paths.items()}

    def run(*files, without=(), **more):
        options = ["-q", "--disable-plugin-autoload", "-p", "no:cacheprovider", "--import-mode=importlib", "--tb=short"]
        options += ["--rootdir=.", "-k", " and ".join(f"not {name}" for name in without)]
        command = [*wine.python_command(), "-m", "pytest", *options, *(f"rushlight/{file}" for file in files)]
        result = subprocess.run(command, cwd=site, env=own | more, input=b"", capture_output=True)
        print((result.stdout + result.stderr).decode("cp1252", "replace"))
        assert result.returncode == 0

    return run
