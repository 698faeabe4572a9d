"""Shares results between fresh clones through BuildGrid, which listens on loopback for as long as the tests run."""

import json
import os
import re
import socket
import subprocess
import time
from pathlib import Path
from sysconfig import get_python_version

import pytest

from rushlight.tools.tests.checkout import run

# A C++ test that reads exported fixtures, so that every kind of action is among those cached.
TARGET = "//runtime/loader/..."

CONFIGURATION = """
server:
  - !channel
    address: "127.0.0.1:{port}"
    insecure-mode: true
authorization:
  method: none
monitoring:
  enabled: false
storages:
  - !disk-storage &storage
    path: {folder}/storage
caches:
  - !lru-action-cache &actions
    storage: *storage
    max-cached-refs: 10000
instances:
  - name: ""
    services:
      - !action-cache
        cache: *actions
      - !cas
        storage: *storage
      - !bytestream
        storage: *storage
"""


@pytest.fixture
def closed_port():
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


@pytest.fixture
def cache_port(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as finder:
        port = finder.getsockname()[1]
    (tmp_path / "buildgrid.yml").write_text(CONFIGURATION.format(port=port, folder=tmp_path))
    (bgd,) = Path(os.environ["XDG_CACHE_HOME"], "rushlight").glob(f"buildgrid-python{get_python_version()}/bin/bgd")
    with subprocess.Popen([bgd, "server", "start", tmp_path / "buildgrid.yml"], env={"HOME": tmp_path}) as server:
        try:
            while not is_listening(port):
                assert server.poll() is None, "BuildGrid did not start"
                time.sleep(0.2)
            yield port
        finally:
            server.terminate()


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def actions_of_test_run(clone, target, port):
    """Runs the tests with no local cache, and returns the entries of Bazel's log of actions."""
    log = clone / ".git/actions.json"
    options = ["--disk_cache=", f"--execution_log_json_file={log}"]
    output = run(clone / "tools/dev", "test", target, *options, RUSHLIGHT_REMOTE_CACHE=f"grpc://127.0.0.1:{port}")
    assert re.search(r"^tests: [1-9]\d* passed, 0 failed", output, re.MULTILINE)
    return json.loads("[" + log.read_text().replace("\n}{\n", "\n},{\n") + "]")


def test_a_second_clone_takes_its_results_from_the_cache(new_clone, cache_port):
    first, second = (actions_of_test_run(new_clone(), TARGET, cache_port) for _ in range(2))
    assert not any(action["cacheHit"] for action in first)
    hits = [action for action in second if action["cacheHit"]]
    assert len(hits) >= 0.95 * len(second)
    assert {"CxxCompile", "CxxLink", "TestRunner"} <= {action["mnemonic"] for action in hits}
    assert any(output.endswith(".pte") for action in hits for output in action["listedOutputs"])


def test_a_cache_that_is_down_does_not_fail_the_build(new_clone, closed_port):
    actions = actions_of_test_run(new_clone(), "//tools/devkit/...", closed_port)
    assert actions and not any(action["cacheHit"] for action in actions)
