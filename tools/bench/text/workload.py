"""What both engines are asked to do."""

import ast
import re
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT_TOKENS = 128
ANSWER_TOKENS = 64
# As llama-perplexity does it: the text is cut into windows, and each token of a window's second half but its first is
# scored. That makes 20,145 tokens.
WINDOW = 512
WINDOWS = 79


@dataclass(frozen=True)
class Speed:
    """In tokens a second."""

    prefill: float
    decode: float


def prose() -> str:
    """The running text of Python's reference manual, and then that of the standard library's docstrings."""
    modules = [ast.parse(path.read_bytes()) for path in sorted(Path(ast.__file__).parent.glob("[a-z]*.py"))]
    classes = [node for module in modules for node in module.body if isinstance(node, ast.ClassDef)]
    documented: list[ast.Module | ast.ClassDef] = [*modules, *classes]
    texts = [*topics.values(), *(ast.get_docstring(node) or "" for node in documented)]
    paragraphs = (" ".join(part.split()) for text in texts for part in text.split("\n\n"))
    sentences = re.compile(r"[A-Z][^=|*>+]{80,}[.:)]")
    return "\n\n".join(dict.fromkeys(filter(sentences.fullmatch, paragraphs)))


def windows() -> list[list[int]]:
    from transformers import AutoTokenizer

    ids = AutoTokenizer.from_pretrained(MODEL)(prose(), verbose=False)["input_ids"]
    assert len(ids) >= WINDOW * WINDOWS, f"the text has only {len(ids)} tokens"
    return [ids[start : start + WINDOW] for start in range(0, WINDOW * WINDOWS, WINDOW)]
