"""Models that PEFT wraps."""

import importlib
import subprocess
import sys

import pytest
import torch

import rushlight
from rushlight import ExportError
from rushlight.text.tests.tiny_architectures import assert_gives_logits, build, export


@pytest.fixture(scope="module")
def peft(tmp_path_factory):
    folder = tmp_path_factory.mktemp("packages")
    command = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "-t", folder, "peft", "accelerate", "psutil"]
    subprocess.run(command, check=True)
    sys.path.append(str(folder))
    return importlib.import_module("peft")


@pytest.mark.parametrize("is_on", [True, False])
def test_lora_is_merged_into_a_copy(peft, is_on):
    model = peft.get_peft_model(build("llama"), peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False))
    if not is_on:
        model.disable_adapter_layers()
    before = {name: weight.clone() for name, weight in model.state_dict().items()}
    module = rushlight.load(export(model).buffer)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert_gives_logits(module, model.eval())


def test_a_learned_prompt_is_refused(peft):
    model = peft.get_peft_model(build("llama"), peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2))
    with pytest.raises(ExportError, match="learned prompt"):
        export(model)
