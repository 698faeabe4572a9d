"""What was learned is not lost, nor put beside other weights."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

import rushlight
from rushlight import SGD, AdamW

X = torch.arange(16.0).reshape(4, 4).sin()


class Regression(nn.Module):
    def __init__(self, *layers):
        super().__init__()
        self.net = nn.Sequential(*layers)

    def forward(self, x):
        return (self.net(x) - 1).square().mean()

    def predict(self, x):
        return self.net(x)


class Memory(nn.Module):
    """`hidden` belongs to a sequence, and `centre` is learned."""

    def __init__(self):
        super().__init__()
        self.hidden, self.centre = nn.Buffer(torch.zeros(4)), nn.Buffer(torch.zeros(4))

    def forward(self, x):
        y = x + self.hidden - self.centre
        self.hidden.copy_(x.detach().sum(0))
        if self.training:
            self.centre.lerp_(x.detach()[0], 0.1)
        return y


def trainer_of(model, optimizer, x=X, methods=("forward", "predict"), **options):
    return rushlight.Trainer(rushlight.export_training(model, dict.fromkeys(methods, x), **options).buffer, optimizer)


@pytest.mark.parametrize("methods", [["forward"], ["forward", "predict"]], ids=len)
def test_reset_clears_a_sequence_and_keeps_the_training(methods):
    trainer = trainer_of(Regression(nn.Linear(4, 4), Memory(), nn.BatchNorm1d(4)), SGD(lr=0.1), methods=methods)
    for _ in range(3):
        trainer.step(X)
    learned = trainer.state_dict()
    assert all(value.any() for value in learned.values())
    spawned = trainer.module.spawn()
    trainer.module.reset()
    spawned.reset()
    np.testing.assert_equal(trainer.state_dict(), {**learned, "net.1.hidden": np.zeros(4)})
    assert spawned.snapshot() == trainer.module.snapshot()


@pytest.mark.parametrize(
    ("layer", "optimizer", "bad", "words"),
    [
        (nn.BatchNorm1d(4), SGD(), X.where(X != 0, 1e20), "running_var is not finite"),
        (nn.Linear(4, 1), SGD(lr=1e30), X * 1e6, "the update of net.0.weight"),
        (nn.Linear(4, 1), SGD(lr=1e30, momentum=0.9), X * 1e6, "the update of net.0.weight"),
        (nn.Linear(4, 1), AdamW(), X * 1e15, "the update of net.0.weight"),
    ],
    ids=["statistics", "SGD", "momentum", "AdamW's squares"],
)
def test_a_step_that_would_overflow_changes_nothing(tmp_path, layer, optimizer, bad, words):
    trainer = trainer_of(Regression(layer), optimizer)
    rate, trainer.lr = trainer.lr, 1e-3
    trainer.step(X)
    trainer.lr = rate
    trainer.save(tmp_path / "before")
    with pytest.raises(rushlight.RunError, match=words):
        trainer.step(bad)
    trainer.save(tmp_path / "after")
    assert (tmp_path / "after").read_bytes() == (tmp_path / "before").read_bytes()


def test_a_good_checkpoint_is_not_replaced_by_one_that_is_not_finite(tmp_path):
    trainer = trainer_of(Regression(nn.BatchNorm1d(4)), SGD())
    trainer.save(tmp_path / "good")
    trainer.module(X * np.nan)
    with pytest.raises(rushlight.Error, match="no checkpoint was written: net.0.running_.* is not finite"):
        trainer.save(tmp_path / "good")
    trainer.restore(tmp_path / "good")
    assert np.isfinite(trainer.step(X))


def test_a_checkpoint_fits_the_same_frozen_weights_and_no_others(tmp_path):
    def model_on(backbone):
        return Regression(copy.deepcopy(backbone).requires_grad_(False), nn.Linear(4, 1))

    backbone, path = nn.Linear(4, 4), tmp_path / "checkpoint.ptd"
    trainer = trainer_of(model_on(backbone), SGD(lr=0.1))
    trainer.step(X)
    trainer.save(path)

    again = trainer_of(model_on(backbone), SGD(), X[:2], ["forward"], backend="portable", strip=True)
    again.restore(path)
    np.testing.assert_equal(again.state_dict(), trainer.state_dict())
    rushlight.load_checkpoint(model_on(backbone), path)

    other = model_on(nn.Linear(4, 4))
    head, stranger = other.net[1].weight.clone(), trainer_of(other, SGD())
    for weights_only in [False, True]:
        with pytest.raises(rushlight.LoadError, match="belongs to other weights"):
            stranger.restore(path, weights_only=weights_only)
    with pytest.raises(rushlight.LoadError, match="the frozen net.0.weight differs"):
        rushlight.load_checkpoint(other, path)
    assert torch.equal(other.net[1].weight, head)


@pytest.mark.parametrize("hold", [lambda weight: weight, lambda weight: nn.Buffer(weight, persistent=False)])
def test_a_frozen_weight_counts_though_it_is_in_no_state_dict(tmp_path, hold):
    class Projected(nn.Linear):
        def __init__(self):
            super().__init__(4, 1)
            self.projection = hold(torch.randn(4, 4))

        def forward(self, x):
            return super().forward(x @ self.projection)

    trainer_of(Regression(Projected()), SGD()).save(tmp_path / "saved")
    with pytest.raises(rushlight.LoadError, match="other weights"):
        trainer_of(Regression(Projected()), SGD()).restore(tmp_path / "saved")
    with pytest.raises(rushlight.LoadError, match="net.0.projection differs"):
        rushlight.load_checkpoint(Regression(Projected()), tmp_path / "saved")


class Averaged(Regression):
    def __init__(self):
        super().__init__(nn.Linear(4, 4))
        self.average = nn.Buffer(torch.zeros(4, 4))

    def update(self):
        return self.average.lerp_(self.net[0].weight.detach(), 0.5).sum()

    def predict(self, x):
        return x @ self.average.T


def test_what_another_method_learns_is_saved_and_kept(tmp_path):
    file = rushlight.export_training(Averaged(), {"forward": X, "update": (), "predict": X}).buffer
    first, second = (rushlight.Trainer(file, SGD()) for _ in range(2))
    first.module.run("update")
    first.save(tmp_path / "saved")
    second.restore(tmp_path / "saved")
    second.module.reset()
    assert second.state_dict()["average"].any()
    np.testing.assert_equal(second.module.run("predict", [X]), first.module.run("predict", [X]))


class Constrained(nn.Module):
    """A weight and a buffer that start infinite on purpose."""

    def __init__(self):
        super().__init__()
        self.scores = nn.Parameter(torch.tensor([-torch.inf, 0, 0, 0]))
        self.peak = nn.Buffer(torch.full([4], -torch.inf))

    def forward(self, x):
        self.peak.copy_(self.peak.maximum(x[0]))
        return (x.nan_to_num() + self.scores).logsumexp(1).mean()


def test_an_infinity_that_the_model_starts_with_stays_and_excuses_no_nan():
    trainer = trainer_of(Constrained(), SGD(lr=0.1), methods=["forward"])
    with pytest.raises(rushlight.RunError, match="peak is not finite"):
        trainer.step(X * np.nan)
    for _ in range(2):
        trainer.step(X)
    scores = trainer.state_dict()["scores"]
    assert scores[0] == -np.inf and (scores[1:] < 0).all()
