"""What both engines are asked to do."""

import re
from dataclasses import dataclass
from pydoc_data.topics import topics
from typing import Any

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT_TOKENS = 128
ANSWER_TOKENS = 64
# As llama-perplexity does it: the text is cut into windows, and each token of a window's second half but its first is
# scored. That makes 8,160 tokens.
WINDOW = 512
WINDOWS = 32
# The model goes on from these, to write the text of an importance matrix. None is about programming.
_OPENINGS = [
    "The old harbour town",
    "In 1871 the government",
    "To make the soup, first",
    "Doctors have long known",
    "She opened the letter and",
    "The match ended when",
    "Prices rose last year because",
    "A triangle with two equal",
]
_STORIES, _STORY_TOKENS = 32, 160


@dataclass(frozen=True)
class Speed:
    """In tokens a second."""

    prefill: float
    decode: float


def prose() -> str:
    """The running text of Python's reference manual."""
    paragraphs = (" ".join(part.split()) for text in topics.values() for part in text.split("\n\n"))
    sentences = re.compile(r"[A-Z][^=|*>+]{80,}[.:)]")
    return "\n\n".join(dict.fromkeys(filter(sentences.fullmatch, paragraphs)))


def windows() -> list[list[int]]:
    from transformers import AutoTokenizer

    ids = AutoTokenizer.from_pretrained(MODEL)(prose(), verbose=False)["input_ids"]
    assert len(ids) >= WINDOW * WINDOWS, f"the text has only {len(ids)} tokens"
    return [ids[start : start + WINDOW] for start in range(0, WINDOW * WINDOWS, WINDOW)]


def calibration_text() -> str:
    """The model's own, sampled with a fixed seed, as ours is."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model: Any = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(MODEL, padding_side="left")
    starts = tokenizer(_OPENINGS * (_STORIES // len(_OPENINGS)), padding=True, return_tensors="pt")
    torch.manual_seed(0)
    ids = model.generate(**starts, do_sample=True, min_new_tokens=_STORY_TOKENS, max_new_tokens=_STORY_TOKENS)
    return "\n\n".join(tokenizer.batch_decode(ids, skip_special_tokens=True))
