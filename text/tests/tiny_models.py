"""Random language models of one or two layers, whose tokens are bytes."""

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

END = "<|end|>"
END_ID = 256
TEMPLATE = """{% for message in messages %}
{{ message.role }}: {% generation %}{{ message.content }}{% endgeneration %}{{ eos_token }}
{% endfor %}
{% if add_generation_prompt %}assistant: {% endif %}"""

_TOKENS = {"vocab_size": END_ID + 1, "bos_token_id": END_ID, "eos_token_id": END_ID, "initializer_range": 0.3}
_GROUPED = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4, "num_key_value_heads": 2, **_TOKENS}
CONFIGS = {
    "llama": lambda: transformers.LlamaConfig(num_hidden_layers=1, tie_word_embeddings=True, **_GROUPED),
    "gpt2": lambda: transformers.GPT2Config(n_embd=32, n_head=2, n_layer=1, n_positions=160, **_TOKENS),
    "qwen2": lambda: transformers.Qwen2Config(
        num_hidden_layers=2, use_sliding_window=True, sliding_window=5, max_window_layers=1, **_GROUPED
    ),
    "gemma2": lambda: transformers.Gemma2Config(num_hidden_layers=1, head_dim=8, **_GROUPED),
    "longrope": lambda: transformers.Phi3Config(
        num_hidden_layers=1,
        pad_token_id=0,
        original_max_position_embeddings=140,
        rope_parameters={"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [4.0] * 4},
        **_GROUPED,
    ),
    "mamba": lambda: transformers.MambaConfig(hidden_size=8, num_hidden_layers=1, **_TOKENS),
}


def bytewise_tokenizer(chat_template=None):
    vocabulary = {character: index for index, character in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}
    bytewise = Tokenizer(models.BPE(vocabulary, []))
    bytewise.pre_tokenizer, bytewise.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=bytewise, eos_token=END, chat_template=chat_template)


def save(kind, folder, chat_template=None):
    """Returns the model and its tokenizer."""
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(CONFIGS[kind]()).eval()
    tokenizer = bytewise_tokenizer(chat_template)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model, tokenizer
