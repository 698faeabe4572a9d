"""`quantize="auto"`, judged on inputs that export never saw."""

import math
import re

import pytest
import torch
from torch import nn

import rushlight
from rushlight import exir
from rushlight.exir.tests.matching import kernels_of
from rushlight.exir.verify.bridge import from_numpy


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def auto(model, inputs, **options):
    return rushlight.export(model, inputs, quantize="auto", **options)


def distance(got, expected):
    return float((torch.as_tensor(got) - expected.detach()).norm() / expected.detach().norm())


def worst(program, model, make, part=lambda y: y):
    module = rushlight.load(program.buffer)
    return max(distance(part(module(x)), part(model(x))) for x in [make() for _ in range(20)])


def mlp(depth=3):
    return nn.Sequential(*[item for _ in range(depth) for item in (nn.Linear(128, 128), nn.GELU())])


def rows():
    return torch.randn(32, 128)


def convolutions():
    layers = [nn.Conv2d(3, 48, 3), nn.ReLU(), nn.Conv2d(48, 48, 3), nn.ReLU(), nn.Conv2d(48, 64, 1)]
    return nn.Sequential(*layers)


def transformer():
    layer = nn.TransformerEncoderLayer(64, 4, 128, batch_first=True)
    return nn.Sequential(nn.Embedding(500, 64), layer, nn.Linear(64, 48)).eval()


class Then(nn.Module):
    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        for name, layer in layers.items():
            self.add_module(name, layer)

    def forward(self, x):
        return self.function(self, x)


def two(function):
    return Then(function, a=nn.Linear(128, 128), b=nn.Linear(128, 128))


MODELS = {
    "mlp": (mlp, rows),
    "one row": (mlp, lambda: torch.randn(1, 128)),
    "convolutions": (convolutions, lambda: torch.randn(1, 3, 12, 12)),
    "transformer": (transformer, lambda: torch.randint(500, (2, 12))),
}


@pytest.mark.parametrize("max_error", [0.002, 0.01, 0.05])
@pytest.mark.parametrize("calibrated", [False, True], ids=["example", "calibration"])
@pytest.mark.parametrize("case", MODELS)
def test_fresh_inputs_are_within_the_budget(case, calibrated, max_error):
    build, make = MODELS[case]
    model, calibration = build(), ((make(),) for _ in range(24)) if calibrated else None
    program = auto(model, make(), max_error=max_error, calibration=calibration, verify=max_error == 0.01)
    assert worst(program, model, make) <= max_error
    assert 0 < program.quantization.error <= max_error
    assert not program.quantization.left_in_float


@pytest.mark.parametrize(("mode", "count"), [("int8", 32), ("int4", 1)])
def test_it_takes_the_fastest_single_mode_that_is_within_the_budget(mode, count):
    model, make = nn.Sequential(nn.Linear(512, 512), nn.GELU(), nn.Linear(512, 512)), lambda: torch.randn(count, 512)
    error = worst(rushlight.export(model, make(), quantize=mode), model, make)
    assert set(auto(model, make(), max_error=error * 1.3).quantization.formats.values()) == {mode}


@pytest.mark.parametrize(("width", "count"), [(768, 32), (128, 1)], ids=["many rows", "in the cache"])
def test_four_bits_are_not_taken_where_eight_are_faster(width, count):
    assert set(
        auto(nn.Linear(width, width), torch.randn(count, width), max_error=0.5).quantization.formats.values()
    ) == {"int8"}


def test_what_costs_no_time_is_made_small():
    model = nn.Sequential(nn.Embedding(1000, 128), nn.Linear(128, 128))
    assert auto(model, torch.randint(1000, (64,)), max_error=0.3).quantization.formats == {"0": "int4", "1": "int8"}


def test_a_budget_that_no_format_keeps_gives_float():
    model = mlp()
    program = auto(model, rows(), max_error=1e-6)
    assert program.quantization.left_in_float == ["0", "2", "4"]
    assert worst(program, model, rows) <= 1e-6


def test_the_layer_that_matters_gets_the_bits_and_the_report_says_why(caplog):
    model = two(lambda self, x: self.a(x) + 0.05 * self.b(x))
    program = auto(model, rows(), max_error=0.002)
    report = program.quantization
    assert report.formats == {"a": "int16", "b": "int8"}
    assert report.error == pytest.approx(worst(program, model, rows), rel=0.2)
    # It has measured what each does to the output, and not to its own result.
    assert float(report.reasons["b"].split()[1].rstrip(",")) == pytest.approx(0.05 * report.losses["b"], rel=0.6)
    assert "int8 would add 0.0" in report.reasons["a"]
    assert "no format is faster" in report.reasons["b"]
    assert (report.max_error, report.checked_on) == (0.002, "12 made-up inputs")
    assert f"a: {report.reasons['a']}" in caplog.text


def test_each_output_is_held_to_its_own_norm():
    model = two(lambda self, x: (1000 + self.a(x), self.b(x) / 1000))
    assert auto(model, rows(), max_error=0.002).quantization.formats == {"a": "int8", "b": "int16"}


