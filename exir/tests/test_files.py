import os
from pathlib import Path

import pytest
import torch
from torch import nn

import rushlight
from rushlight.exir.tests.matching import BACKENDS, assert_matches, matches_eager, plan_of
from rushlight.schema import container


def mlp():
    return nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 16))


@pytest.mark.parametrize("backend", BACKENDS)
def test_weights_in_a_data_file(tmp_path, backend):
    model, x = mlp(), torch.randn(2, 64)
    program = rushlight.export(model, x, backend=backend)
    whole = program.buffer
    pte, ptd = tmp_path / "my model.pte", tmp_path / "my model.ptd"
    program.save(pte, data=ptd)
    assert pte.stat().st_size < model[0].weight.nbytes / 2
    assert_matches(rushlight.load(pte, data=ptd)(x), model(x))
    with pytest.raises(rushlight.LoadError, match="ptd"):
        rushlight.load(pte)
    rushlight.export(mlp(), x, backend=backend).save(tmp_path / "other.pte", data=tmp_path / "other.ptd")
    with pytest.raises(rushlight.LoadError):
        rushlight.load(pte, data=tmp_path / "other.ptd")
    program.save(pte)
    assert pte.read_bytes() == whole


def test_a_save_that_fails_leaves_both_old_files(tmp_path):
    program = rushlight.export(mlp(), torch.randn(2, 64))
    (tmp_path / "weights.ptd").write_bytes(b"old")
    with pytest.raises(rushlight.Error, match="cannot write.*missing"):
        program.save(tmp_path / "missing" / "model.pte", data=tmp_path / "weights.ptd")
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("weights.ptd", b"old")]
    with pytest.raises(rushlight.Error, match="two files"):
        program.save(tmp_path / "same", data=tmp_path / "same")


def test_metadata():
    entries = {"labels": '["naïve", "猫"]', "": "\0"}
    program = rushlight.export(nn.ReLU(), torch.randn(2), metadata=entries, strip=True, backend="portable")
    assert rushlight.load(program.buffer).metadata == entries


class Lookup(nn.Module):
    def __init__(self):
        super().__init__()
        self.secret_table = nn.Embedding(5, 2)

    def forward(self, secret_ids):
        return self.secret_table(secret_ids)


def test_debug_data_names_the_line_without_a_path_and_can_be_stripped():
    program = rushlight.export(Lookup(), torch.tensor([1, 2]), max_sizes={0: 4})
    with pytest.raises(rushlight.RunError, match=r"(?s)7.*secret_table.*test_files.py:\d+"):
        rushlight.load(program.buffer)(torch.tensor([7]))
    assert os.fsencode(Path(__file__).parent) not in program.buffer
    stripped = rushlight.export(Lookup(), torch.tensor([1, 2]), max_sizes={0: 4}, strip=True).buffer
    assert b"secret" not in stripped
    assert b"test_files" not in stripped


@pytest.mark.parametrize("backend", BACKENDS)
def test_no_source_code_or_comments_in_the_file(backend):
    def price(x):
        return x * 1.37  # our margin is confidential

    content = rushlight.export(price, torch.ones(2), backend=backend).buffer
    assert b"is confidential" not in content
    assert b"x * 1.37" not in content


def test_a_stripped_portable_file_has_nothing_of_ours():
    program = rushlight.export(mlp(), torch.randn(2, 64), backend="portable", strip=True)
    assert not container.read_program(program.buffer).named_data
    assert b"rushlight" not in program.buffer


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(1000, 64), nn.Linear(64, 1000, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, ids):
        return self.head(self.embed(ids))


@pytest.mark.parametrize("backend", BACKENDS)
def test_tied_weights_are_stored_once(backend):
    model = Tied()
    program = matches_eager(model, (torch.tensor([[3, 999]]),), backend=backend)
    assert len(program.buffer) < 1.1 * model.embed.weight.nbytes


@pytest.mark.parametrize("backend", BACKENDS)
def test_constants_do_not_swell_the_file(backend):
    program = matches_eager(lambda x: x + torch.ones(500, 500).tril(), (torch.randn(500),), backend=backend)
    assert len(program.buffer) < 20_000


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_deep_model_reuses_its_buffers(backend):
    model = nn.Sequential(*(layer for _ in range(12) for layer in (nn.Linear(32, 32), nn.Softplus())))
    x = torch.randn(16, 32)
    assert plan_of(matches_eager(model, (x,), backend=backend)).non_const_buffer_sizes[1] <= 6 * x.nbytes


@pytest.mark.parametrize("backend", BACKENDS)
def test_exporting_twice_gives_the_same_bytes(backend):
    model, x = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), torch.randn(2, 3, 8)
    first, second = (rushlight.export(model, x, max_sizes={0: 4, 1: 6}, backend=backend, verify=False) for _ in "ab")
    assert first.buffer == second.buffer
