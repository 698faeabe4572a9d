"""The gradients of each kind of layer and loss."""

import functools

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from rushlight.exir.tests.training.following import WithLoss, learns_as_eager


class Attention(nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.qkv, self.options = nn.Linear(8, 24), options

    def forward(self, x):
        return F.scaled_dot_product_attention(
            *self.qkv(x).unflatten(2, (3, 2, 4)).permute(2, 0, 3, 1, 4), **self.options
        )


class Recurrent(nn.Module):
    def __init__(self, kind=nn.LSTM, **options):
        super().__init__()
        self.layers = kind(4, 5, batch_first=True, **options)

    def forward(self, x):
        return self.layers(x)[0]


def conv(*layers):
    return [nn.Conv2d(3, 6, 3), *layers]


# Layers and their input's shape. One with weights leads, so that the rest pass a gradient on.
LAYERS = {
    "activations": lambda: (
        [nn.Linear(5, 19), nn.GELU(), nn.SiLU(), nn.Mish(), nn.GELU("tanh"), nn.Tanh(), nn.LeakyReLU(), nn.Hardswish()],
        (2, 3, 5),
    ),
    "other activations": lambda: (
        [nn.Linear(5, 7), nn.PReLU(), nn.ELU(), nn.ReLU6(), nn.Sigmoid(), nn.Softplus(), nn.Softmax(0)],
        (3, 5),
    ),
    "conv1d": lambda: ([nn.Conv1d(3, 4, 3, 2), nn.BatchNorm1d(4), nn.MaxPool1d(2), nn.Conv1d(4, 2, 1)], (3, 3, 17)),
    "conv2d": lambda: (
        conv(
            nn.Conv2d(6, 6, 3, 2, 1, groups=6), nn.Conv2d(6, 4, 2, dilation=2, groups=2), nn.ConvTranspose2d(4, 2, 3, 2)
        ),
        (2, 3, 11, 12),
    ),
    "conv3d": lambda: ([nn.Conv3d(2, 3, 2), nn.MaxPool3d(2), nn.Conv3d(3, 2, 1), nn.AvgPool3d(2)], (2, 2, 5, 5, 5)),
    "pooling": lambda: (
        conv(nn.MaxPool2d(3, 2, 1), nn.AvgPool2d(2, 1, 1), nn.AdaptiveAvgPool2d(4), nn.AdaptiveMaxPool2d(3)),
        (2, 3, 13, 12),
    ),
    "resizing": lambda: (
        conv(
            nn.Upsample(scale_factor=2),
            nn.ReflectionPad2d(1),
            nn.ReplicationPad2d((2, 0, 1, 3)),
            nn.Upsample(scale_factor=1.5, mode="bilinear"),
        ),
        (2, 3, 5, 6),
    ),
    "image norms": lambda: (
        conv(nn.BatchNorm2d(6), nn.Tanh(), nn.GroupNorm(2, 6), nn.InstanceNorm2d(6, affine=True)),
        (2, 3, 6, 7),
    ),
    "frozen statistics": lambda: (conv(nn.BatchNorm2d(6).eval(), nn.Dropout().eval()), (2, 3, 6, 7)),
    "row norms": lambda: (
        [nn.Linear(5, 19), nn.LayerNorm(19), nn.RMSNorm(19), nn.LayerNorm((3, 19), elementwise_affine=False)],
        (2, 3, 5),
    ),
    "weight norm": lambda: ([nn.utils.parametrizations.weight_norm(nn.Linear(5, 3))], (2, 5)),
    "flat batch norm": lambda: ([nn.Linear(5, 19), nn.BatchNorm1d(19, affine=False), nn.BatchNorm1d(19)], (6, 5)),
    "dropout": lambda: (conv(nn.Dropout(0.3), nn.Dropout2d(), nn.AlphaDropout(0.2), nn.Dropout(0)), (2, 3, 6, 7)),
    "causal attention": lambda: ([Attention(is_causal=True)], (2, 5, 8)),
    "masked attention": lambda: ([Attention(attn_mask=torch.eye(5) == 0, dropout_p=0.3)], (2, 5, 8)),
    "lstm": lambda: ([Recurrent()], (2, 3, 4)),
    "lstm with dropout": lambda: ([Recurrent(num_layers=2, dropout=0.5, bidirectional=True)], (2, 3, 4)),
    "gru with dropout": lambda: ([Recurrent(nn.GRU, num_layers=2, dropout=0.5)], (2, 3, 4)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers(name):
    torch.manual_seed(0)
    layers, shape = LAYERS[name]()
    model = WithLoss(nn.Sequential(*layers), F.mse_loss)
    x = torch.randn(shape)
    learns_as_eager(model, (x, torch.randn_like(model.net(x))))


def test_embedding_with_repeats_and_padding():
    torch.manual_seed(0)
    model = WithLoss(nn.Embedding(6, 5, padding_idx=1), F.mse_loss)
    learns_as_eager(model, (torch.tensor([[0, 1, 4], [4, 4, 1]]), torch.randn(2, 3, 5)))


def classes():
    return torch.tensor([0, 3, 2, 3, 1, 0])


def shares():
    return torch.randn(6, 4).softmax(1)


def summed(*losses):
    return lambda x, y: sum(loss(x, y) for loss in losses)


LOSSES = {
    "cross entropy": (functools.partial(F.cross_entropy, ignore_index=3), classes),
    "weighted": (functools.partial(F.cross_entropy, weight=torch.arange(1.0, 5), label_smoothing=0.1), classes),
    "soft labels": (summed(F.cross_entropy, lambda x, y: F.kl_div(x.log_softmax(1), y, reduction="batchmean")), shares),
    "nll": (lambda x, y: F.nll_loss(x.log_softmax(1), y, reduction="sum"), classes),
    "binary": (summed(F.binary_cross_entropy_with_logits, lambda x, y: F.binary_cross_entropy(x.sigmoid(), y)), shares),
    "distances": (summed(F.l1_loss, F.smooth_l1_loss, F.huber_loss), shares),
    "cosine": (lambda x, y: F.cosine_similarity(x, y).mean() + F.triplet_margin_loss(x, y, y.flip(0)), shares),
}


@pytest.mark.parametrize("name", LOSSES)
def test_losses(name):
    torch.manual_seed(0)
    loss, target = LOSSES[name]
    learns_as_eager(WithLoss(nn.Linear(5, 4), loss), (torch.randn(6, 5), target()))
