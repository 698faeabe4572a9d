"""Runs on Windows, with torch: each stage of the exporter, and saving. Its name keeps it out of the folder's tests."""

import codecs

import numpy as np
import pytest
import torch
import transformers
from torch import nn

import rushlight
from rushlight import text
from rushlight.runtime import ops
from rushlight.text.tests import tiny_models

NAME = "模型 é"


def network(seed):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Conv2d(3, 32, 3), nn.BatchNorm2d(32), nn.GELU(), nn.Flatten(), nn.Linear(1152, 300)).eval()


def assert_same(module, model, x, tolerance=1e-5):
    np.testing.assert_allclose(module(x), model(x).detach(), atol=tolerance)


@pytest.mark.parametrize("options", [{"backend": "portable"}, {"backend": "xnnpack"}, {"quantize": "int8"}], ids=str)
def test_a_file_gives_what_eager_does(options):
    model, x = network(0), torch.randn(2, 3, 8, 8)
    module = rushlight.load(rushlight.export(model, x, **options).buffer)
    assert_same(module, model, x, 0.05 if "quantize" in options else 1e-5)


def test_a_program_and_its_data_are_saved_over_loaded_ones(tmp_path):
    path, data, x = tmp_path / f"{NAME}.pte", tmp_path / f"{NAME}.ptd", torch.randn(1, 3, 8, 8)
    modules = []
    for seed in (0, 1):
        rushlight.export(network(seed), x).save(path, data=data)
        modules.append(rushlight.load(path, data=data))
    for seed, module in enumerate(modules):
        assert_same(module, network(seed), x)
    assert set(tmp_path.iterdir()) == {path, data}


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("seen", torch.zeros(2**17))

    def forward(self, x):
        self.seen[: len(x)] += x
        return self.seen[:4] * 2 if x.sum() > 0 else self.seen[:4] - 1


def test_sizes_state_and_branches():
    model, module = Counting(), rushlight.load(rushlight.export(Counting(), torch.ones(3), max_sizes={0: 9}).buffer)
    for x in (torch.ones(5), -torch.ones(2)):
        assert_same(module, model, x)


@pytest.mark.parametrize("largest", [False, True])
@pytest.mark.parametrize("count", [3, 90])
def test_topk_gives_torchs_elements_and_in_its_order_if_they_are_sorted(count, largest):
    x = torch.randperm(600).reshape(2, 300).float()
    values, indices = (np.asarray(part) for part in x.topk(count, largest=largest))
    np.testing.assert_equal(tuple(ops.call("aten::topk.values", x, count, -1, largest, True)), (values, indices))
    unsorted, places = ops.call("aten::topk.values", x, count, -1, largest, False)
    np.testing.assert_equal(np.sort(places), np.sort(indices))
    np.testing.assert_equal(unsorted, np.take_along_axis(x.numpy(), places, -1))


def test_an_error_names_the_line():
    with pytest.raises(rushlight.ExportError, match=r"exporting\.py:\d+"):
        rushlight.export(lambda x: x.reshape(7, 7), torch.ones(3))


def test_a_language_model_from_a_folder_that_notepad_has_been_in(tmp_path):
    torch.manual_seed(0)
    folder, model = (
        tmp_path / NAME,
        transformers.AutoModelForCausalLM.from_config(tiny_models.CONFIGS["llama"]()).eval(),
    )
    model.save_pretrained(folder)
    tiny_models.bytewise_tokenizer(tiny_models.TEMPLATE).save_pretrained(folder)
    (folder / "config.json").write_bytes(codecs.BOM_UTF8 + (folder / "config.json").read_bytes())
    answer = text.load(text.export(folder, context=64).buffer).generate(NAME, max_tokens=4, temperature=0)
    list(answer)
    expected = model.generate(torch.tensor([answer.prompt_ids]), max_new_tokens=4, do_sample=False)
    assert answer.prompt_ids + answer.token_ids == expected[0].tolist()
