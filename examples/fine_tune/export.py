"""Exports a frozen, pretrained sentence encoder under a new head that learns. Needs torch and transformers.

Usage: python export.py FOLDER
"""

import sys
from pathlib import Path

import torch
from torch import Tensor, nn
from transformers import AutoModel, AutoTokenizer

import rushlight

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
CLASSES = 3


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        # It comes in eval mode, and stays so.
        self.encoder = AutoModel.from_pretrained(ENCODER).requires_grad_(False)
        self.head = nn.Linear(self.encoder.config.hidden_size, CLASSES)

    def predict(self, ids: Tensor, mask: Tensor) -> Tensor:
        tokens = self.encoder(ids, mask).last_hidden_state
        mean = (tokens * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        logits: Tensor = self.head(mean)
        return logits

    def forward(self, ids: Tensor, mask: Tensor, labels: Tensor) -> Tensor:
        return nn.functional.cross_entropy(self.predict(ids, mask), labels)


def main(folder: Path) -> None:
    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(ENCODER)
    tokens = tokenizer(["turn on the light", "rain?"], padding=True, return_tensors="pt")
    text = (tokens.input_ids, tokens.attention_mask)
    sizes = {0: 16, 1: 64}  # Up to 16 sentences of up to 64 tokens.
    program = rushlight.export_training(
        Classifier(),
        {"forward": (*text, torch.tensor([0, 1])), "predict": text},
        max_sizes={"forward": sizes, "predict": sizes},
    )
    folder.mkdir(parents=True, exist_ok=True)
    program.save(folder / "classifier.pte")
    tokenizer.backend_tokenizer.enable_padding()
    tokenizer.backend_tokenizer.save(str(folder / "tokenizer.json"))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