@pytest.mark.parametrize(
    "mask",
    [
        lambda y: y.masked_fill(torch.arange(128) >= 64, -math.inf),
        lambda y: y.masked_fill(torch.arange(128) >= 64, torch.finfo(y.dtype).min),
        lambda y: y.masked_fill(torch.arange(128) == 127, -100),
        lambda y: y - 1e4 * (torch.arange(128) >= 64),
    ],
    ids=["infinity", "the least float", "one", "added"],
)
def test_a_mask_hides_no_error(mask):
    model = two(lambda self, x: mask(self.b(self.a(x))))
    program = auto(model, rows(), max_error=0.002)
    assert set(program.quantization.formats.values()) == {"int16"}
    assert worst(program, model, rows, lambda y: y[:, :64]) <= 0.002


def test_the_scores_behind_labels_are_held_to_the_budget():
    model = two(lambda self, x: (1000 + self.a(x), self.b(x).argmax(1)))
    assert auto(model, rows(), max_error=0.002).quantization.formats == {"a": "int8", "b": "int16"}


def test_a_step_with_no_derivative_hides_no_error():
    model = two(lambda self, x: self.b((self.a(x) * 64).round()))
    assert worst(auto(model, rows(), max_error=0.005), model, rows) <= 0.005


@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_values_whose_squares_float32_cannot_hold(scale):
    report = auto(nn.Linear(128, 128, bias=False), rows() * scale, max_error=0.02).quantization
    assert report.formats == {"weight": "int8"}


def test_one_number_as_the_output():
    model = nn.Sequential(mlp(), nn.Linear(128, 1))
    program = auto(model, torch.randn(1, 128))
    assert worst(program, model, lambda: torch.randn(1, 128)) <= 0.01
    assert program.quantization.quantized_bytes > 0


@pytest.mark.parametrize("case", ["mlp", "transformer"])
def test_an_example_of_zeros_only_stands_for_a_shape(case):
    build, make = MODELS[case]
    model = build()
    assert worst(auto(model, torch.zeros_like(make()), max_error=0.005), model, make) <= 0.005


def test_static_arithmetic_needs_real_inputs_to_be_checked_on():
    build, make = MODELS["convolutions"]
    model = build()

    def report(calibration):
        return auto(model, make(), max_error=0.2, calibration=calibration).quantization

    assert "int8-static" not in report(None).formats.values()
    assert "int8-static" not in report([(make(),)]).formats.values()
    calibrated = report([(make(),) for _ in range(24)])
    assert calibrated.formats["2"] == calibrated.formats["4"] == "int8-static"
    assert calibrated.checked_on == "12 held-out inputs"


def test_the_check_sees_clipping_since_it_takes_other_batches():
    model, samples = nn.Conv2d(48, 48, 1), [(torch.randn(1, 48, 12, 12),) for _ in range(12)]
    for scale, expected in (1, "int8-static"), (10, "int8"):
        # Every other batch is held out.
        calibration = [(x * (scale if index % 2 else 1),) for index, (x,) in enumerate(samples)]
        report = auto(model, samples[0], max_error=0.2, calibration=calibration).quantization
        assert report.formats == {"weight": expected}


def test_one_large_batch_is_cut_up():
    program = auto(mlp(), rows()[:4], max_sizes={0: 256}, calibration=[(torch.randn(200, 128),)])
    assert program.quantization.checked_on == "12 held-out inputs"


def test_outliers_are_equalized_only_for_the_formats_that_gain():
    loud = torch.ones(128).index_fill(0, torch.tensor([5]), 30)
    model = nn.Linear(128, 128)
    model.weight.data /= loud
    for max_error, equalized, calls in (0.02, ["weight"], 2), (0.005, [], 1):
        program = auto(model, rows() * loud, max_error=max_error)
        assert (program.quantization.equalized, len(kernels_of(program))) == (equalized, calls)
        assert worst(program, model, lambda: rows() * loud) <= max_error


def test_layers_that_are_kept_or_never_reached_stay_in_float():
    layers = {name: nn.Linear(128, 128) for name in "abc"}
    model = Then(lambda self, x: torch.cond(x.abs().sum() > 0, self.a, self.b, (self.c(x).abs(),)), **layers)
    report = auto(model, rows(), keep_float=["c"]).quantization
    assert sorted(report.left_in_float) == ["b.weight", "c"]
    assert "no input reaches it" in report.reasons["b.weight"]
    assert "keep_float" in report.reasons["c"]


def test_a_loop_is_not_run_on_made_up_inputs():
    def loop(self, x):
        return torch.while_loop(lambda y: y.abs().sum() < 1e4, lambda y: (y * 2,), (self.a(x),))[0]

    report = auto(Then(loop, a=nn.Linear(128, 128)), rows(), max_error=0.05).quantization
    assert report.formats == {"a": "int8"}
    assert report.checked_on.startswith("the example")


