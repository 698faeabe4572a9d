"""Between text and token ids, with the file's tokenizer."""

import contextlib
import functools
import json
import os
import re
import secrets
from collections.abc import Collection, Iterable, Iterator
from numbers import Integral
from typing import Any

from tokenizers import Tokenizer

from rushlight.errors import Error, LoadError, RunError

# What the bytes of an unfinished character decode to.
_UNFINISHED = "\ufffd"
MOST_TOKENS = 2**31
# A byte-level tokenizer writes a visible byte as the character of that number, and the others as those from 256 on.
_HIDDEN = [*range(33), *range(127, 161), 173]
_BYTES = {chr(256 + _HIDDEN.index(byte) if byte in _HIDDEN else byte): byte for byte in range(256)}


def has_items(given: object) -> bool:
    """An array or a tensor with no axes claims to be iterable, and is not."""
    return isinstance(given, Iterable) and getattr(given, "ndim", 1) != 0


def listed(items: Any) -> list[Any]:
    """The items of a tensor would be tensors too."""
    return list(items.tolist() if hasattr(items, "tolist") else items)


def as_ids(items: Iterable[Any]) -> list[int]:
    if not has_items(items):
        raise RunError(f"expected token ids, got {type(items).__name__}")
    items = listed(items)
    for item in items:
        if not isinstance(item, Integral) or not 0 <= int(item) < MOST_TOKENS:
            raise RunError(f"{item} is not the id of a token")
    return list(map(int, items))


@contextlib.contextmanager
def _failing_as(error_class: type[Error]) -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # The library raises plain Exception, and its panics are not even that.
        raise error_class(f"the file's tokenizer is damaged: {error}") from None


def _opened(tokenizer_json: str) -> tuple[Any, dict[int, Any]]:
    """A tokenizer that neither cuts nor pads, and its added tokens. The library changed its interface in 1.0."""
    tokenizer: Any = Tokenizer.from_str(tokenizer_json)
    if hasattr(tokenizer, "compile"):
        tokenizer.truncation = tokenizer.padding = None
        compiled = tokenizer.compile()
        return compiled, compiled.added_tokens
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer, tokenizer.get_added_tokens_decoder()


class Vocabulary:
    def __init__(self, tokenizer_json: str) -> None:
        self._json = tokenizer_json
        with _failing_as(LoadError):
            self._tokenizer, added = _opened(tokenizer_json)
        # The tokens that are looked for in a text before it is split. Decoding leaves out the special ones.
        self.added: dict[str, int] = {token.content: index for index, token in added.items()}
        self.special: set[str] = {token.content for token in added.values() if token.special}

    @property
    def size(self) -> int:
        return int(max(self._tokenizer.get_vocab(with_added_tokens=True).values(), default=-1)) + 1

    def encode(self, text: str, add_special_tokens: bool) -> list[int]:
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise RunError(f"the prompt is not valid text: {error.reason}") from None
        with _failing_as(RunError):
            return list(self._tokenizer.encode(text, add_special_tokens=add_special_tokens).ids)

    def decode(self, ids: list[int], skip_special: bool = True) -> str:
        with _failing_as(RunError):
            return str(self._tokenizer.decode(ids, skip_special_tokens=skip_special))

    def spell(self, token: int) -> bytes:
        """What a token adds to the middle of a text, even if that is part of a character."""
        once, twice = (self.decode([token] * count, skip_special=False) for count in (1, 2))
        if _UNFINISHED not in once:
            return twice[len(once) :].encode()  # At the start of a text, it may lose its space.
        piece = self._pieces[token]
        if byte := re.fullmatch("<0x([0-9A-F]{2})>", piece):
            return bytes.fromhex(byte[1])
        return bytes(map(_BYTES.__getitem__, piece)) if _BYTES.keys() >= set(piece) else once.encode()

    @functools.cached_property
    def _pieces(self) -> dict[int, str]:
        return {index: piece for piece, index in self._tokenizer.get_vocab(with_added_tokens=True).items()}

    def is_letter(self, token: str) -> bool:
        """Whether it is a character that text has no other way to spell."""
        return len(token) == 1 and token in self._tokenizer.get_vocab(with_added_tokens=False)

    def with_secret_names(self, tokens: Collection[str]) -> tuple["Vocabulary", dict[str, str]]:
        """A vocabulary with the same ids, in which these added tokens have names that no text holds; and the names."""
        spec, names = self.spec_with_secret_names(tokens)
        return Vocabulary(json.dumps(spec)), names

    def spec_with_secret_names(self, tokens: Collection[str]) -> tuple[dict[str, Any], dict[str, str]]:
        """The same, as the content of a tokenizer.json."""
        secret = secrets.token_hex(16)
        names = {token: f"<{secret}:{self.added[token]}>" for token in tokens}
        with _failing_as(RunError):
            spec = json.loads(self._json)
            spec["post_processor"] = None
            for added in spec["added_tokens"]:
                if added["content"] in names:
                    added.update(content=names[added["content"]], normalized=False)
            _rename_pieces(spec["model"], names)
        return spec, names


def _rename_pieces(model: dict[str, Any], names: dict[str, str]) -> None:
    """An added token can also be a piece of the model, which would then make it from plain text."""
    if isinstance(model["vocab"], dict):
        model["vocab"] = {names.get(piece, piece): index for piece, index in model["vocab"].items()}
    else:
        model["vocab"] = [[names.get(piece, piece), score] for piece, score in model["vocab"]]
    if model.get("unk_token") in names:
        model["unk_token"] = names[model["unk_token"]]
    if "merges" in model:
        model["merges"] = [pair for pair in model["merges"] if names.keys().isdisjoint([*pair, "".join(pair)])]


class TextStream:
    """Decodes token by token. The library's own stream fails on bytes that are no character, and has no way to end."""

    def __init__(self, vocabulary: Vocabulary, earlier: list[int]) -> None:
        # Whether a token starts with a space can depend on those before it.
        self._vocabulary, self._earlier = vocabulary, earlier
        self._pending: list[int] = []

    def add(self, token: int) -> str:
        """Gives nothing while a character is unfinished."""
        self._pending.append(token)
        piece = self._pending_text()
        if not piece or piece.endswith(_UNFINISHED):
            return ""
        self._earlier, self._pending = self._pending, []
        return piece

    def finish(self) -> str:
        """What was held back, up to the last whole character."""
        piece = self._pending_text().rstrip(_UNFINISHED) if self._pending else ""
        self._pending = []
        return piece

    def _pending_text(self) -> str:
        before, after = map(self._vocabulary.decode, (self._earlier, self._earlier + self._pending))
        return after[len(os.path.commonprefix([before, after])) :]  # noqa: RUF071 (these are no paths)
