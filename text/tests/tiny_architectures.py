"""A small random model of any `model_type`, and the check of its file against transformers."""

import itertools

import torch
import transformers

from rushlight import text
from rushlight.text.record import read_record
from rushlight.text.tests import tiny_models

CONTEXT = 160
# A whole chunk, the rest of a prompt, a token, a few more, and then single tokens up to the last slot.
STARTS = [0, 128, 149, 150, *range(153, CONTEXT)]

# Each config takes those of these that it has, under any of the names.
_SMALL = {
    "vocab_size decoder_vocab_size vocab_size_per_layer_input src_vocab_size tgt_vocab_size": tiny_models.END_ID + 1,
    "hidden_size d_model embedding_size lru_width attention_hidden_size word_embed_proj_dim": 32,
    "intermediate_size ffn_dim d_ff dff encoder_ffn_dim decoder_ffn_dim intermediate_size_mlp ffn_hidden_size": 48,
    "num_hidden_layers num_layers num_decoder_layers encoder_layers decoder_layers": 2,
    "num_attention_heads encoder_attention_heads decoder_attention_heads": 4,
    "num_key_value_heads num_experts_per_tok moe_topk moe_k linear_num_key_heads": 2,
    "head_dim d_kv global_head_dim kv_lora_rank q_lora_rank v_head_dim hidden_size_per_layer_input num_mel_bins": 8,
    "qk_rope_head_dim qk_nope_head_dim rotary_dim": 4,
    "max_position_embeddings max_target_positions max_seq_len": 2 * CONTEXT,
    "sliding_window window_size attention_window_size attention_chunk_size": 5,
    "use_sliding_window is_decoder": True,
    "pad_token_id": 0,
    "bos_token_id eos_token_id decoder_start_token_id": tiny_models.END_ID,
    # Mixtures of experts.
    "num_experts num_local_experts n_routed_experts moe_num_experts": 4,
    "moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size": 16,
    "moe_shared_expert_intermediate_size": 16,
    "n_group topk_group first_k_dense_replace num_dense_layers": 1,
    # Recurrent layers.
    "state_size ssm_state_size mamba_d_state linear_key_head_dim linear_head_dim": 6,
    "mamba_n_heads mamba_num_heads linear_num_value_heads linear_num_heads": 4,
    "mamba_d_head mamba_head_dim linear_value_head_dim chunk_size mamba_chunk_size": 16,
    "n_groups mamba_n_groups": 2,
    "mamba_d_ssm": 64,
    # Sparse attention.
    "index_topk indexer_budget": 16,
}
_ZAMBA = {"num_key_value_heads": 4, "attention_hidden_size": 64, "head_dim": 16, "attention_head_dim": 16}
_SPECIAL = {
    "bamba": {"attn_layer_indices": [1]},
    "gpt_neo": {"attention_types": [[["local", "global"], 1]]},
    "granitemoehybrid": {"layer_types": ["linear_attention", "full_attention"]},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"]},
    "mamba2": {"num_heads": 8},
    "opt": {"word_embed_proj_dim": 16},
    "recurrent_gemma": {"block_types": ["recurrent", "attention"]},
    "smollm3": {"no_rope_layers": [1, 0]},
    "zamba": {"num_hidden_layers": 5, "attn_layer_period": 1, "attn_layer_offset": 0, **_ZAMBA},
    "zamba2": {"layers_block_type": ["linear_attention", "hybrid"], **_ZAMBA},
    "gemma3n_text": {
        "num_hidden_layers": 4,
        "num_kv_shared_layers": 2,
        "layer_types": ["sliding_attention", "full_attention"] * 2,
    },
    "xlstm": {"hidden_size": 128, "num_heads": 2, "embedding_dim": 128, "num_blocks": 2},
    "zaya": {"num_experts_per_tok": 1},
    "dots1": {"n_shared_experts": 1},
    "whisper": {"max_source_positions": 10, "begin_suppress_tokens": None},
}


def _shrunk(usual, **fields):
    settable = {*vars(usual), *usual.attribute_map}
    options = {name: value for names, value in _SMALL.items() for name in names.split() if name in settable}
    if usual.is_encoder_decoder:
        options.pop("is_decoder", None)
        options["decoder_start_token_id"] = tiny_models.END_ID
    if "kv_lora_rank" in options:  # Latent attention.
        options |= {"num_key_value_heads": 4, "head_dim": 4}
    if kinds := list(dict.fromkeys(vars(usual).get("layer_types") or ())):
        # A layer of each kind, and a window wherever there can be one.
        can_slide = kinds == ["full_attention"] and "sliding_window" in settable
        options["layer_types"] = ["sliding_attention", *kinds] if can_slide else [kinds[0], kinds[-1]]
    for name in usual.sub_configs:
        if isinstance(part := getattr(usual, name, None), transformers.PreTrainedConfig) and part.model_type:
            options[name] = _shrunk(part).to_dict()
    return type(usual)(**options | _SPECIAL.get(usual.model_type, {}) | fields)


def build(model_type, **fields):
    config = _shrunk(transformers.AutoConfig.for_model(model_type), **fields)
    autos = transformers.AutoModelForCausalLM, transformers.AutoModelForImageTextToText
    if config.is_encoder_decoder:
        autos = transformers.AutoModelForSeq2SeqLM, transformers.AutoModelForSpeechSeq2Seq
    torch.manual_seed(0)
    auto = next(auto for auto in autos if type(config) in auto._model_mapping)
    model = auto.from_config(config, attn_implementation="eager").eval()
    # As they start, biases and norms do nothing, and attention is all but even.
    for name, parameter in model.named_parameters():
        if name not in (model._keys_to_ignore_on_save or ()):  # Loading makes Marian's positions anew.
            parameter.data += 0.2 * torch.randn_like(parameter)
    return model


def export(model, **options):
    return text.export(model, tokenizer=tiny_models.bytewise_tokenizer(), **{"context": CONTEXT} | options)


def source_for(model, length):
    if model.main_input_name == "input_ids":
        return torch.randint(1, tiny_models.END_ID, (1, length))
    return torch.randn(1, model.config.num_mel_bins, 2 * model.config.max_source_positions)


@torch.no_grad()
def assert_gives_logits(module, model, source_length=CONTEXT):
    ids = torch.randint(1, tiny_models.END_ID, (1, CONTEXT))
    if model.config.is_encoder_decoder:
        module.run("encode", [source := source_for(model, source_length)])
        expected = model(source, decoder_input_ids=ids, use_cache=False).logits
    else:
        expected = model(ids, use_cache=False).logits
    starts = STARTS if read_record(module.metadata).chunk > 1 else range(CONTEXT)
    for start, end in itertools.pairwise([*starts, CONTEXT]):
        logits = module(ids[:, start:end], torch.tensor(start))
        torch.testing.assert_close(torch.from_numpy(logits), expected[:, end - 1], rtol=1e-4, atol=1e-4)
