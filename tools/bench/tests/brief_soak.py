"""The benchmark's soak, with a tiny model."""

import torch
import transformers

from rushlight import text
from rushlight.text.tests import tiny_models
from rushlight.tools.bench.serve.soak import soak


def test_no_reply_is_wrong_and_nothing_is_left_behind(tmp_path):
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(tiny_models.CONFIGS["llama"]()).eval()
    tokenizer = tiny_models.bytewise_tokenizer(tiny_models.TEMPLATE)
    text.export(model, tokenizer=tokenizer, context=256).save(tmp_path / "chat.pte")
    outcome = soak(tmp_path / "chat.pte", threads=2, seconds=20)
    assert outcome.counts.keys() == {"right", "hung up"} and outcome.left_over == 0, outcome.report()
    assert outcome.peaks[3] - outcome.peaks[1] < 2**24, outcome.report()
