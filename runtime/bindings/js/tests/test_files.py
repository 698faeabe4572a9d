"""The golden files, ExecuTorch's, and models large enough for every tile give their results in each host."""

import functools
import json

import numpy as np
import pytest
import torch
from torch import nn

import rushlight
from rushlight.tools.tests.stored_programs import CASES, CORPUS, GOLDEN, PROGRAMS, check_case, check_golden, short


def load(host, path, **options):
    data = path.with_suffix(".ptd")
    return host.load(path.read_bytes(), data=[data.read_bytes()] if data.exists() else [], **options)


def run_each(module, method, runs):
    return [module.run(method, inputs) for inputs in runs]


@pytest.mark.parametrize("path", PROGRAMS, ids=short)
def test_a_golden_program(any_host, path):
    module = load(any_host, path)
    check_golden(path, functools.partial(run_each, module))
    assert module["metadata"] == {"written by": path.parent.name}


@pytest.mark.parametrize("path", sorted(GOLDEN.glob("*/chat*.pte")), ids=short)
def test_a_golden_language_model(any_host, path):
    answer = any_host.load(path.read_bytes(), "text").generate("Hi", maxTokens=4, temperature=0)
    then = json.loads(path.with_suffix(".json").read_text())
    assert (answer["promptIds"], answer["tokenIds"]) == (then["prompt_ids"], then["token_ids"])


@pytest.mark.parametrize("path", sorted(GOLDEN.glob("*/task-embed.pte")), ids=short)
def test_a_golden_embedder(any_host, path):
    vectors = any_host.load(path.read_bytes(), "tasks").embed(["Otters sleep in holts.", "Bread"], promptName="query")
    np.testing.assert_allclose(np.ravel(vectors), json.loads(path.with_suffix(".json").read_text()), rtol=0, atol=1e-5)


@pytest.mark.parametrize("name", CASES)
def test_a_file_of_executorch(any_host, name):
    module = load(any_host, CORPUS / name / "model.pte")
    assert set(module["methods"]) == set(CASES[name]["methods"])
    check_case(name, functools.partial(run_each, module))


def images():
    def layer(channels, features, kernel, **options):
        return nn.Conv2d(channels, features, kernel, padding=kernel // 2, **options), nn.ReLU6()

    layers = *layer(3, 64, 3, stride=2), *layer(64, 72, 3), *layer(72, 72, 3, groups=72), *layer(72, 37, 1)
    return nn.Sequential(*layers, nn.MaxPool2d(2)), torch.randn(1, 3, 58, 62)


def tokens():
    return nn.TransformerEncoderLayer(192, 4, 800, activation="gelu", batch_first=True), torch.randn(1, 43, 192)


@functools.cache
def exported(build, mode):
    """The file, its input, and eager PyTorch's output."""
    torch.manual_seed(0)
    model, x = build()
    options = {"calibration": [(x,)]} if mode == "int8-static" else {}
    with torch.no_grad():
        file = rushlight.export(model.eval(), x, quantize=mode, verify=False, **options).buffer
        return file, x.numpy(), model(x).numpy()


@pytest.mark.parametrize("mode", [None, "int16", "int8", "int8-static", "int4"])
@pytest.mark.parametrize("build", [images, tokens])
def test_a_larger_model_is_as_near_to_pytorch_as_it_is_natively(any_processor, build, mode):
    """Hosts round the activations of int8 in one of two ways, as processors do."""
    file, x, expected = exported(build, mode)
    [one], [three] = (any_processor.load(file, threads=threads).run("forward", [x]) for threads in (1, 3))
    np.testing.assert_array_equal(one, three)
    error, native = (np.linalg.norm(y - expected) / np.linalg.norm(expected) for y in (one, rushlight.load(file)(x)))
    assert error < 2 * native + 1e-6


class Products(nn.Module):
    """Each height of a tile, and depths and widths that end in the middle of a word, a vector, a group and a panel."""

    SIZES = (1, 130, 37), (2, 33, 16), (3, 64, 70), (4, 259, 9), (5, 96, 48), (11, 515, 21), (13, 1026, 24)
    # Only some hosts round the inputs of layers this large to the bounds.
    LARGE = (1, 515, 70), (14, 1026, 37)

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(depth, width) for _, depth, width in self.SIZES + self.LARGE)

    def forward(self, *inputs):
        return [layer(x) for layer, x in zip(self.layers, inputs, strict=True)]


