import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.nn.utils.rnn import pack_padded_sequence, pack_sequence, pad_packed_sequence

import rushlight
from rushlight import ExportError, RunError
from rushlight.exir.tests.matching import BACKENDS, Layers, matches_eager


def batches(*lengths, steps=5):
    return [(torch.randn(len(own), steps or max(own), 3), torch.tensor(own)) for own in lengths]


def tag(m, x, lengths):
    packed, final = m.layer(pack_padded_sequence(x, lengths.cpu(), batch_first=True, enforce_sorted=False))
    return pad_packed_sequence(packed, batch_first=True, total_length=x.shape[1]), final


@pytest.mark.parametrize(
    "layer",
    [
        lambda: nn.LSTM(3, 4, batch_first=True, bidirectional=True),
        lambda: nn.LSTM(3, 4, 2, bias=False, proj_size=2, dropout=0.5),
        lambda: nn.GRU(3, 4, 2, bidirectional=True),
        lambda: nn.RNN(3, 4, nonlinearity="relu"),
    ],
    ids=["lstm", "projected", "gru", "rnn"],
)
@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_each_sequence_ends_at_its_own_length(layer):
    runs = batches([5, 2, 3], [1, 4, 4], [1, 1, 1])
    runs[1][0][0, 1:] = torch.nan
    matches_eager(Layers(tag, layer=layer()), runs[0], *runs)


@pytest.mark.parametrize("backend", BACKENDS)
def test_sorted_sequences_with_a_state_and_no_total_length(backend):
    def model(m, x, lengths, hidden, memory):
        packed = pack_padded_sequence(x.transpose(0, 1), lengths)
        packed, final = m.layer(packed._replace(data=packed.data.tanh()), (hidden, memory))
        return m.head(pad_packed_sequence(packed, padding_value=-1)[0]), packed.data, packed.batch_sizes, final

    model = Layers(model, layer=nn.LSTM(3, 4, bidirectional=True), head=nn.Linear(8, 2))
    runs = [(*run, *torch.randn(2, 2, 3, 4)) for run in batches([4, 2, 1], [5, 5, 5], [1, 1, 1])]
    module = rushlight.load(matches_eager(model, runs[0], *runs, backend=backend).buffer)
    for lengths in [2, 3, 1], [3, 2, 0], [6, 2, 1]:
        with pytest.raises(RunError):
            module(runs[0][0], torch.tensor(lengths), *runs[0][2:])


def test_dynamic_sizes():
    runs = batches([5, 2, 3], [1], [2, 9, 9, 1], [1, 1], [7], steps=None)
    matches_eager(Layers(tag, layer=nn.LSTM(3, 4, bidirectional=True)), runs[0], *runs, max_sizes={0: 4, 1: 9})


def test_lengths_that_the_model_counts():
    def model(m, ids):
        lengths = (ids != 0).sum(1).clamp(min=1)
        packed = pack_padded_sequence(m.embed(ids), lengths.tolist(), batch_first=True, enforce_sorted=False)
        return m.layer(packed)[1][-1]

    runs = [(torch.tensor(ids),) for ids in ([[3, 1, 0], [2, 2, 4]], [[1, 0, 0, 0, 0], [4, 3, 0, 0, 0]])]
    model = Layers(model, embed=nn.Embedding(5, 3), layer=nn.GRU(3, 4))
    matches_eager(model, runs[0], *runs, dynamic_shapes=(({1: Dim.DYNAMIC(min=1, max=6)},),))


def test_a_list_of_sequences():
    model = Layers(lambda m, *parts: m.layer(pack_sequence(parts, enforce_sorted=False))[1], layer=nn.LSTM(3, 4))
    matches_eager(model, (torch.randn(2, 3), torch.randn(4, 3)))


def test_a_sequence_that_comes_packed_is_refused():
    with pytest.raises(ExportError, match="pass the padded batch and its lengths"):
        rushlight.export(nn.GRU(3, 4), (pack_sequence([torch.randn(2, 3)]),))