@torch.library.custom_op("auto_test::probabilities", mutates_args=())
def probabilities(x: torch.Tensor) -> torch.Tensor:
    if not torch.allclose(x.sum(1), torch.ones(())):
        raise ValueError("the rows must add up to 1")
    return x.clone()


probabilities.register_fake(torch.empty_like)


def test_a_model_that_takes_no_made_up_input_has_half_the_budget():
    model, x = Then(lambda self, x: self.a(probabilities(x)), a=nn.Linear(128, 128, bias=False)), rows().softmax(1)

    def report(max_error):
        graph = exir.trace(model, (x,))
        lowered = exir.lower(graph, quantize="auto", max_error=max_error, custom_operators=[probabilities])
        return exir.emit(lowered).quantization

    loose = report(0.5)
    assert (loose.formats, loose.checked_on.split(",")[0]) == ({"a": "int8"}, "the example")
    assert report(loose.error * 1.9).formats == {"a": "int16"}


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head, self.count = nn.Linear(512, 512), nn.Linear(512, 2048), nn.Buffer(torch.zeros(()))

    def forward(self, x):
        self.count += 1
        return self.head(self.body(x)[-1:])


def test_a_decoder_runs_its_head_for_each_token_that_it_writes():
    report = auto(Decoder(), torch.randn(64, 512), max_sizes={0: 128}, max_error=1e-6, verify=False).quantization
    # It has four fifths of the weights, and 16 bits halve the time that reading them takes.
    assert re.search(r"int16 would add \S+ to save (3\d|40)% of the time", report.reasons["head"])


class Memo(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.decoder = nn.Linear(128, 128), nn.Linear(128, 128)
        self.memory = nn.Buffer(torch.zeros(32, 128))

    def write(self, x):
        self.memory.copy_(self.encoder(x))
        return x.sum()

    def read(self, x):
        return self.memory + 0.01 * self.decoder(x)


def test_an_error_that_one_method_leaves_for_another():
    model = Memo()
    program = auto(model, {"write": (rows(),), "read": (rows(),)}, max_error=0.002)
    assert program.quantization.formats["encoder"] == "int16"
    module, x = rushlight.load(program.buffer), rows()
    module.run("write", [x])
    model.write(x)
    assert distance(module.run("read", [x])[0], model.read(x)) <= 0.002


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_choice_is_the_same_in_any_grad_mode_and_from_lower(mode):
    model, x = two(lambda self, x: self.a(x) + 0.05 * self.b(x)), rows()
    with mode():
        program = exir.emit(exir.lower(exir.trace(model, (x,)), quantize="auto", max_error=0.002))
    assert program.quantization == auto(model, x, max_error=0.002).quantization


def test_a_model_with_no_layers():
    program = auto(nn.Tanh(), rows())
    assert (program.quantization.formats, program.quantization.error) == ({}, 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *[({"max_error": bad}, "above 0 and below 1") for bad in (0, -0.1, 1, 5, math.nan, math.inf, True, "0.01")],
        ({"quantize": "int8", "max_error": 0.01}, 'only quantize="auto" keeps to a max_error'),
        ({"quantize": None, "max_error": 0.1}, "but quantize is None"),
        ({"backend": "xnnpack"}, '"xnnpack" backend can\'t express quantize="auto"'),
        ({"backend": "portable"}, '"portable" backend can\'t express quantize="auto"'),
        ({"calibration": []}, "calibration is empty"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(rushlight.ExportError, match=message):
        rushlight.export(mlp(1), rows(), **{"quantize": "auto", **options})


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_a_model_in_16_bit_floats(dtype):
    model = mlp().to(dtype)
    program, x = auto(model, rows().to(dtype), max_error=0.05), rows().to(dtype)
    assert set(program.quantization.formats.values()) == {"int8"}
    assert distance(from_numpy(rushlight.load(program.buffer)(x)).float(), model(x).float()) <= 0.05


class Around(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.inner, self.function = mlp(2), function

    def forward(self, *inputs):
        return self.function(self.inner, *inputs)


def test_a_check_that_sees_no_error_does_not_lift_the_budget():
    model, x = Around(lambda f, x, gate: x + f(x) * gate), rows()
    program = auto(model, (x, torch.zeros(32, 1, dtype=torch.long)), max_error=2e-4)
    gate = torch.ones(32, 1, dtype=torch.long)
    assert distance(rushlight.load(program.buffer)(x, gate), model(x, gate)) < 2e-4


@pytest.mark.parametrize(
    "function",
    [
        lambda f, x: (f(x) > 5).float().T,
        lambda f, x: (f(x) / 100).round(),
        lambda f, x: torch.cond(x.sum() > -1e9, lambda x: f(x).argmax(-1), lambda x: x.argmax(-1), (x,)),
    ],
    ids=["mask", "round", "branch"],
)
def test_the_floats_behind_any_label_are_held_to_the_budget(function):
    report = auto(Around(function), rows(), max_error=1e-3).quantization
    assert set(report.formats.values()) == {"int16"}
    assert 0 < report.error < 1e-3
