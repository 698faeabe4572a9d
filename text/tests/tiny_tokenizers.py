"""Small chat tokenizers, one of each family that language models use."""

import string

import transformers
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

SPECIAL = ["<unk>", "<|start|>", "<|end|>"]
MARKUP = ["<think>", "</think>", "<|user|>", "<|system|>"]  # Added, but not special.
TEMPLATE = """{% for m in messages %}<|start|>{{ '<|' + m.role + '|>' }} {{ m.name }}
{% if m.role == 'assistant' and '</think>' in m.content %}{{ m.content.split('</think>')[-1].lstrip() }}
{% elif m.content is string %}{{ m.content | trim }}
{% else %}{% for part in m.content %}{{ part.text }}{% endfor %}{% endif %}
{% if m.tool_calls is defined %}{{ m.tool_calls | tojson }} {{ m.tool_calls }}{% endif %}
{{ m.reasoning_content }}{{ eos_token }}
{% endfor %}<|start|>assistant <think>"""
_CORPUS = [string.printable + "é世界▁", "the user says hello to the assistant, then the end " * 9]


def _byte_level():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    return tokenizer, trainers.BpeTrainer(vocab_size=290, special_tokens=SPECIAL, initial_alphabet=alphabet)


def _sentencepiece(model, scheme):
    tokenizer = Tokenizer(model)
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=scheme == "always")
    tokenizer.decoder = decoders.Metaspace(prepend_scheme=scheme)
    return tokenizer


def _space_first():
    trainer = trainers.BpeTrainer(vocab_size=125, special_tokens=SPECIAL)
    return _sentencepiece(models.BPE(unk_token="<unk>"), "first"), trainer


def _unigram():
    trainer = trainers.UnigramTrainer(vocab_size=125, special_tokens=SPECIAL, unk_token="<unk>")
    return _sentencepiece(models.Unigram(), "always"), trainer


def _normalizing():
    tokenizer, trainer = _byte_level()
    tokenizer.normalizer = normalizers.NFKC()
    return tokenizer, trainer


FAMILIES = {"byte level": _byte_level, "space first": _space_first, "unigram": _unigram, "normalizing": _normalizing}


def make(family):
    tokenizer, trainer = FAMILIES[family]()
    trainer.show_progress = False
    tokenizer.train_from_iterator(_CORPUS, trainer)
    tokenizer.add_tokens([AddedToken(token, normalized=False) for token in [*MARKUP, "<b>", "hello"]])
    wrapped = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, unk_token="<unk>", eos_token="<|end|>", chat_template=TEMPLATE
    )
    if family == "normalizing":
        wrapped.backend_tokenizer.add_special_tokens([AddedToken("<|end|>", normalized=True, special=True)])
    return wrapped
