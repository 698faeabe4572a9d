"""Trains a file and its model side by side."""

import copy

import torch
import torch.nn.functional as F
from torch import nn

import rushlight


class WithLoss(nn.Module):
    def __init__(self, net, loss=F.cross_entropy):
        super().__init__()
        self.net, self.loss = net, loss

    def forward(self, x, y):
        return self.loss(self.net(x), y)

    def predict(self, x):
        return self.net(x)


def train_eagerly(model, batches, kind="SGD", max_grad_norm=None, rates=None, **settings):
    """Returns the trained copy of the model, and each step's loss."""
    model = copy.deepcopy(model)
    optimizer = getattr(torch.optim, kind)(model.parameters(), **settings)
    torch.manual_seed(0)
    losses = []
    for step, batch in enumerate(batches):
        if rates:
            optimizer.param_groups[0]["lr"] = rates[step]
        optimizer.zero_grad()
        loss = model(*batch)
        loss.backward()
        if max_grad_norm:
            nn.utils.clip_grad_norm_(model.parameters(), max_grad_norm)
        optimizer.step()
        losses.append(loss.item())
    return model, losses


def assert_follows(program, model, batches, kind="SGD", max_grad_norm=None, rates=None, atol=1e-5, **settings):
    """Each step's loss is PyTorch's. Returns the trainer and the trained model."""
    trained, expected = train_eagerly(model, batches, kind, max_grad_norm, rates, **settings)
    trainer = rushlight.Trainer(program.buffer, getattr(rushlight, kind)(**settings), max_grad_norm=max_grad_norm)
    trainer.module.seed(0)
    losses = []
    for step, batch in enumerate(batches):
        if rates:
            trainer.lr = rates[step]
        losses.append(trainer.step(*batch))
    torch.testing.assert_close(losses, expected, rtol=0, atol=atol)
    return trainer, trained


def assert_same_weights(trainer, model, atol=1e-5):
    weights = {name: torch.from_numpy(weight) for name, weight in trainer.state_dict().items()}
    torch.testing.assert_close(weights, {name: model.state_dict()[name] for name in weights}, rtol=0, atol=atol)


def learns_as_eager(model, *batches, **options):
    """Exports on the first batch, and takes two large steps on each."""
    program = rushlight.export_training(model, batches[0], **options)
    trainer, trained = assert_follows(program, model, batches * 2, lr=0.1)
    assert_same_weights(trainer, trained)
    return trainer
