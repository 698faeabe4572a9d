"""Steps, on ExecuTorch's training files and on faulty ones."""

import concurrent.futures
import os
import pickle
from pathlib import Path

import numpy as np
import pytest

import rushlight
from rushlight import SGD, AdamW, Trainer
from rushlight.runtime.tests.programs import doubler
from rushlight.runtime.training.tests.programs import step, stepper

CORPUS = Path(os.environ["CORPUS"])


@pytest.mark.parametrize("case", ["train_linear", "train_mlp"])
def test_executorch_files_train(case):
    recorded = np.load(CORPUS / case / "io.npz")
    batch = [recorded["forward/0/in0"], recorded["forward/0/in1"]]
    trainer = Trainer(CORPUS / case / "model.pte", SGD(lr=0.5))
    loss = trainer.step(*batch)
    assert loss == pytest.approx(recorded["forward/0/out0"], rel=1e-5)
    first = int(recorded["__et_training_gradients_index_forward/0/out0"])
    weights = trainer.state_dict()
    for index, weight in enumerate(weights.values(), first):
        gradient, initial = (recorded[f"forward/0/out{i}"] for i in (index, index + len(weights)))
        np.testing.assert_allclose(weight, initial - 0.5 * gradient, atol=1e-6)
    assert [trainer.step(*batch) for _ in range(100)][-1] < 0.7 * loss


def test_progress():
    trainer = Trainer(stepper(), SGD(lr=1), max_grad_norm=2.5)
    assert step(trainer, [3, 0, -4], loss=7) == 7
    trainer.lr = np.float32(0.5)
    assert (trainer.steps, trainer.lr, trainer.grad_norm) == (1, 0.5, 5)
    step(trainer, [0, 1, 0])
    np.testing.assert_allclose(trainer.state_dict()["w"], [-0.5, 0.5, 3], rtol=1e-5)


def test_a_gradient_whose_square_overflows_is_clipped():
    trainer = Trainer(stepper(), SGD(lr=1), max_grad_norm=5)
    step(trainer, [3e30, 0, 4e30])
    np.testing.assert_allclose(trainer.state_dict()["w"], [-2, 1, -3], rtol=1e-5)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_step_that_is_not_finite_changes_nothing(bad):
    size = 50_001
    failing, clean = (Trainer(stepper(size), AdamW(lr=0.1)) for _ in range(2))
    gradient = np.linspace(-1, 1, size)
    with pytest.raises(rushlight.RunError, match="the loss is not finite"):
        step(failing, gradient, loss=bad)
    with pytest.raises(rushlight.RunError, match="the gradient of w is not finite"):
        step(failing, [*gradient[1:], bad])
    step(failing, gradient)
    step(clean, gradient)
    assert len(clean.state_dict()) == 2
    np.testing.assert_equal(failing.state_dict(), clean.state_dict())


def test_reset_is_refused_if_the_file_does_not_say_which_buffers_are_learned():
    trainer = Trainer(stepper(), SGD(lr=1))
    step(trainer, [1, 1, 1])
    with pytest.raises(rushlight.RunError, match="could erase the training"):
        trainer.module.reset()
    assert trainer.state_dict()["w"].tolist() == [0, 0, 0]


def test_a_pickle_of_the_module_has_what_was_learned():
    trainer = Trainer(stepper(), SGD(lr=1))
    step(trainer, [1, 1, 1])
    copied = pickle.loads(pickle.dumps(trainer.module.spawn()))
    assert copied.snapshot() == trainer.module.snapshot()
    with pytest.raises(rushlight.RunError, match="could erase the training"):
        copied.reset()


def test_batches_come_as_for_run():
    trainer = Trainer(stepper(), SGD(lr=1))
    assert trainer.step(2.0, np.arange(6, dtype=np.float32)[::-2]) == 2
    assert trainer.state_dict()["w"].tolist() == [-4, -2, 0]
    with pytest.raises(rushlight.RunError, match="expected the arguments"):
        trainer.step(2.0)
    with pytest.raises(rushlight.RunError, match="input 1"):
        step(trainer, [1, 2])


def test_threads_take_turns():
    trainer = Trainer(stepper(), SGD(lr=1))
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda loss: step(trainer, [1, 1, 1], loss), range(200))) == list(range(200))
    assert trainer.state_dict()["w"].tolist() == [-199] * 3


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: SGD(lr=-1), "lr to be finite and at least 0"),
        (lambda: SGD(lr="0.1"), "a number as lr"),
        (lambda: SGD(momentum=np.nan), "momentum to be finite"),
        (lambda: SGD(nesterov=True), "nesterov needs a momentum"),
        (lambda: AdamW(betas=(0.9, 1)), r"betas within \[0, 1\)"),
        (lambda: AdamW(betas=0.9), "two numbers"),
        (lambda: AdamW(eps=0), "eps to be above 0"),
        (lambda: Trainer(stepper(), AdamW), r"expected rushlight.SGD\(...\)"),
        (lambda: Trainer(stepper(), SGD(), max_grad_norm=0), "max_grad_norm to be above 0"),
        (lambda: setattr(Trainer(stepper(), SGD()), "lr", np.inf), "lr to be finite"),
    ],
)
def test_wrong_settings_are_named(make, words):
    with pytest.raises(rushlight.Error, match=words):
        make()


def test_the_memory_limit_covers_the_optimizer():
    file = stepper(250_000)
    Trainer(file, SGD(), memory_limit=4e6)
    with pytest.raises(rushlight.LoadError, match="the optimizer's state.*memory limit"):
        Trainer(file, AdamW(), memory_limit=4e6)


@pytest.mark.parametrize(
    ("file", "words"),
    [
        (doubler(3).build(), "computes no gradients: export the model with export_training"),
        (stepper(positions=(1, 3)), "at position 3"),
        (stepper(positions=(-1, 2)), "at position -1"),
        (stepper(positions=(1, "2")), "does not return one integer"),
        (stepper(positions=(0, 2)), "returns no loss"),
        (stepper(names=(7,)), "a parameter's name"),
        (stepper(outputs=lambda b, *all: [*all[:2], 5]), "not a tensor that can change"),
        (stepper(outputs=lambda b, *all: [*all[:2], b.constant(np.ones(3, "f"))]), "not a tensor that can change"),
        (stepper(outputs=lambda b, *all: [*all[:2], b.state(np.ones(3))]), "only float32"),
        (stepper(names="ab", positions=(1, 3), outputs=lambda b, x, g, w: [x, g, g, w, w]), "overlaps"),
        (stepper(outputs=lambda b, x, g, w: [g, g, w]), "one float32 or float64 as the loss"),
        (stepper(outputs=lambda b, x, g, w: [x, x, w]), "the gradient of w to be a float32"),
        (stepper(outputs=lambda b, x, g, w: [x, None, w]), "the gradient of w to be a float32"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_faulty_files_are_refused(file, words):
    with pytest.raises(rushlight.Error, match=words):
        step(Trainer(file, SGD()), [1, 2, 3])
