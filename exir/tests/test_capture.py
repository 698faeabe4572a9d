import collections
import copy
import dataclasses
import functools
import io
import warnings

import ml_dtypes
import numpy as np
import pytest
import torch
from torch import nn

import rushlight
from rushlight import ExportError
from rushlight.exir.tests.matching import BACKENDS, Function, assert_matches, matches_eager


def loaded(*args, **options):
    return rushlight.load(rushlight.export(*args, **options).buffer)


def test_a_model_in_training_mode_is_exported_in_eval_mode_and_left_alone():
    model = nn.Sequential(nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.Dropout(0.5), nn.BatchNorm2d(3))
    model[3].eval()
    before, x = copy.deepcopy(model.state_dict()), torch.randn(2, 2, 5, 5)
    matches_eager(model, (x,))
    assert [layer.training for layer in model] == [True, True, True, False]
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_examples_and_random_state_are_left_alone():
    x = torch.randn(5)
    before, random_state = x.clone(), torch.get_rng_state()
    rushlight.export(Function(lambda x: x.mul_(2) + torch.rand(5)), x)
    assert torch.equal(x, before)
    assert torch.equal(torch.get_rng_state(), random_state)


def test_one_tensor_given_twice_is_two_inputs():
    x = torch.randn(3)
    matches_eager(lambda a, b: a - 2 * b, (x, x), (torch.randn(3), torch.randn(3)), verify=False)


@pytest.mark.parametrize(
    "example",
    [
        torch.randn(4, 3).T,
        torch.randn(3, 4, requires_grad=True),
        torch.randn(1, 4).expand(3, 4),
        np.ones((3, 4), ">f4"),
        [torch.randn(3, 4)],
    ],
    ids=["transposed", "requires_grad", "expanded", "big_endian", "list"],
)
def test_examples_as_users_make_them(example):
    model, x = nn.Linear(4, 2), torch.randn(3, 4)
    assert_matches(loaded(model, example)(x), model(x))


class Keywords(nn.Module):
    def forward(self, x, mask=None, scale=1.0, mode="sum", extra=None):
        y = x * mask * scale
        return {"total": y.sum() if mode == "sum" else y.mean(), "parts": [y, (x, 3, None)]}


def test_keywords_and_nested_outputs():
    x, mask = torch.randn(3), torch.randn(3)
    module = loaded(Keywords(), x, kwargs=collections.UserDict(scale=2.0, mask=mask, mode="mean"))
    expected = Keywords()(x, mask, 2.0, "mean")
    for outputs in module(x, mask=mask, scale=2.0, mode="mean"), module(x, mask, 2.0, "mean"):
        assert list(outputs) == ["total", "parts"]
        assert isinstance(outputs["parts"], list)
        assert isinstance(outputs["parts"][1], tuple)
        assert_matches(outputs, expected)
    with pytest.raises(rushlight.RunError, match="scale"):
        module(x=x, mask=mask, scale=3.0, mode="mean")


@dataclasses.dataclass
class Detections:
    boxes: torch.Tensor
    scores: torch.Tensor


torch.export.register_dataclass(Detections)
Pair = collections.namedtuple("Pair", "low high")


def test_a_dataclass_comes_back_as_a_mapping_and_a_named_tuple_as_a_tuple():
    x = torch.randn(3)
    outputs = loaded(Function(lambda x: (Detections(x + 1, x * 2), Pair(x.min(), x.max()), x.max(0))), x)(x)
    assert_matches(outputs, [{"boxes": x + 1, "scores": x * 2}, (x.min(), x.max()), tuple(x.max(0))])
    assert list(outputs[0]) == ["boxes", "scores"]
    assert isinstance(outputs[1], tuple)


def test_a_transformers_output_class_comes_back_as_a_mapping():
    from transformers import GPT2Config, GPT2LMHeadModel

    model = GPT2LMHeadModel(GPT2Config(vocab_size=50, n_positions=16, n_embd=16, n_layer=1, n_head=2)).eval()
    ids = torch.randint(50, (2, 5))
    outputs = loaded(model, kwargs={"input_ids": ids})(input_ids=ids)
    assert_matches(outputs["logits"], model(ids).logits)
    assert model.config.use_cache


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_exported_program_from_a_file(backend):
    model, x = nn.Sequential(nn.Linear(4, 3), nn.GELU()).eval(), torch.randn(5, 4)
    file = io.BytesIO()
    torch.export.save(torch.export.export(model, (x,), dynamic_shapes=({0: torch.export.Dim("n", max=9)},)), file)
    module = loaded(torch.export.load(file), backend=backend)
    for rows in 1, 5, 9:
        x = torch.randn(rows, 4)
        assert_matches(module(x), model(x))


