"""What a language model's file says of itself, among the strings of its metadata."""

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rushlight.errors import LoadError, RunError
from rushlight.text.settings import Settings

KEY = "rushlight.text"
TOKENIZER_KEY = "rushlight.tokenizer"


@dataclass(frozen=True)
class Record:
    """The method `forward(ids, start)` reads `ids[1, n]` from position `start` on, and gives the last one's logits."""

    context: int
    chunk: int  # The largest n.
    stop_tokens: list[int]
    chat_template: str  # Empty if there is none.
    special_tokens: dict[str, str]  # The template's variables, such as bos_token.
    control_tokens: list[str] = dataclasses.field(default_factory=list)  # Those that the tokenizer names as such.
    generation: dict[str, Any] = dataclasses.field(default_factory=dict)  # The `Settings` that the model states.
    tool_template: str = ""  # Takes the chat template's place when there are tools, if the model has such a one.
    # runtime/generation/description.h says what the rest mean.
    vocabulary: int = 0
    cache: str = "positions"  # Or "recurrent" or "pages".
    rounds_cache: bool = False
    rope_rule: str = "fixed"  # Or "stretches" or "switches".
    rope_threshold: int = 0
    decoder_start: list[int] = dataclasses.field(default_factory=list)

    def to_metadata(self, tokenizer_json: str) -> dict[str, str]:
        return {KEY: json.dumps(dataclasses.asdict(self)), TOKENIZER_KEY: tokenizer_json}


def read_record(metadata: Mapping[str, str]) -> Record:
    if KEY not in metadata or TOKENIZER_KEY not in metadata:
        raise LoadError("the file has no tokenizer: make it with `rushlight export NAME_OR_FOLDER` of a language model")
    try:
        fields = json.loads(metadata[KEY])
        record = Record(
            context=max(int(fields["context"]), 1),
            chunk=max(int(fields["chunk"]), 1),
            stop_tokens=list(map(int, fields["stop_tokens"])),
            chat_template=str(fields["chat_template"]),
            special_tokens={str(name): str(token) for name, token in dict(fields["special_tokens"]).items()},
            control_tokens=list(map(str, fields.get("control_tokens", []))),
            generation=fields.get("generation", {}),
            tool_template=str(fields.get("tool_template", "")),
            vocabulary=int(fields.get("vocabulary", 0)),
            cache=str(fields.get("cache", Record.cache)),
            rounds_cache=bool(fields.get("rounds_cache")),
            rope_rule=str(fields.get("rope_rule", Record.rope_rule)),
            rope_threshold=int(fields.get("rope_threshold", 0)),
            decoder_start=list(map(int, fields.get("decoder_start", []))),
        )
        Settings(**record.generation)
        return record
    except (RunError, ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
        raise LoadError(f"the file's {KEY} entry is damaged: {error!r}") from None
