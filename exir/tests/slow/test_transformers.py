"""Models of transformers whose Python code turns on their data, unedited and with small random weights."""

import pytest
import torch
import transformers
from torch.export import Dim

import rushlight
from rushlight.exir.tests.matching import assert_matches


def matches(model, runs, **options):
    module = rushlight.load(rushlight.export(model.eval(), kwargs=runs[0], **options).buffer)
    for inputs in runs:
        module.seed(7)
        torch.manual_seed(7)
        with torch.no_grad():
            assert_matches(module(**inputs), model(**inputs))


def tokens(*lengths):
    mask = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
    return {"input_ids": torch.randint(3, 30, mask.shape), "attention_mask": mask.long()}


def test_vits():
    torch.manual_seed(0)
    config = transformers.VitsConfig(
        hidden_size=16,
        num_hidden_layers=1,
        ffn_dim=16,
        flow_size=8,
        upsample_initial_channel=16,
        upsample_rates=[4, 2],
        upsample_kernel_sizes=[8, 4],
        resblock_kernel_sizes=[3],
        resblock_dilation_sizes=[[1, 3]],
        duration_predictor_filter_channels=16,
        duration_predictor_num_flows=3,
        depth_separable_num_layers=1,
        prior_encoder_num_flows=2,
        prior_encoder_num_wavenet_layers=1,
        noise_scale=0.0,  # Eager draws this noise in the order of a transposed tensor's memory.
    )
    runs = [tokens(9, 6), tokens(20), tokens(3, 7)]
    axes = {0: Dim.AUTO(min=1, max=2), 1: Dim.AUTO(min=6, max=24)}
    with pytest.warns(UserWarning, match="nothing bounds the size that the model predicts"):
        matches(transformers.VitsModel(config), runs, dynamic_shapes=dict.fromkeys(runs[0], axes))


def test_encodec():
    torch.manual_seed(0)
    config = transformers.EncodecConfig(
        hidden_size=8,
        num_filters=4,
        upsampling_ratios=[5, 2],
        num_lstm_layers=1,
        codebook_size=16,
        sampling_rate=1000,
        target_bandwidths=[1.2],
    )
    model = transformers.EncodecModel(config)
    for layer in model.quantizer.layers:
        layer.codebook.embed.normal_(std=0.1)
    runs = [{"input_values": torch.randn(batch, 1, length)} for batch, length in [(2, 123), (1, 400), (2, 80), (1, 91)]]
    axes = {0: Dim.AUTO(min=1, max=2), 2: Dim.AUTO(min=80, max=400)}
    matches(model, runs, dynamic_shapes={"input_values": axes})


def longformer():
    torch.manual_seed(0)
    config = transformers.LongformerConfig(
        vocab_size=30,
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=16,
        attention_window=4,
        max_position_embeddings=40,
    )
    return transformers.LongformerModel(config)


def test_longformer():
    matches(longformer(), [tokens(14, 9), tokens(14, 14), tokens(5, 14), tokens(14, 3)])


def test_longformer_with_global_attention_at_any_length():
    model, runs = longformer(), [tokens(14, 9), tokens(32, 30), tokens(5, 8), tokens(9, 3)]
    for inputs, places in zip(runs, [[0], [0, 7, 30], [], [1]], strict=True):
        inputs["global_attention_mask"] = torch.zeros_like(inputs["input_ids"])
        inputs["global_attention_mask"][0, places] = 1
    axes = {1: Dim.AUTO(min=8, max=32)}
    matches(model, runs, dynamic_shapes=dict.fromkeys(runs[0], axes))
