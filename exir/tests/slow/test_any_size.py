"""Whole models, as their libraries write them, at sizes that vary. Their weights are random."""

import pytest
import timm
import torch
import transformers
from torch import nn
from torch.export import Dim

from rushlight.exir.tests.matching import matches_eager

TINY_DINO = {"hidden_size": 32, "num_hidden_layers": 4, "num_attention_heads": 2, "image_size": 518, "patch_size": 14}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def images(*shapes):
    return [(torch.randn(batch, 3, height, width),) for batch, height, width in shapes]


def lively(model):
    """At a library's initial scale the output of a deep network hardly depends on its input, and scores tie."""
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d | nn.Linear):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
        elif "Norm" in type(layer).__name__ and hasattr(layer, "weight"):
            nn.init.ones_(layer.weight)
    return model.eval()


def test_efficientnet_with_same_padding():
    inputs = images((2, 96, 128), (1, 224, 224), (1, 33, 255), (3, 97, 64), (1, 32, 32), (2, 150, 151))
    model = timm.create_model("tf_efficientnet_b0", num_classes=10, bn_momentum=1)
    model(torch.randn(8, 3, 96, 96))  # The batch norms take its statistics.
    shapes = ({0: Dim("batch", max=4), 2: Dim("height", min=32, max=256), 3: Dim("width", min=32, max=256)},)
    matches_eager(model, inputs[0], *inputs, dynamic_shapes=shapes)


def test_dinov2_up_to_its_own_size():
    model = transformers.Dinov2Model(transformers.Dinov2Config(**TINY_DINO | {"num_hidden_layers": 2}))
    inputs = images((1, 224, 224), (1, 518, 518), (2, 14, 518), (1, 517, 30), (3, 14, 14), (1, 100, 224))
    with pytest.warns(UserWarning, match="from 14 to 518"):
        matches_eager(model.eval(), inputs[0], *inputs, max_sizes={0: 4, 2: 518, 3: 518})


def test_depth_anything():
    backbone = transformers.Dinov2Config(**TINY_DINO, out_indices=[1, 2, 3, 4], reshape_hidden_states=False)
    sizes = {"reassemble_hidden_size": 32, "neck_hidden_sizes": [8, 8, 16, 16], "fusion_hidden_size": 8}
    config = transformers.DepthAnythingConfig(backbone_config=backbone, depth_estimation_type="metric", **sizes)
    model = lively(transformers.DepthAnythingForDepthEstimation(config))
    inputs = images((1, 140, 196), (1, 518, 518), (1, 28, 518), (1, 224, 224), (1, 101, 57))
    shapes = ({2: Dim("height", min=28, max=518), 3: Dim("width", min=28, max=518)},)
    matches_eager(model, inputs[0], *inputs, dynamic_shapes=shapes)


def test_rt_detr_over_batches():
    backbone = transformers.RTDetrResNetConfig(
        embedding_size=8, hidden_sizes=[8, 16, 16, 16], depths=[1] * 4, layer_type="basic", out_indices=[2, 3, 4]
    )
    config = transformers.RTDetrConfig(
        backbone_config=backbone,
        encoder_in_channels=[16] * 3,
        decoder_in_channels=[32] * 3,
        **dict.fromkeys(["encoder_hidden_dim", "encoder_ffn_dim", "decoder_ffn_dim", "d_model"], 32),
        decoder_layers=2,
        num_queries=10,
        num_labels=5,
    )
    detector = lively(transformers.RTDetrForObjectDetection(config))
    inputs = images((2, 96, 96), (1, 96, 96), (4, 96, 96))
    matches_eager(detector, inputs[0], *inputs, max_sizes={0: 4})