def test_a_compiled_module_and_a_plain_function():
    model, x = nn.Linear(4, 2), torch.randn(3, 4)
    assert_matches(loaded(torch.compile(model, backend="eager"), x)(x), model(x))
    assert_matches(loaded(lambda x: model(x).relu(), x)(x), model(x).relu())


@pytest.mark.parametrize("backend", BACKENDS)
def test_models_with_no_work_or_no_inputs(backend):
    x = torch.randn(2, 2)
    matches_eager(lambda a, b: (a, b, a), (x, x + 1), backend=backend)
    matches_eager(lambda unused: torch.ones(3) * 2, (x,), backend=backend)
    matches_eager(lambda: torch.arange(4), (), backend=backend)
    matches_eager(lambda x: x + 1, (torch.zeros(0, 3),), backend=backend)


def test_a_recurrent_layer_exports_without_warnings():
    with warnings.catch_warnings(action="error", category=UserWarning):
        matches_eager(nn.GRU(3, 4, bidirectional=True), (torch.randn(3, 2, 3),))


@pytest.mark.parametrize("wrap", [lambda net: lambda x: net(x), functools.partial], ids=["closure", "partial"])
def test_a_module_that_a_function_calls_is_exported_in_eval_mode(wrap):
    net, x = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout(0.5)), torch.randn(3, 4)
    module = loaded(wrap(net), x)
    assert net.training
    assert net[1].num_batches_tracked == 0
    assert_matches(module(x), net.eval()(x))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("wrap", [lambda net: net, lambda net: lambda x: net(x)], ids=["module", "closure"])
def test_dropout_that_the_user_switched_on_stays_on(wrap, backend):
    net, x = nn.Sequential(nn.Linear(4, 64), nn.Dropout(0.5)).eval(), torch.randn(1, 4)
    net[1].train()
    with pytest.warns(UserWarning, match="dropout in training mode"):
        module = loaded(wrap(net), x, backend=backend)
    assert not np.array_equal(module(x), module(x))
    assert (net.training, net[1].training) == (False, True)


def test_the_model_is_traced_without_gradients():
    matches_eager(lambda x: x * (2 if torch.is_grad_enabled() else 3), (torch.randn(3),))


class Pooled(nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2, **options)

    def forward(self, x, padding):
        return self.encoder(x, src_key_padding_mask=padding).mean(1)


@pytest.mark.parametrize(
    "options", [{}, {"norm": nn.LayerNorm(8)}, {"mask_check": False}, {"enable_nested_tensor": False}], ids=str
)
def test_an_encoder_with_padding_matches_the_fast_path(options):
    masks = [torch.arange(5) >= torch.tensor(lengths)[:, None] for lengths in ([5, 5], [5, 2], [3, 1, 4], [2])]
    masks.append(torch.tensor([[0, 1, 0, 0, 1], [0, 0, 0, 1, 1]]).bool())
    runs = [(torch.randn(len(mask), 5, 8), mask) for mask in masks]
    matches_eager(Pooled(**options), runs[0], *runs, max_sizes={0: 4, 1: 6})


def test_an_encoder_with_a_causal_mask():
    encoder = Pooled().encoder.eval()
    inputs = torch.randn(2, 4, 8), nn.Transformer.generate_square_subsequent_mask(4)
    matches_eager(lambda x, mask: encoder(x, mask, is_causal=True), inputs)


@pytest.mark.parametrize("options", [{}, {"nhead": 1}, {"activation": torch.tanh}, {"norm_first": True}], ids=str)
@pytest.mark.parametrize("is_causal", [False, True])
def test_a_layer_treats_other_masks_than_the_examples_as_eager_does(options, is_causal):
    layer = nn.TransformerEncoderLayer(8, **{"nhead": 2} | options, dim_feedforward=16, batch_first=True).eval()
    causal = nn.Transformer.generate_square_subsequent_mask(4)
    masks = [causal, causal + torch.eye(4).roll(-1, 1) / 2, causal.T, causal.index_fill(0, torch.tensor(2), -torch.inf)]
    runs = [(torch.randn(2, 4, 8), mask) for mask in masks]
    matches_eager(lambda x, mask: layer(layer(x, mask, is_causal=is_causal), mask), runs[0], *runs)


