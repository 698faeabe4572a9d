"""What export_training captures and refuses, and the way back to PyTorch."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import rushlight
from rushlight.exir.tests.matching import assert_matches, kernels_of
from rushlight.exir.tests.training.following import WithLoss, assert_follows, assert_same_weights, learns_as_eager


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def batch(size=6):
    return torch.randn(size, 4), torch.randint(3, (size,))


def classifier():
    return WithLoss(nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(), nn.Linear(8, 3)))


@pytest.fixture(scope="module")
def shared():
    torch.manual_seed(0)
    model = classifier()
    return model, rushlight.export_training(model, {"forward": batch(), "predict": torch.randn(1, 4)}, strip=True)


def test_an_eval_method_uses_what_was_learned(shared):
    model, program = shared
    trainer, trained = assert_follows(program, model, [batch() for _ in range(3)], lr=0.1)
    x = torch.randn(1, 4)
    assert_matches(trainer.module.run("predict", [x]), trained.eval().predict(x))


def test_a_spawned_module_has_what_was_learned_and_a_checkpoint_is_no_data(shared, tmp_path):
    trainer, x = rushlight.Trainer(shared[1].buffer, rushlight.SGD(lr=0.5)), [torch.randn(1, 4)]
    trainer.step(*batch())
    np.testing.assert_equal(trainer.module.spawn().run("predict", x), trainer.module.run("predict", x))
    trainer.save(tmp_path / "state.ptd")
    with pytest.raises(rushlight.LoadError, match="this is a checkpoint"):
        rushlight.load(shared[1].buffer, data=tmp_path / "state.ptd")


def test_a_step_that_times_out_changes_nothing(shared):
    trainer = rushlight.Trainer(shared[1].buffer, rushlight.SGD(lr=0.5), timeout=1e-9)
    before = trainer.state_dict()
    with pytest.raises(rushlight.RunError, match="timed out"):
        trainer.step(*batch())
    np.testing.assert_equal(trainer.state_dict(), before)


def test_a_checkpoint_resumes_statistics_and_dropout(shared, tmp_path):
    first, second = (rushlight.Trainer(shared[1].buffer, rushlight.AdamW(lr=0.1)) for _ in range(2))
    batches = [batch() for _ in range(3)]
    first.step(*batch())
    first.save(tmp_path / "state.ptd")
    second.restore(tmp_path / "state.ptd")
    assert [first.step(*inputs) for inputs in batches] == [second.step(*inputs) for inputs in batches]
    np.testing.assert_equal(first.state_dict(), second.state_dict())


def test_a_failed_step_leaves_statistics_and_dropout_alone(shared):
    failing, clean = (rushlight.Trainer(shared[1].buffer, rushlight.AdamW(lr=0.1)) for _ in range(2))
    for trainer in failing, clean:
        trainer.module.seed(0)
    x, y = batch()
    for bad in [(x * torch.inf, y), (x, y + 3)]:
        with pytest.raises(rushlight.RunError):
            failing.step(*bad)
        assert failing.step(x, y) == clean.step(x, y)
    np.testing.assert_equal(failing.state_dict(), clean.state_dict())


def test_a_checkpoint_loads_into_torch(shared, tmp_path):
    model, program = shared
    trainer, trained = assert_follows(program, model, [batch(), batch()], lr=0.1)
    trainer.save(tmp_path / "state.ptd")
    loaded, state = classifier(), classifier().state_dict()
    rushlight.load_checkpoint(loaded, tmp_path / "state.ptd")
    rushlight.load_checkpoint(state, tmp_path / "state.ptd")
    torch.testing.assert_close([loaded.state_dict(), state], [trained.state_dict()] * 2)


def test_a_checkpoint_that_does_not_fit_changes_no_model(shared, tmp_path):
    rushlight.Trainer(shared[1].buffer, rushlight.SGD()).save(tmp_path / "state.ptd")
    shared[1].save(tmp_path / "model.pte", data=tmp_path / "model.ptd")
    other = classifier()
    other.net[4] = nn.Linear(8, 2)
    before = copy.deepcopy(other.state_dict())
    for model, name, words in [
        (other, "state.ptd", r"net.4.weight is a float32\[2, 8\]"),
        (other.net, "state.ptd", "has net.0.weight, but the model does not"),
        (other, "model.ptd", "not a checkpoint"),
    ]:
        with pytest.raises(rushlight.LoadError, match=words):
            rushlight.load_checkpoint(model, tmp_path / name)
    torch.testing.assert_close(other.state_dict(), before, rtol=0, atol=0)


def test_a_model_in_eval_mode_is_trained_and_left_as_it_was():
    model = classifier().eval()
    before = copy.deepcopy(model.state_dict())
    with torch.no_grad():
        program = rushlight.export_training(model, batch())
    assert not any(module.training for module in model.modules())
    assert all(parameter.grad is None for parameter in model.parameters())
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert_follows(program, model.train(), [batch()])


def test_frozen_and_unused_parameters_stay_as_they_are():
    model = WithLoss(nn.Sequential(nn.Linear(4, 8).requires_grad_(False), nn.ReLU(), nn.Linear(8, 3)))
    model.unused = nn.Linear(2, 2)
    program = rushlight.export_training(model, batch())
    trainer, _ = assert_follows(program, model, [batch(), batch()], "AdamW", weight_decay=10)
    assert list(trainer.state_dict()) == ["net.2.weight", "net.2.bias"]
    assert "rushlight::linear" in kernels_of(program)


def test_tied_weights_get_one_gradient_and_come_back_under_each_name(tmp_path):
    net = nn.Sequential(nn.Embedding(5, 4), nn.Tanh(), nn.Linear(4, 5, bias=False))
    net[2].weight = net[0].weight
    trainer = learns_as_eager(WithLoss(net), (torch.tensor([0, 3, 3]), torch.tensor([1, 2, 4])))
    first, second = trainer.state_dict().values()
    assert first is second
    trainer.save(tmp_path / "state.ptd")
    copies = {name: tensor.clone() for name, tensor in WithLoss(net).state_dict().items()}
    rushlight.load_checkpoint(copies, tmp_path / "state.ptd")
    assert_matches([first, second], list(copies.values()), share=0)


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.round()

    @staticmethod
    def backward(context, gradient):
        return -2 * gradient


class Steered(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 3)

    def forward(self, x, y):
        logits = self.linear(x)
        with torch.no_grad():
            target = self.linear(x.flip(0))
        return F.cross_entropy(Reversed.apply(logits) + target + logits.detach(), y)


def test_autograd_is_steered_as_in_eager_mode():
    learns_as_eager(Steered(), batch())


def test_a_gradient_that_is_not_eagers_is_refused():
    def loss(logits, labels):
        return F.cross_entropy(logits + (logits.detach() if torch.compiler.is_exporting() else logits), labels)

    with pytest.raises(rushlight.ExportError, match="does not match eager PyTorch"):
        rushlight.export_training(WithLoss(nn.Linear(4, 3), loss), batch())


def test_a_loss_that_is_not_eagers_is_refused_despite_dropout():
    def loss(logits, labels):
        return F.cross_entropy(logits, labels) * (2 if torch.compiler.is_exporting() else 3)

    with pytest.raises(rushlight.ExportError, match="is not the model"):
        rushlight.export_training(WithLoss(classifier().net, loss), batch())


def test_a_generator_is_refused():
    generator = torch.Generator()

    def loss(logits, labels):
        return F.cross_entropy(logits * torch.empty_like(logits).bernoulli_(0.5, generator=generator), labels)

    with pytest.raises(rushlight.ExportError, match="generator"):
        rushlight.export_training(WithLoss(nn.Linear(4, 3), loss), batch())


def test_a_checkpoint_does_not_replace_the_files_that_it_needs(shared, tmp_path):
    shared[1].save(tmp_path / "model.pte", tmp_path / "model.ptd")
    trainer = rushlight.Trainer(tmp_path / "model.pte", rushlight.SGD(), data=tmp_path / "model.ptd")
    for name in ("model.pte", "model.ptd"):
        with pytest.raises(rushlight.Error, match="choose another name"):
            trainer.save(tmp_path / name)
    rushlight.load(tmp_path / "model.pte", data=tmp_path / "model.ptd")


class Reporting(WithLoss):
    def forward(self, x, *, labels):
        logits = self.net(x)
        return {"loss": self.loss(logits, labels), "logits": logits, "hidden": None}


def test_keywords_and_further_outputs():
    model, (x, y) = Reporting(nn.Linear(4, 3)), batch()
    trainer = rushlight.Trainer(rushlight.export_training(model, x, kwargs={"labels": y}).buffer, rushlight.SGD())
    assert trainer.step(x, labels=y) == pytest.approx(model(x, labels=y)["loss"].item())


def test_a_dynamic_batch():
    model = WithLoss(nn.Sequential(nn.Linear(4, 8), nn.LayerNorm(8), nn.Linear(8, 3)))
    learns_as_eager(model, batch(4), batch(1), batch(9), max_sizes={0: 9})


def test_a_portable_file():
    model = WithLoss(nn.Linear(4, 3))
    assert_same_weights(
        *assert_follows(rushlight.export_training(model, batch(), backend="portable"), model, [batch()])
    )


class Distances(nn.Module):
    def __init__(self):
        super().__init__()
        self.centers = nn.Parameter(torch.eye(3, 4))

    def forward(self, x):
        return -torch.cdist(x, self.centers)


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (WithLoss(nn.Linear(4, 3), lambda x, y: x), r"must return its loss.*float32\[6, 3\]"),
        (WithLoss(nn.Linear(4, 3), lambda x, y: x.detach().sum()), "depends on no trainable parameter"),
        (WithLoss(nn.Linear(4, 3).requires_grad_(False)), "nothing to train"),
        (WithLoss(nn.Linear(4, 3).half()), "net.weight is torch.float16"),
        (WithLoss(nn.Embedding(4, 3, sparse=True)), "net has sparse gradients"),
        (WithLoss(Distances()), r"_cdist_backward: there is no kernel.*\s+in net \(Distances\)"),
    ],
    ids=["no loss", "detached", "frozen", "half", "sparse", "no backward"],
)
def test_refusals(model, words):
    with pytest.raises(rushlight.ExportError, match=words):
        rushlight.export_training(model, batch())


def test_the_trained_method_is_forward():
    with pytest.raises(rushlight.ExportError, match='must be named "forward"'):
        rushlight.export_training({"train": classifier()}, {"train": batch()})
