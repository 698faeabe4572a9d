"""Finds out how a tokenizer of transformers frames and cuts texts, and checks that the file will do the same."""

from numbers import Integral
from typing import Any

from torch import nn

from rushlight.errors import ExportError
from rushlight.tasks.tokens import FIRST, SECOND, Framing, Template, Tokenizer

# Transformers writes 1e30 for a tokenizer with no limit.
_NO_LIMIT = 2**24
PROBES = [
    "A short text.",
    "The Quick brown fox didn't jump over 1,234.5 lazy DOGS, and this sentence is rather longer than the other.",
    "Ünïcödé ﬁne: Straße, Ελληνικά, русский, 日本語のテキスト, 한국어 🙂",
]


def context_of(model: Any, tokenizer: Any, stated: int | None, asked: object) -> int:
    """The most tokens that the file will read. `stated` takes the place of the tokenizer's own limit."""
    limits = stated or tokenizer.model_max_length, _positions_of(model)
    limit = min((int(limit) for limit in limits if limit and 0 < limit < _NO_LIMIT), default=None)
    if asked is None:
        if limit is None:
            raise ExportError("the model states no longest text: give the most tokens as context=, or --context")
        return limit
    least, most = tokenizer.num_special_tokens_to_add(pair=True) + 2, _positions_of(model) or _NO_LIMIT
    if not isinstance(asked, Integral) or not least <= int(asked) <= most:
        raise ExportError(f"expected a context of {least} to {most} tokens, got {asked!r}")
    return int(asked)


def _positions_of(model: Any) -> int | None:
    count = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    if not isinstance(count, int) or count < 1:
        return None
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    # RoBERTa and its kin count positions from after the padding's id.
    if isinstance(table, nn.Embedding) and table.padding_idx is not None:
        return min(count, table.num_embeddings - table.padding_idx - 1)
    return count


def framing_of(tokenizer: Any, context: int) -> Framing:
    if tokenizer.split_special_tokens:
        raise ExportError("the tokenizer's option split_special_tokens can't be reproduced")
    templates = _template(tokenizer, PROBES[0]), _template(tokenizer, *PROBES[:2])
    return Framing(context, tokenizer.truncation_side == "left", *templates, sorted(tokenizer.all_special_ids))


def _template(tokenizer: Any, *texts: str) -> Template:
    found = tokenizer(*texts, return_token_type_ids=True, return_special_tokens_mask=True, verbose=False)
    left_of_first = len(tokenizer(texts[0], add_special_tokens=False, verbose=False).input_ids)
    template: Template = []
    for token, kind, is_special in zip(found.input_ids, found.token_type_ids, found.special_tokens_mask, strict=True):
        if not is_special:
            token, left_of_first = FIRST if left_of_first > 0 else SECOND, left_of_first - 1
        if is_special or template[-1:] != [(token, kind)]:
            template.append((token, kind))
    return template


def long_text(context: int) -> str:
    """One that is cut, and whose two ends differ."""
    return " ".join(f"{PROBES[1].split()[index % 17]} {index}" for index in range(context))


def check_tokens(ours: Tokenizer, theirs: Any, with_pairs: bool) -> None:
    context, long = ours.framing.context, long_text(ours.framing.context)
    awkward = ["", "  Two  spaces,\ta tab\r\nand a line. ", f"It names {' and '.join(theirs.all_special_tokens[:4])}."]
    cases: list[tuple[str, ...]] = [(text,) for text in [*PROBES, *awkward, long]]
    if with_pairs:
        cases += [(PROBES[0], PROBES[2]), (PROBES[0], long), (long, PROBES[0]), (long, long)]
    for texts in cases:
        found = ours.pair(ours.split(texts[0]), texts[1]) if texts[1:] else ours.single(texts[0])
        expected = theirs(*texts, truncation=True, max_length=context, return_token_type_ids=True)
        if (found.ids, found.types) != (expected.input_ids, expected.token_type_ids):
            raise ExportError(f"{type(theirs).__name__} does more to {texts!r:.60} than its tokenizer.json says")
