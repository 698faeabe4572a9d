"""Whole training runs against torch.optim."""

import dataclasses
import functools
import inspect
import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import rushlight
from rushlight.exir.tests.training.following import WithLoss, assert_follows, assert_same_weights
from rushlight.test_models.models import ModuleSimpleTrain


def simple_train():
    return ModuleSimpleTrain(), lambda: (torch.randn(3), torch.eye(3)[torch.randint(3, ())])


def cnn():
    net = nn.Sequential(
        *(nn.Conv2d(3, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(8, 16, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(0.2), nn.Linear(16, 5)),
    )
    return WithLoss(net), lambda: (torch.randn(8, 3, 12, 12), torch.randint(5, (8,)))


def transformer():
    block = nn.TransformerEncoderLayer(16, 2, 32, activation="gelu", batch_first=True)
    model = WithLoss(
        nn.Sequential(nn.Embedding(20, 16), block, nn.Linear(16, 20)), lambda x, y: F.cross_entropy(x.mT, y)
    )
    return model, lambda: (torch.randint(20, (4, 6)), torch.randint(20, (4, 6)))


def wide():
    """Its weight takes several of the optimizer's pieces, and ends within a vector."""
    return WithLoss(nn.Linear(1001, 37)), lambda: (torch.randn(4, 1001), torch.randint(37, (4,)))


@functools.cache
def exported(make):
    torch.manual_seed(0)
    model, draw = make()
    batches = [draw() for _ in range(10)]
    return rushlight.export_training(model, batches[0]), model, batches


@pytest.mark.parametrize("make", [simple_train, cnn, transformer])
@pytest.mark.parametrize(
    ("kind", "settings"), [("SGD", {"lr": 0.02, "momentum": 0.9, "weight_decay": 1e-3}), ("AdamW", {"lr": 3e-3})]
)
def test_a_hundred_steps_follow_torch(make, kind, settings):
    program, model, batches = exported(make)
    assert_follows(program, model, batches * 10, kind, atol=1e-3, **settings)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("SGD", {}),
        ("SGD", {"weight_decay": 0.5, "maximize": True}),
        ("SGD", {"momentum": 0.8, "dampening": 0.3, "weight_decay": 0.5}),
        ("SGD", {"momentum": 0.8, "nesterov": True}),
        ("SGD", {"lr": 0.1, "max_grad_norm": 0.5}),
        ("SGD", {"max_grad_norm": 1000}),
        ("SGD", {"momentum": 0.5, "rates": [0.01 * math.cos(step / 7) for step in range(10)]}),
        ("AdamW", {}),
        ("AdamW", {"betas": (0.3, 0.5), "eps": 1e-3, "weight_decay": 2}),
        ("AdamW", {"betas": (0.9, 0.1), "amsgrad": True, "maximize": True}),
        ("AdamW", {"eps": 1e-2, "max_grad_norm": 0.1, "rates": [1e-3 * step for step in range(10)]}),
    ],
    ids=str,
)
def test_settings_mean_what_they_do_in_torch(kind, settings):
    program, model, batches = exported(wide)
    assert_same_weights(*assert_follows(program, model, batches, kind, **settings))


@pytest.mark.parametrize("kind", ["SGD", "AdamW"])
def test_names_order_and_defaults_are_those_of_torch(kind):
    ours = dataclasses.asdict(getattr(rushlight, kind)())
    theirs = list(inspect.signature(getattr(torch.optim, kind)).parameters.values())[1:]
    assert list(ours.items()) == [(parameter.name, parameter.default) for parameter in theirs[: len(ours)]]


def test_results_do_not_depend_on_the_threads():
    program, _, batches = exported(wide)
    trainers = [rushlight.Trainer(program.buffer, rushlight.AdamW(), max_grad_norm=0.1, threads=n) for n in (1, 3)]
    one, three = ([(trainer.step(*batch), trainer.grad_norm) for batch in batches] for trainer in trainers)
    assert one == three
