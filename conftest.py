"""Takes from every test process the time that it would spend on nothing that it tests, and seeds it."""

import gc
import importlib.util
import logging
import os
import sys

import pytest

# torch makes a million objects that never die, which the default thresholds would walk again and again.
gc.set_threshold(100_000, 20)
# Tests run side by side, so a thread that spins takes another's core.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")


def pytest_addoption(pluginmanager: pytest.PytestPluginManager) -> None:
    # The rules turn off the search for plugins, after which pytest would compile their packages anew in each process.
    if importlib.util.find_spec("hypothesis") and not pluginmanager.has_plugin("hypothesispytest"):
        pluginmanager.import_plugin("_hypothesis_pytestplugin")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup() -> None:
    # A test that draws its weights or inputs then gets the same ones in every run.
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(0)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_call() -> None:
    # pytest gives this logger a handler, and torch then prints every graph and tensor for it.
    logging.getLogger("torch.__trace").handlers.clear()


def pytest_sessionfinish() -> None:
    gc.freeze()  # Nor are those objects taken apart at the exit.
