"""Programs in a Windows console, which Wine draws in a terminal of ours: what it shows, and Ctrl-C."""

import json
import os
import pty
import re
import select
import shutil
import signal
import subprocess
import termios
import time
import tty
import urllib.request

import numpy as np
import pytest

from rushlight.runtime.tests.programs import spinner
from rushlight.tools.devkit import wine
from rushlight.tools.tests.checkout import CHECKOUT

PATIENCE = 120
GOLDEN = CHECKOUT / "test_models/golden/0.6.0"
COMMAND = [*wine.python_command(), "-m", "rushlight.sdk.cli"]
RUNNER = [wine.LAUNCHER, wine.PACKAGE / "bin/rushlight-run.exe"]
# The code page 1252 has neither script.
NAME = "модель-λ"


class Console:
    def __init__(self, command, folder, variables):
        self._terminal, own = pty.openpty()
        termios.tcsetwinsize(own, (50, 400))
        tty.setraw(own)  # Wine does so only at its first read, and until then Enter would become a line feed.
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], own)
        self.process = subprocess.Popen(command, cwd=folder, env=variables, **streams)
        self._own, self._shown = own, b""

    def expect(self, pattern):
        """Spaces come as moves of the cursor, so all of both are left out."""
        deadline = time.monotonic() + PATIENCE
        while True:
            text = re.sub(r"\x1b\[[?\d;]*[A-Za-z]|\s", "", self._shown.decode(errors="replace"))
            if found := re.search(pattern, text):
                return found
            assert select.select([self._terminal], [], [], max(0, deadline - time.monotonic()))[0], text
            self._shown += os.read(self._terminal, 4096)

    def type(self, text):
        os.write(self._terminal, text.encode())

    def interrupt(self):
        """As the terminal does for Ctrl-C. Wine makes the console's event of it."""
        self.process.send_signal(signal.SIGINT)

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self._terminal)
        os.close(self._own)


@pytest.fixture
def start(tmp_path, variables):
    consoles = []

    def start(*command):
        consoles.append(Console(command, tmp_path, variables))
        return consoles[-1]

    yield start
    for console in consoles:
        console.close()


@pytest.mark.parametrize("program", [RUNNER, [*COMMAND, "run"]], ids=["runner", "command"])
def test_a_name_is_shown_in_its_own_script(start, program):
    console = start(*program, f"{NAME}.pte")
    console.expect(rf"{NAME}\.pte:")
    assert console.process.wait(PATIENCE) == 1


def test_ctrl_c_ends_a_run_and_leaves_the_module_working(start, tmp_path):
    (tmp_path / "m.pte").write_bytes(spinner().build())
    script = """
import threading, rushlight
module = rushlight.load("m.pte")
threading.Timer(0.5, print, ["running"]).start()
try:
    module(False)
except KeyboardInterrupt:
    print("then", module(True))
"""
    console = start(*wine.python_command(), "-c", script)
    console.expect("running")
    console.interrupt()
    console.expect("then1")
    assert console.process.wait(PATIENCE) == 0


def test_ctrl_c_ends_the_runner(start, tmp_path):
    (tmp_path / "m.pte").write_bytes(spinner().build())
    np.save(tmp_path / "stop.npy", True)
    np.save(tmp_path / "go.npy", False)
    console = start(*RUNNER, "m.pte", "stop.npy", "go.npy")
    console.expect(r"out0\.npy")
    console.interrupt()
    console.process.wait(PATIENCE)
    assert [path.name for path in tmp_path.glob("out*")] == ["out0.npy"]


def test_what_is_typed_reaches_a_model_as_what_is_piped_does(start, variables, tmp_path):
    command = [*COMMAND, "generate", wine.path_of(GOLDEN / "chat.pte"), "--json", "--max-tokens=1"]
    result = subprocess.run(
        command, cwd=tmp_path, env=variables, input="мλ\r\n".encode(), capture_output=True, check=True
    )
    piped = json.loads(result.stdout)
    console = start(*command)
    console.expect(">")
    console.type("мλ\r")
    assert json.loads(console.expect(r'"prompt_token_ids":(\[.*?\])')[1]) == piped["prompt_token_ids"]


def test_ctrl_c_at_the_prompt_ends_a_conversation(start):
    console = start(*COMMAND, "generate", wine.path_of(GOLDEN / "chat.pte"))
    console.expect(">")
    console.type("\x03")  # While a program reads, Wine takes it as a key.
    # Windows both ends the read and raises the interrupt, and either may come first.
    assert console.process.wait(PATIENCE) in (0, 130)


def test_the_server_answers_until_ctrl_c(start, tmp_path):
    shutil.copy(GOLDEN / "chat.pte", tmp_path / f"{NAME}.pte")
    console = start(*COMMAND, "serve", f"{NAME}.pte", "--port", "0")
    address = console.expect(rf"serving{NAME}at(http://127\.0\.0\.1:\d+/v1)")[1]
    body = {"model": NAME, "prompt": "Hi", "max_tokens": 4, "temperature": 0, "stream": True}
    request = urllib.request.Request(f"{address}/completions", json.dumps(body).encode())
    request.add_header("Content-Type", "application/json")
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=PATIENCE) as reply:
        *chunks, end = re.findall(r"data: (.*)\n\n", reply.read().decode())
    assert (json.loads(chunks[-1])["choices"][0]["finish_reason"], end) == ("length", "[DONE]")
    console.interrupt()
    assert console.process.wait(PATIENCE) == 0
