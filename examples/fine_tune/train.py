"""Teaches the classifier from export.py three kinds of request. Needs rushlight and tokenizers, and no torch.

Usage: python train.py FOLDER
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

import rushlight

EXAMPLES = {
    "lights": ["switch on the lamp", "make the room darker", "turn off the lights", "brighten the kitchen"],
    "weather": ["will it rain today", "how cold is it outside", "is a storm coming", "what is the forecast"],
    "music": ["play some jazz", "skip this song", "put on my playlist", "I want to hear the new album"],
}
UNSEEN = ["dim the bedroom bulbs", "do I need an umbrella tomorrow", "next track please"]


def encode(tokenizer: Any, sentences: list[str]) -> list[NDArray[np.int64]]:
    rows = tokenizer.encode_batch(sentences)
    return [np.array([row.ids for row in rows]), np.array([row.attention_mask for row in rows])]


def main(folder: Path) -> None:
    tokenizer: Any = Tokenizer.from_file(str(folder / "tokenizer.json"))
    if hasattr(tokenizer, "compile"):  # From tokenizers 1.0 on.
        tokenizer = tokenizer.compile()
    text = encode(tokenizer, [sentence for sentences in EXAMPLES.values() for sentence in sentences])
    labels = np.array([label for label, sentences in enumerate(EXAMPLES.values()) for _ in sentences])

    trainer = rushlight.Trainer(folder / "classifier.pte", rushlight.AdamW(lr=3e-3))
    for step in range(31):
        loss = trainer.step(*text, labels)
        if step % 10 == 0:
            print(f"step {step}: loss {loss:.3f}")
    trainer.save(folder / "checkpoint.ptd")

    [logits] = trainer.module.run("predict", encode(tokenizer, UNSEEN))
    for sentence, label in zip(UNSEEN, logits.argmax(1), strict=True):
        print(f"{sentence}: {list(EXAMPLES)[label]}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
