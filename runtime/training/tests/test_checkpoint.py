"""Saving and resuming, and what happens when either goes wrong."""

import contextlib
import resource

import numpy as np
import pytest

import rushlight
from rushlight import SGD, AdamW, Trainer
from rushlight.runtime.tests.programs import without_checksum
from rushlight.runtime.training.tests.programs import step, stepper
from rushlight.schema import container

GRADIENTS = np.random.default_rng(0).normal(size=(6, 3))


def trained(optimizer, **options):
    trainer = Trainer(stepper(), optimizer, **options)
    for gradient in GRADIENTS[:3]:
        step(trainer, gradient)
    return trainer


def assert_go_on_alike(*trainers):
    for trainer in trainers:
        for gradient in GRADIENTS[3:]:
            step(trainer, gradient)
    np.testing.assert_equal(*[(trainer.steps, trainer.lr, trainer.state_dict()) for trainer in trainers])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "état 1.ptd"


@pytest.mark.parametrize(
    ("saved", "fresh"),
    [
        (SGD(weight_decay=0.1, maximize=True), SGD()),
        (SGD(momentum=0.9, dampening=0.5), SGD(momentum=0.1, nesterov=True)),
        (AdamW(betas=(0.5, 0.6), eps=0.1, amsgrad=True), AdamW(amsgrad=True)),
    ],
)
def test_resumes_bit_for_bit_with_its_settings(path, saved, fresh):
    first, second = trained(saved, max_grad_norm=0.5), Trainer(stepper(), fresh)
    first.lr = 0.25
    first.save(path)
    second.restore(str(path))
    assert_go_on_alike(first, second)


def test_entries_keep_their_names(path):
    trainer = trained(AdamW())
    trainer.save(path)
    entries = container.read_data(path).named_data
    assert entries["w"] == trainer.state_dict()["w"].tobytes()
    assert [(key.removeprefix("rushlight/"), len(data)) for key, data in entries.items()] == [
        *[("checkpoint", 8), ("weights", 8), ("steps", 8)],
        *[("optimizer/kind", 8), ("optimizer/amounts", 64), ("optimizer/flags", 3)],
        *[("random/engine", 2500), ("random/spare_normal", 8), ("w", 12), ("value/1", 4)],
        *[("optimizer/exp_avg/w", 12), ("optimizer/exp_avg_sq/w", 12), ("constants", 4)],
    ]


def test_another_optimizer_takes_the_weights_only(path):
    first, second = trained(AdamW()), trained(SGD(lr=1, momentum=0.9))
    first.save(path)
    with pytest.raises(rushlight.LoadError, match="is of AdamW, but the trainer has SGD with momentum"):
        second.restore(path)
    second.restore(path, weights_only=True)
    step(second, [1, 1, 1])
    assert second.steps == 1
    np.testing.assert_equal(second.state_dict()["w"], first.state_dict()["w"] - 1)


def test_a_file_that_does_not_fit_changes_nothing(path, tmp_path):
    Trainer(stepper(4), AdamW()).save(path)
    Trainer(stepper(names=["v"]), AdamW()).save(tmp_path / "renamed")
    (tmp_path / "program").write_bytes(stepper())
    trainer = trained(AdamW())
    for source, words in [
        (path, r"'w' should be float32\[3\]"),
        (tmp_path / "renamed", "no entry 'w'"),
        (tmp_path / "program", "got a .pte program"),
        (tmp_path / "missing", "No such file"),
        (tmp_path, "a directory"),
        (None, "expected a path"),
    ]:
        with pytest.raises(rushlight.LoadError, match=words):
            trainer.restore(source)
    assert_go_on_alike(trainer, trained(AdamW()))


def test_damage_gives_an_error_or_a_trainer_that_steps(path):
    trained(AdamW()).save(path)
    whole, random = without_checksum(path.read_bytes()), np.random.default_rng(0)
    trainer, refused = trained(AdamW()), 0
    for _ in range(500):
        words = np.frombuffer(whole, np.int32).copy()
        words[random.integers(len(words) // 3, size=3)] = random.choice([-1, 0, 1, 2, 64, 2**31 - 1], 3)
        path.write_bytes(words.tobytes()[: None if random.random() < 0.9 else random.integers(len(whole))])
        before = trainer.state_dict()
        try:
            trainer.restore(path)
        except rushlight.LoadError:
            refused += 1
            np.testing.assert_equal(trainer.state_dict(), before)
        step(trainer, GRADIENTS[0])
    assert 0 < refused < 500


def test_every_changed_byte_is_noticed(path):
    trainer = trained(AdamW())
    trainer.save(path)
    whole = path.read_bytes()
    for at in range(len(whole)):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :])
        with pytest.raises(rushlight.LoadError):
            trainer.restore(path)


def test_a_file_that_does_not_list_its_frozen_weights_is_told_by_its_constants(path):
    trained(SGD()).save(path)
    with pytest.raises(rushlight.LoadError, match="belongs to other weights"):
        Trainer(stepper(increment=2), SGD()).restore(path)


@contextlib.contextmanager
def disk_that_fills_after(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_failed_save_leaves_the_old_file_and_no_other(path):
    path.write_bytes(b"old")
    trainer = trained(AdamW())
    with pytest.raises(rushlight.Error, match="File too large"), disk_that_fills_after(1000):
        trainer.save(path)
    for target, words in [(path.parent, "not a regular"), (path.parent / "missing" / "file", "No such file")]:
        with pytest.raises(rushlight.Error, match=words):
            trainer.save(target)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"old"]


def test_a_save_follows_a_link_and_keeps_permissions(path):
    path.touch(mode=0o600)
    link = path.with_name("latest")
    link.symlink_to(path)
    trained(SGD()).save(link)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o600
    assert "w" in container.read_data(path).named_data
