"""From a text, or a pair of texts, to the tokens that a model reads."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from rushlight.text.tokens import Vocabulary

# In a template, these stand for the tokens of the first text and of the second.
FIRST, SECOND = -1, -2
# Hardly any text needs more characters for so many tokens.
_CHARACTERS_A_TOKEN = 12
# Cutting a text changes the tokens of its last word, which WordPiece may spell in 100.
_UNSURE_TOKENS = 128

Template = list[tuple[int, int]]  # Ids and their token types.


class Tokens(NamedTuple):
    ids: list[int]
    types: list[int]
    is_truncated: bool


@dataclass(frozen=True)
class Framing:
    """What the tokenizer does after it has split the texts."""

    context: int  # The most tokens, with the special ones.
    keeps_end: bool
    single: Template
    pair: Template
    special_ids: list[int]

    @classmethod
    def read(cls, fields: dict[str, Any]) -> "Framing":
        single, pair = ([(int(token), int(kind)) for token, kind in fields[key]] for key in ("single", "pair"))
        if any(token < least for template, least in [(single, FIRST), (pair, SECOND)] for token, _ in template):
            raise ValueError("a template names a text that there is not")
        return cls(int(fields["context"]), bool(fields["keeps_end"]), single, pair, [*map(int, fields["special_ids"])])


class Tokenizer:
    """It cuts texts itself, since the library can't tell cheaply whether it has."""

    def __init__(self, tokenizer_json: str, framing: Framing) -> None:
        self._vocabulary, self.framing = Vocabulary(tokenizer_json), framing

    def single(self, text: str) -> Tokens:
        return self._framed(self.framing.single, self._enough_of(text), [])

    def pair(self, first: list[int], second: str) -> Tokens:
        """`first` comes from `split`, so that a query is split once."""
        # Where both are long, it matters which is the longer.
        ids = self._enough_of(second) if len(first) <= self.framing.context else self.split(second)
        return self._framed(self.framing.pair, first, ids)

    def split(self, text: str) -> list[int]:
        return self._vocabulary.encode(text, add_special_tokens=False)

    def prompt_length(self, prompt: str) -> int:
        """How many of a text's first tokens sentence-transformers counts as its prompt's."""
        ids = self.single(prompt).ids if prompt else []
        return len(ids) - 1 if ids and ids[-1] in self.framing.special_ids else len(ids)

    def _enough_of(self, text: str) -> list[int]:
        """Of a very long text, more tokens than the model reads, but not all."""
        wanted = self.framing.context + _UNSURE_TOKENS
        if len(text) > (size := wanted * _CHARACTERS_A_TOKEN):
            ids = self.split(text[-size:] if self.framing.keeps_end else text[:size])
            if len(ids) > wanted:
                return ids
        return self.split(text)

    def _framed(self, template: Template, first: list[int], second: list[int]) -> Tokens:
        room = max(self.framing.context - sum(token >= 0 for token, _ in template), 0)
        is_truncated = len(first) + len(second) > room
        if is_truncated:
            # The longer text gives way first. Once they are level it keeps the odd token, and in a tie the second does.
            shorter = min(len(first), len(second), room // 2)
            kept = (room - shorter, shorter) if len(first) > len(second) else (shorter, room - shorter)
            first, second = self._cut(first, kept[0]), self._cut(second, kept[1])
        ids: list[int] = []
        types: list[int] = []
        for token, kind in template:
            part = first if token == FIRST else second if token == SECOND else [token]
            ids += part
            types += [kind] * len(part)
        return Tokens(ids, types, is_truncated)

    def _cut(self, ids: list[int], count: int) -> list[int]:
        return ids[len(ids) - count :] if self.framing.keeps_end else ids[:count]