@pytest.mark.parametrize("need_weights", [False, True])
def test_attention_with_a_row_that_is_all_padding(need_weights):
    attention = nn.MultiheadAttention(8, 2, batch_first=True).eval()
    runs = [(torch.randn(2, 3, 8), torch.arange(3) >= torch.tensor([[3], [length]])) for length in (2, 0)]
    matches_eager(lambda x, padding: attention(x, x, x, padding, need_weights)[0], runs[0], *runs)


def test_a_fast_path_that_disagrees_with_the_plain_one_is_named():
    class Halved(nn.TransformerEncoderLayer):
        def _ff_block(self, x):
            return super()._ff_block(x) / 2

    with pytest.raises(ExportError, match="set_fastpath_enabled"):
        rushlight.export(Halved(8, 2, 16, batch_first=True), torch.randn(2, 4, 8))


def test_a_builtin_on_a_bfloat16_array():
    x = np.ones(3, ml_dtypes.bfloat16)
    assert_matches(loaded(torch.neg, x)(x), -torch.ones(3, dtype=torch.bfloat16))


def test_a_model_made_under_inference_mode():
    with torch.inference_mode():
        model, x = nn.Sequential(nn.Linear(3, 3), nn.LayerNorm(3)), torch.randn(2, 3)
        expected = model(x)
        assert_matches(loaded(model, x)(x), expected)
    assert_matches(loaded(model, x)(x), expected)


def test_an_exported_program_in_training_mode_gets_a_warning():
    exported = torch.export.export(nn.BatchNorm1d(3), (torch.randn(4, 3),))
    with pytest.warns(UserWarning, match="batch_norm in training mode"):
        rushlight.export(exported)


@pytest.mark.parametrize("backend", BACKENDS)
def test_numbers_as_operands(backend):
    def model(x, i):
        exact = 1 - i, 7 // (i + 1), -7 % (i + 1), i > 0.5, (x > 0) + True, i.to(torch.uint8) + 300
        return *exact, 2**x, i / 2, i * 1.5, x * x[0].item(), 0.1 % x, torch.where(x > 0, x, 0), x[1].item() * 2

    matches_eager(model, (torch.randn(3, dtype=torch.float64), torch.arange(3)), backend=backend, share=1e-6)


def test_complex_numbers_as_operands():
    matches_eager(lambda x: (x * 2j).exp() + (1 + 1j), (torch.randn(4),))


def test_the_program_keeps_the_weights_that_the_model_had():
    model, x = nn.Embedding(5, 4), torch.tensor([1, 3])
    expected = model(x).detach().clone()
    program = rushlight.export(model, x, verify=False)
    model.weight.data.zero_()
    assert_matches(rushlight.load(program.buffer)(x), expected)


@pytest.mark.parametrize(
    ("model", "inputs", "options", "message"),
    [
        (nn.Linear, torch.ones(2), {}, "expected an nn.Module"),
        (nn.Linear(2, 2), (), {}, "missing a required argument"),
        (nn.Linear(2, 2), torch.ones(3), {}, "tracing the model failed"),
        (nn.Linear(2, 2), object(), {}, "an example must be a tensor"),
        (nn.Linear(2, 2), {"input": torch.ones(2)}, {}, "kwargs="),
        (nn.Linear(2, 2, device="meta"), torch.ones(2), {}, "weight is on meta"),
        (nn.LazyLinear(2), torch.ones(2), {}, "lazy"),
        (nn.Linear(2, 2), torch.ones(2), {"backend": "gpu"}, "backend must be.*'gpu'"),
        (nn.Linear(2, 2), torch.ones(2), {"metadata": {"version": 2}}, "strings only"),
        (Function(lambda x: {(1, 2): x}), torch.ones(2), {}, "strings or ints"),
        (Function(lambda x: x + torch.ones(2)[torch.arange(3)]), torch.ones(3), {}, "the model itself fails"),
        (nn.ReLU(), np.array(["a"]), {}, "array of <U1"),
    ],
)
def test_mistakes_are_named(model, inputs, options, message):
    with pytest.raises(ExportError, match=message):
        rushlight.export(model, inputs, **options)


def test_a_layer_that_is_moved_to_where_it_is():
    class Router(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(4, 3)

        def forward(self, x):
            self.layer = self.layer.to(x.dtype).to(x.device)
            return self.layer(x)

    matches_eager(Router(), (torch.randn(2, 4),))
