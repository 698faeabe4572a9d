import os
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import rushlight

MODELS = Path(os.environ["MODELS"]).absolute() / "models.py"


@pytest.fixture(autouse=True)
def imports_undone(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


def test_a_function_with_keyword_inputs_and_dynamic_sizes(cli):
    report = cli.json("export", f"{MODELS}:text", "-o", "text.pte", "--max-sizes", "0=3,1=9")
    assert [(row["name"], row["shape"]) for row in report["methods"][0]["inputs"]] == [
        ("ids", [3, 9]),
        ("mask", [3, 9]),
    ]
    model, _ = runpy.run_path(MODELS)["text"]()
    ids = torch.arange(7)[None]
    np.testing.assert_allclose(
        rushlight.load("text.pte")(ids=ids, mask=ids)["file"], model(ids, ids)["file"].detach(), atol=1e-4
    )


def test_a_counter_can_be_declared_harmless(cli):
    Path("counting.py").write_text("""
import torch
class Counting(torch.nn.Module):
    calls = 0
    def forward(self, x):
        self.calls += 1
        return x * min(self.calls, 1)
def build():
    return Counting(), (torch.ones(1),)
""")
    assert "calls" in cli("export", "counting.py:build", "-o", "m.pte", status=1).err
    cli("export", "counting.py:build", "-o", "m.pte", "--ignore-state", "calls")
    assert rushlight.load("m.pte")([2]) == 2


def test_a_pt2_file_with_external_weights(cli):
    model, x = torch.nn.Linear(3, 2), torch.ones(4, 3)
    torch.export.save(torch.export.export(model, (x,)), "linear.pt2")
    assert "float32[4, 2]" in cli("export", "linear.pt2", "-o", "linear.pte", "--data", "linear.ptd").out
    np.testing.assert_allclose(rushlight.load("linear.pte", data="linear.ptd")(x), model(x).detach(), atol=1e-6)


def test_quantizing_with_calibration_and_a_module_kept_in_float(cli):
    torch.manual_seed(0)
    model, x = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Linear(64, 8)), torch.randn(6, 64)
    torch.export.save(torch.export.export(model, (x[:1],)), "two.pt2")
    np.save("first.npy", x[:4])
    np.savez("second.npz", x[4:])
    options = ["--keep-float", "1", "--calibration", "first.npy", "--calibration", "second.npz"]
    report = cli.json("export", "two.pt2", "-o", "two.pte", "--quantize", "int8-static", *options)["quantization"]
    assert (list(report["losses"]), report["left_in_float"]) == (["0"], ["1"])
    assert "Left in float" in cli("export", "two.pt2", "-o", "two.pte", "--quantize", "int8-static", *options).out
    np.testing.assert_allclose(rushlight.load("two.pte")(x[5:]), model(x[5:]).detach(), atol=0.03)


def test_quantizing_within_an_error(cli):
    torch.manual_seed(0)
    model, x = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Linear(64, 64)), torch.randn(16, 64)
    torch.export.save(torch.export.export(model, (x,)), "two.pt2")
    export = "export", "two.pt2", "-o", "two.pte", "--quantize", "auto"
    report = cli.json(*export, "--max-error", "0.05")["quantization"]
    assert (report["max_error"], report["formats"]) == (0.05, {"0": "int8", "1": "int8"})
    shown = " ".join(cli(*export, "--max-error", "0.001").out.split())
    assert "of 0.001 allowed" in shown
    assert re.search(r"1 int16 adds \S+, and int8 would add", shown)
    assert cli.json(*export)["quantization"]["max_error"] == 0.01


def test_a_script_may_print_import_its_neighbours_and_have_several_methods(cli):
    Path("project").mkdir()
    Path("project/neighbour.py").write_text(
        "import torch\nclass Two(torch.nn.Module):\n  def double(self, x): return 2 * x"
    )
    Path("project/json.py").write_text(
        "import torch, neighbour\n"
        "def build(): print('building'); return neighbour.Two(), {'double': (torch.ones(2),)}\n"
        "if __name__ == '__main__': raise SystemExit('not as a script')"
    )
    assert [method["name"] for method in cli.json("export", "project/json.py:build", "-o", "two.pte")["methods"]] == [
        "double"
    ]


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def other(): pass", "faulty.py has no function 'build'"),
        ("def build():\n    return 1 / 0", "faulty.py:2: ZeroDivisionError: division by zero"),
        ("import no_such_package", "faulty.py:1: ModuleNotFoundError"),
        ("def build(:", "SyntaxError"),
        ("import torch\ndef build(): return torch.nn.ReLU()", "expected build() to return (model, inputs), got a ReLU"),
        ("import torch\ndef build(): return torch.nn.Linear(3, 2), torch.ones(5)", "tracing the model failed"),
    ],
)
def test_a_faulty_script_is_one_line(cli, caplog, code, message):
    Path("faulty.py").write_text(code)
    assert message in cli.error("export", "faulty.py:build", "-o", "model.pte")
    assert not Path("model.pte").exists()
    assert "Traceback" not in caplog.text


def test_an_export_replaces_only_a_program_and_its_weights(cli):
    Path("model.py").write_text(
        "import torch\ndef build(): return torch.load('model.pt', weights_only=False), torch.ones(3)"
    )
    torch.save(torch.nn.Linear(3, 2), "model.pt")
    training = rushlight.export_training(
        torch.nn.Sequential(torch.nn.Linear(3, 1), torch.nn.Flatten(0)), torch.ones(1, 3)
    )
    rushlight.Trainer(training.buffer, rushlight.SGD()).save("trained.ptd")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert "it is a torch checkpoint" in cli.error("export", "model.py:build", "-o", "model.pt")
    for data in ("model.pt", "trained.ptd"):
        assert "will not replace" in cli.error("export", "model.py:build", "-o", "model.pte", "--data", data)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
    for _ in range(2):
        cli("export", "model.py:build", "-o", "model.pte", "--data", "model.ptd")


def test_a_checkpoint_is_not_a_program(cli):
    torch.save(torch.nn.Linear(3, 2).state_dict(), "weights.pt")
    assert "torch.export.save" in cli.error("export", "weights.pt", "-o", "model.pte")


def test_explain_lists_what_was_left_unfused(cli):
    Path("waves.py").write_text("""
from torch import nn, ones
def build():
    block = lambda: nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Softmax(1))
    return nn.Sequential(nn.Sequential(block(), block())), (ones(1, 4),)
def fused():
    return nn.Linear(4, 4), (ones(1, 4),)
""")
    command = ["export", "waves.py:build", "-o", "m.pte"]
    assert "unfused" not in cli.json(*command)
    calls = cli.json(*command, "--explain", "--strip")["unfused"]
    assert [(call["method"], call["operator"], call["module"]) for call in calls] == [
        ("forward", "aten::_softmax", "0.0.2"),
        ("forward", "aten::_softmax", "0.1.2"),
    ]
    shown = " ".join(cli(*command, "--explain").out.split())
    assert "no fusion matches it" in shown
    assert "aten::_softmax 0.*.2 2" in shown
    assert "Left unfused nothing" in " ".join(cli("export", "waves.py:fused", "-o", "m.pte", "--explain").out.split())
