import torch
from torch import nn

import rushlight
from rushlight.exir.tests.matching import assert_matches


class Tables(nn.Module):
    def __init__(self):
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(2**20, 280) for _ in range(2))

    def forward(self, ids):
        return sum(table(ids) for table in self.tables)


def test_a_file_over_2_gb(tmp_path):
    model, ids = Tables(), torch.tensor([0, 2**20 - 1])
    rushlight.export(model, ids).save(tmp_path / "large.pte")
    assert (tmp_path / "large.pte").stat().st_size > 2**31
    assert_matches(rushlight.load(tmp_path / "large.pte")(ids), model(ids))
