import io
import warnings

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor, nn

import rushlight
from rushlight import ExportError
from rushlight.exir.tests.matching import Layers, assert_matches, matches_eager

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")


def reloaded(module):
    file = io.BytesIO()
    torch.jit.save(module, file)
    return torch.jit.load(io.BytesIO(file.getvalue()))


FORMS = {
    "traced": lambda module, *inputs: torch.jit.trace(module, inputs),
    "scripted": lambda module, *_: torch.jit.script(module),
    "traced and loaded": lambda module, *inputs: reloaded(torch.jit.trace(module, inputs)),
    "scripted and loaded": lambda module, *_: reloaded(torch.jit.script(module)),
    "frozen": lambda module, *_: torch.jit.freeze(torch.jit.script(module)),
}


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.front = nn.Sequential(nn.Conv1d(1, 4, 3, padding=1), nn.BatchNorm1d(4), nn.ReLU(), nn.Dropout())
        self.layers = nn.ModuleList([nn.Linear(4, 4), nn.LayerNorm(4)])
        self.lstm = nn.LSTM(4, 4, batch_first=True)

    def forward(self, audio):
        x = F.interpolate(self.front(audio), scale_factor=2.0).transpose(1, 2)
        for layer in self.layers:
            x = x + layer(x) * 0.5
        batch, steps, width = x.shape
        x = self.lstm(x)[0].reshape(batch * steps, 2, width // 2) / width**0.5
        return x + torch.arange(x.size(0), dtype=x.dtype, device=x.device)[:, None, None], x.argmax(-1)


@pytest.mark.parametrize("form", FORMS)
def test_a_whole_model_keeps_its_sizes_dynamic(form):
    runs = [(torch.randn(batch, 1, length),) for batch, length in [(2, 5), (1, 9), (3, 2)]]
    model = FORMS[form](Tagger().eval(), *runs[0])
    module = rushlight.load(rushlight.export(model, runs[0], max_sizes={"audio": {0: 3, 2: 9}}).buffer)
    for (audio,) in runs:
        assert_matches(module(audio=audio), model(audio))


@pytest.mark.parametrize("form", ["traced", "scripted and loaded"])
def test_a_part_of_a_model(form):
    x = torch.randn(1, 1, 8)
    front = FORMS[form](nn.Sequential(nn.Conv1d(1, 3, 3), nn.BatchNorm1d(3)).eval(), x)
    matches_eager(Layers(lambda m, x: m.head(m.front(x).mean(-1)), front=front, head=nn.Linear(3, 2)), (x,))


def pyramid(x: Tensor, levels: int = 2, mask: Tensor | None = None) -> dict[str, Tensor]:
    if x.dim() != 2:
        raise ValueError(f"expected 2 axes, got {x.dim()}")
    if mask is not None:
        x = x * mask
    parts: list[Tensor] = []
    for level in range(1, levels + 1):
        parts.append(x.view([len(x), -1, level]).sum(2))
    with torch.no_grad():
        scale = torch.tensor([1.0, 2.0]).sum()
    return {"all": torch.cat(parts, 1) * scale, "last": parts[-1].view(x.size()[0], -1)}


def test_functions():
    def halves(x):
        return x.view(x.size(0) * 2, x.shape[1] // 2)

    scripted, traced = torch.jit.script(pyramid), torch.jit.trace(halves, torch.randn(3, 4))
    runs = [(torch.randn(n, 4),) for n in (3, 1, 5)]
    matches_eager(lambda x: scripted(traced(x), mask=x[0, :2]), runs[0], *runs, max_sizes={0: 5})
    assert_matches(rushlight.load(rushlight.export(scripted, runs[0]).buffer)(*runs[0]), pyramid(*runs[0]))
    with pytest.raises(ExportError, match=r"test_torchscript.py:\d+.*expected 2 axes, got 1"):
        rushlight.export(lambda x: scripted(x), torch.ones(4))


def limit(x):
    if x.isnan().any():
        raise ValueError("the input has a NaN")
    peak = x.abs().max()
    return x / peak if peak > 1000 else x


def test_branches_on_data():
    runs = [(torch.rand(4) * gain,) for gain in (1, 1e5)]
    scripted = torch.jit.script(limit)
    with warnings.catch_warnings(action="error", category=UserWarning):
        program = matches_eager(lambda x: scripted(x), runs[0], *runs)
    with pytest.raises(rushlight.RunError, match="the input has a NaN"):
        rushlight.load(program.buffer)(torch.full([4], torch.nan))


class Stream(nn.Module):
    def __init__(self, counts=False):
        super().__init__()
        self.total = nn.Buffer(torch.zeros(3))
        self.last = torch.ones(3)
        self.calls, self.step = 0, int(counts)

    def forward(self, x):
        self.total += x
        change, self.last = x - self.last, x * 2
        self.calls += self.step
        return self.total + change + self.calls

    @torch.jit.export
    def peek(self, x):
        return self.total * x


@pytest.mark.parametrize("wrap", [lambda part: part, nn.Sequential], ids=["whole", "part"])
def test_state(wrap):
    stream = reloaded(torch.jit.script(Stream()))
    runs = [(torch.randn(3),) for _ in range(3)]
    matches_eager(wrap(stream), runs[0], *runs)
    assert_matches([stream.total, stream.last], [torch.zeros(3), torch.ones(3)])


def test_methods_share_state():
    stream, x = torch.jit.script(Stream()), torch.randn(3)
    module = rushlight.load(rushlight.export(stream, {"forward": x, "peek": x}).buffer)
    module(x)
    assert_matches(module.run("peek", [x]), [x * x])


def test_a_counter_is_refused():
    with pytest.raises(ExportError, match="changes calls"):
        rushlight.export(torch.jit.script(Stream(counts=True)), torch.randn(3))


@pytest.mark.parametrize("options", [{}, {"norm_first": True, "activation": "gelu"}], ids=str)
def test_attention_on_its_fast_path(options):
    layer = torch.jit.script(nn.TransformerEncoderLayer(8, 2, 8, batch_first=True, **options).eval())
    attention = torch.jit.script(nn.MultiheadAttention(8, 2, batch_first=True).eval())

    def model(x, padding):
        causal = torch.ones(4, 4).triu(1).bool()
        return layer(x, causal), layer(x, causal, padding), attention(x, x, x, padding)

    with warnings.catch_warnings(action="ignore"):
        runs = [(torch.randn(2, 4, 8), torch.arange(4) >= torch.tensor([[4], [n]])) for n in (2, 3)]
        matches_eager(model, runs[0], *runs)


def test_a_scripted_function_runs_as_its_python():
    def scale(x: torch.Tensor, factor: int | float) -> torch.Tensor:
        sizes = [x.size(1), x.size(0)]
        sizes.sort()
        return x * factor if isinstance(factor, int) else x / sizes[0]

    scripted = torch.jit.script(scale)
    matches_eager(lambda x: scripted(x, 2) + scripted(x, 2.0), (torch.randn(3, 2),))
