"""Language models that cost no export of their own: one program, with another record."""

import dataclasses
import functools

import torch
import transformers

import rushlight
from rushlight import text
from rushlight.schema import codec, container, metadata
from rushlight.text.describing import describe
from rushlight.text.record import read_record

WIDTH = 512  # More than any of the tiny tokenizers has.
_CHUNK = 64


class _Babbler(torch.nn.Module):
    def forward(self, ids, start):
        return 2 * torch.sin(torch.arange(WIDTH) * (ids[:, -1:] * 0.37 + (start + ids.shape[1]) * 1.7))


@functools.cache
def _babbler():
    inputs = torch.ones(1, 4, dtype=torch.int64), torch.tensor(0)
    sizes = {1: torch.export.Dim.AUTO(min=1, max=_CHUNK)}, None
    return rushlight.export(_Babbler(), inputs, dynamic_shapes=sizes).buffer


def with_record(buffer, record, tokenizer):
    """What the old record says of how the program runs is kept."""
    file = container.read_program(buffer)
    facts = file.read_metadata()
    if old := {entry.key: entry.value for entry in facts.entries}:
        kept = "vocabulary", "cache", "rounds_cache", "rope_rule", "rope_threshold", "decoder_start", "chunk"
        record = dataclasses.replace(record, **{name: getattr(read_record(old), name) for name in kept})
    facts.entries = [
        metadata.Entry(*entry) for entry in record.to_metadata(tokenizer.backend_tokenizer.to_str()).items()
    ]
    segments = list(file.segments)
    (index,) = (named.segment_index for named in file.program.named_data if named.key == metadata.KEY)
    segments[index] = codec.encode(facts, metadata.IDENTIFIER)
    return b"".join(container.pack_program(file.program, [[segment] for segment in segments]))


def program(tokenizer, script=None, context=4096, **fields):
    """Its logits are arbitrary, unless `script` gives a prompt's ids and those of the answer to it."""
    record = describe(transformers.GenerationConfig(), tokenizer, context, _CHUNK)
    if script:
        cue, answer = script[0][-8:], [*script[1], tokenizer.eos_token_id]
        steps = [[cue + answer[:end], 100.0 * end] for end in range(1, len(answer) + 1)]
        fields["generation"] = {**fields.get("generation", {}), "sequence_bias": steps}
    return with_record(_babbler(), dataclasses.replace(record, **fields), tokenizer)


def answering(tokenizer, answer, prompt, record=None, **options):
    """A generation whose model writes this text, or these ids."""
    shape = {name: options[name] for name in ("tools", "template_variables") if name in options}
    ids = text.load(program(tokenizer)).tokenize(prompt, **shape)
    answer = tokenizer.encode(answer, add_special_tokens=False) if isinstance(answer, str) else answer
    return text.load(program(tokenizer, (ids, answer), **record or {})).generate(prompt, temperature=0, **options)