def products():
    within_bounds = [0.2 * torch.rand(rows, depth) - 0.1 for rows, depth, _ in Products.LARGE]
    for x in within_bounds:
        x[:, 0::32], x[:, 1::32] = 1, -0.1
    return Products(), (*(torch.randn(rows, depth) for rows, depth, _ in Products.SIZES), *within_bounds)


class Convolutions(nn.Module):
    def __init__(self):
        super().__init__()
        shapes = (20, 37, 1, 1, 1), (20, 24, 3, 1, 1), (20, 11, 3, 2, 1), (20, 20, 3, 1, 20), (20, 20, 5, 2, 20)
        self.layers = nn.ModuleList(
            nn.Conv2d(channels, features, kernel, stride, kernel // 2, groups=groups)
            for channels, features, kernel, stride, groups in shapes
        )

    def forward(self, x):
        return [layer(x) for layer in self.layers]


def convolutions():
    return Convolutions(), (torch.randn(1, 20, 17, 23),)


@functools.cache
def with_native_results(build, mode):
    torch.manual_seed(0)
    model, inputs = build()
    examples = tuple(map(torch.randn_like, inputs))  # With no outliers, which the export would even out.
    options = {"calibration": [examples]} if mode == "int8-static" else {}
    file = rushlight.export(model.eval(), examples, quantize=mode, verify=False, **options).buffer
    arrays = [x.numpy() for x in inputs]
    return file, arrays, rushlight.load(file)(*arrays)


@pytest.mark.parametrize(
    ("build", "mode"), [*((products, mode) for mode in (None, "int16", "int8", "int4")), (convolutions, "int8-static")]
)
@pytest.mark.parametrize("is_relaxed", [False, True])
def test_layers_of_odd_sizes_give_the_native_results(any_processor, build, mode, is_relaxed):
    file, inputs, expected = with_native_results(build, mode)
    module = any_processor.load(file, relaxedSimd=is_relaxed)
    if any_processor.name not in ("node", "webkit"):
        assert module["relaxedSimd"] == is_relaxed
    for output, native in zip(module.run("forward", inputs), expected, strict=True):
        np.testing.assert_allclose(output, native, rtol=0, atol=1e-5)


def test_without_relaxed_simd_every_host_gives_the_same_bits(node, chromium):
    file, x, _ = exported(tokens, None)
    modules = [host.load(file, relaxedSimd=False) for host in (node, chromium)]
    np.testing.assert_array_equal(*(module.run("forward", [x]) for module in modules))
    relaxed = chromium.load(file)
    assert (modules[1]["relaxedSimd"], relaxed["relaxedSimd"]) == (False, True)


UNARY = "exp expm1 log log1p log2 sqrt erf erfc lgamma sigmoid sin tan asin acos sinh tanh asinh acosh atanh round relu"


@functools.cache
def of_awkward_numbers(dtype):
    def functions(x):
        others = x.clamp(-1, 2), torch.maximum(x, x.flip(0)), x.half().float(), x.sort().values, x**3, x.fmod(2)
        return *(getattr(torch, name)(x) for name in UNARY.split()), *others

    awkward = [0, -0.0, 0.5, 1.5, 2.5, -3, 1e-40, 88, -100, 7e4, -8087.4921875, -3e19, np.inf, -np.inf, np.nan]
    x = torch.cat([torch.linspace(-9, 9, 50), torch.tensor(awkward)]).to(dtype)
    return rushlight.export(functions, x, verify=False).buffer, x.numpy(), functions(x)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.float64, 1e-12)], ids=str)
def test_functions_of_awkward_numbers(host, dtype, tolerance):
    """The C library is not the one that the other tests have."""
    file, x, expected = of_awkward_numbers(dtype)
    for index, (output, wanted) in enumerate(zip(host.load(file).run("forward", [x]), expected, strict=True)):
        np.testing.assert_allclose(
            output, wanted.numpy(), tolerance, atol=1e-37, strict=True, err_msg=f"output {index}"
        )


@pytest.mark.parametrize(("channels", "kernel", "stride"), [(6, 3, 1), (1030, 3, 2), (37, 5, 1), (8, 5, 2), (13, 7, 1)])
def test_the_depthwise_kernel_that_only_webassembly_has(node, channels, kernel, stride):
    layer = nn.Conv2d(channels, channels, kernel, stride, kernel // 2, groups=channels, bias=kernel == 3)
    x = torch.randn(2, channels, 6, 11)
    model = nn.Sequential(layer, nn.ReLU6())
    [y] = node.load(rushlight.export(model, x, verify=False).buffer).run("forward", [x.numpy()])
    np.testing.assert_allclose(y, model(x).detach().numpy(), rtol=0, atol=1e-5)
