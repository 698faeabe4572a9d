"""rushlight's side, and eager PyTorch's. Each function is meant for a new process."""

import math
import statistics
from pathlib import Path
from typing import Any

import numpy as np

from ..measure import peak_bytes
from .workload import ANSWER_TOKENS, MODEL, PROMPT_TOKENS, WINDOW, Speed

MODES = {"default": None, "int8": "int8", "int4": "int4"}


def export(mode: str, path: Path) -> None:
    from rushlight import text

    text.export(MODEL, quantize=MODES[mode]).save(path)


def speed_and_peak(path: Path, threads: int, prompts: list[list[int]]) -> tuple[Speed, int]:
    """Through the public generator, sampling included, and with no speculation. The first prompt only warms up."""
    from rushlight import text

    model = text.load(path, threads=threads)
    speeds = []
    for prompt in prompts:
        prefill = model.generate(prompt[:PROMPT_TOKENS], max_tokens=1, temperature=0)
        # llama-bench decodes from an empty cache.
        decode = model.generate(prompt[-1:], max_tokens=ANSWER_TOKENS + 1, temperature=0, speculate=False)
        list(prefill), list(decode)
        if prefill.prefill_speed and decode.decode_speed:
            speeds.append((prefill.prefill_speed, decode.decode_speed))
    return Speed(*map(statistics.median, zip(*speeds[1:], strict=True))), peak_bytes()


def perplexity(path: Path, windows: list[list[int]]) -> float:
    """Of the very file that is timed, token by token."""
    import rushlight

    module, losses = rushlight.load(path), []
    for window in windows:
        for start in [*range(0, WINDOW // 2, PROMPT_TOKENS), *range(WINDOW // 2, WINDOW - 1)]:
            is_scored = start >= WINDOW // 2
            ids = window[start : start + (1 if is_scored else PROMPT_TOKENS)]
            logits = module.run("forward", [np.array([ids]), np.array(start)])[0][0]
            if is_scored:
                logits -= logits.max()
                losses.append(math.log(np.exp(logits).sum()) - float(logits[window[start + 1]]))
    return math.exp(statistics.fmean(losses))


def eager_perplexity(windows: list[list[int]]) -> float:
    import torch
    from transformers import AutoModelForCausalLM

    model, losses = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32), []
    with torch.no_grad():
        for ids in torch.tensor(windows):
            logits = model(ids[None, :-1], logits_to_keep=WINDOW // 2 - 1).logits[0]
            losses.append(float(torch.nn.functional.cross_entropy(logits, ids[WINDOW // 2 + 1 :])))
    return math.exp(statistics.fmean(losses))


def greedy_answers(path: Path, prompts: list[list[int]]) -> list[list[int]]:
    from rushlight import text

    model, answers = text.load(path), []
    for prompt in prompts:
        answer = model.generate(prompt[:PROMPT_TOKENS], max_tokens=ANSWER_TOKENS, temperature=0)
        list(answer)
        answers.append(answer.token_ids)
    return answers


def eager_greedy_answers(prompts: list[list[int]]) -> list[list[int]]:
    import torch
    from transformers import AutoModelForCausalLM

    model: Any = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    starts = (torch.tensor([prompt[:PROMPT_TOKENS]]) for prompt in prompts)
    answers = (model.generate(ids, do_sample=False, max_new_tokens=ANSWER_TOKENS)[0, PROMPT_TOKENS:] for ids in starts)
    return [answer.tolist() for answer in answers]
