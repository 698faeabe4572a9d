import pytest
import torch

import rushlight
from rushlight import text
from rushlight.text.calibration import own_calibration
from rushlight.text.tests import tiny_models


@pytest.mark.parametrize("kind", ["gpt2", "qwen2"])
def test_the_text_is_a_sample_of_the_model_and_always_the_same(kind, tmp_path):
    model, _ = tiny_models.save(kind, tmp_path)
    random_state = torch.get_rng_state()
    ids, again = (torch.cat([ids for ids, _ in own_calibration(model, 257, 40, 24)]) for _ in range(2))
    assert torch.equal(ids, again)
    assert torch.equal(torch.get_rng_state(), random_state)
    assert ids.shape == ids.unique(dim=0).shape == (40, 24)
    with torch.no_grad():
        predicted = torch.distributions.Categorical(logits=model(ids).logits[:, :-1])
    # A sample is as surprising as the entropy says, up to chance.
    excess = -predicted.log_prob(ids[:, 1:]) - predicted.entropy()
    assert excess.mean().abs() < 4 * excess.std() / excess.numel() ** 0.5


def test_int4_is_nearer_to_the_model_than_with_plain_rounding(tmp_path):
    model, _ = tiny_models.save("gpt2", tmp_path)
    prompts = torch.randint(257, (40, 1, 20))

    def error(**options):
        module = rushlight.load(text.export(tmp_path, context=32, quantize="int4", **options).buffer)
        logits = torch.cat([torch.from_numpy(module(ids, torch.tensor(0))) for ids in prompts])
        with torch.no_grad():
            return torch.dist(logits, model(prompts[:, 0]).logits[:, -1])

    # One prompt has too few rows to be used.
    assert error() < 0.95 * error(calibration=[(prompts[0] // 2, torch.tensor(0))])


@pytest.mark.parametrize("max_error", [0.01, 0.1])
def test_auto_keeps_to_its_budget_while_it_decodes(max_error, tmp_path):
    model, _ = tiny_models.save("qwen2", tmp_path)
    program = text.export(tmp_path, context=32, quantize="auto", max_error=max_error)
    assert program.quantization.checked_on.endswith("held-out inputs")
    assert program.quantization.quantized_bytes > 0
    module, ids = (
        rushlight.load(program.buffer),
        torch.randint(257, (1, 24), generator=torch.Generator().manual_seed(1)),
    )
    with torch.no_grad():
        for place, expected in enumerate(model(ids).logits[0]):
            logits = torch.from_numpy(module(ids[:, place : place + 1], torch.tensor(place)))[0]
            assert torch.dist(logits, expected) <= max_error * expected.norm()
