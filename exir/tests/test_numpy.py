from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils import _pytree as pytree

import rushlight
from rushlight import ExportError
from rushlight.exir.capture.refusals import UntraceableError
from rushlight.exir.capture.substitutes.arrays import Array
from rushlight.exir.tests.matching import Layers, assert_matches, matches_eager

WINDOW = np.hanning(6)[1:-1]


def matches(function, *shapes, **options):
    runs = [(torch.randn(shape),) for shape in shapes or [(3, 4)] * 2]
    return matches_eager(function, runs[0], *runs, **options)


def on_array(function):
    return lambda x: [torch.as_tensor(result) for result in function(x.detach().cpu().numpy())]


def test_a_step_between_layers():
    def compress(m, x):
        x = m.layer(x)
        return torch.from_numpy(np.log1p(np.abs(x.numpy()))) * x.sign()

    matches(Layers(compress, layer=nn.Linear(4, 4)), (3, 4), (1, 4), (5, 4), max_sizes={0: 5})


def test_dtypes_are_numpys():
    def results(a):
        small = (a * 10).astype(np.int8)
        yield from (a * 2.0, a * np.float64(2), a + WINDOW, WINDOW.astype("f") - a, a**2, 2**a, -a, a > 0)
        yield from (small / 2, small // 3, small + 1, small * a, small.astype(np.int32) * a, np.sqrt(np.abs(small)))
        yield from (small.sum(), small.mean(), (a > 0).sum(0), np.where(a > 0, a, 0.0), np.maximum(a, 0), a % 0.3)
        yield from (np.clip(a, -1, 1), np.add(a, 1, dtype=np.float64), a.astype(float), (a > 0) * 0.5, a * a.max())

    matches(on_array(results), share=1e-3)


def test_functions_and_methods():
    def results(a):
        assert isinstance(a, np.ndarray)
        assert a.dtype == np.float32
        yield from (a.T @ a, a.dot(WINDOW), a.std(axis=1, keepdims=True), np.median(a, axis=1), a.argmax(-1))
        yield from (np.concatenate([a, a * 2], 1), np.stack([a, -a]), np.pad(a, 1), np.diff(a), np.cumsum(a, 0))
        yield from (np.sort(a), np.argsort(a, 0), np.linalg.norm(a, axis=1), np.abs(np.fft.rfft(a)), a.round(1))
        yield from (a.reshape(len(a), 2, -1).transpose(2, 0, 1), np.add.reduce(a), np.maximum.reduce(a, 1), a.copy())
        yield from (np.einsum("ij,kj->ik", a, a), np.array([a.min(), a.max()]), np.expand_dims(a, 0), np.roll(a, 1))
        yield from (np.pad(a, ((0, 1), (5, 2)), mode) for mode in ("edge", "wrap", "reflect", "symmetric"))

    matches(on_array(results))


def test_indexing():
    def results(a):
        yield from (a[..., ::-1].copy(), a[2:0:-1, None, -2::-2].copy(), a[a > 0], a[[2, 0], 1:], a[np.array([1]), 2])
        yield from (a[np.arange(3), a.argmax(1)], a[a[:, 0].argmin()], *(row * 2 for row in a))

    matches(on_array(results))


def test_writes_reach_what_shares_the_memory_and_nothing_else():
    def model(x):
        x = x * 1
        shared, copied, cast = np.asarray(x), np.array(x), x.numpy().astype(np.float32)
        shared[shared < 0] = 0
        shared[:, 1] += 2
        copied *= 3
        cast -= 1
        first = shared[0, 0]
        first += 5
        made = np.zeros((2, 4), np.float32)
        made[0] = copied[1]
        made += cast[2]
        kept = torch.tensor(copied)
        np.exp(copied, out=copied)
        return x, kept, torch.tensor(first), x.new_tensor(made), torch.tensor(copied, dtype=torch.float64)

    matches(model)


@pytest.mark.filterwarnings("ignore:__array_wrap__")
def test_tensors_beside_arrays():
    def model(x):
        a = x.numpy()
        order = np.argsort(a[0])
        return np.tanh(x), np.sqrt(2) * x, x / np.float64(3), x * a.astype(float).max(), x * WINDOW, x[:, order]

    matches(model)


def test_an_array_as_an_output():
    def model(x):
        return {"scores": np.exp(x.numpy()), "best": x.numpy().argmax()}

    x = torch.randn(4)
    outputs = rushlight.load(rushlight.export(model, torch.randn(4)).buffer)(x)
    assert_matches(outputs, [x.exp(), x.argmax()])


def test_numpy_on_constants_is_left_alone():
    functions = np.asarray, np.zeros, torch.from_numpy
    matches(lambda x: x * torch.from_numpy(np.interp(np.arange(4), [0, 3], np.ones(2))).float())
    assert (np.asarray, np.zeros, torch.from_numpy) == functions


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda a: np.unwrap(a), "numpy.unwrap"),
        (lambda a: np.add(a, 1, where=a > 0, out=a), r"add\(..., where=\)"),
        (lambda a: np.add(a, 1, out=WINDOW), "made elsewhere"),
        (lambda a: np.float32(a), "needs the memory"),
        (lambda a: np.array([len(a.tobytes())]), "ndarray.tobytes"),
    ],
)
def test_what_can_not_be_followed_is_named(function, message):
    with pytest.raises(ExportError, match=rf"test_numpy.py:\d+ \(\(lambda a.*{message}.*torch's functions"):
        rushlight.export(lambda x: torch.from_numpy(function(x.numpy())), torch.randn(4))


AWKWARD = np.array([-2.5, -0.996, -0.0, 0, 0.5, 1.5, 3, np.nan, np.inf], np.float32)
UFUNCS = {item for item in vars(np).values() if isinstance(item, np.ufunc) and not item.signature}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_functions_agree_with_numpy_on_awkward_values():
    compared = 0
    for function in [*UFUNCS, np.angle, np.fix, np.round, np.sort, np.cumsum, lambda a: np.median(a[:6])]:
        operands = [np.roll(AWKWARD, 3 * index) for index in range(getattr(function, "nin", 1))]
        try:
            expected = function(*operands)
            results = function(*(Array(torch.tensor(operand)) for operand in operands))
        except (TypeError, UntraceableError):  # It is not for floats, or is refused.
            continue
        for result, wanted in zip(pytree.tree_leaves(results), pytree.tree_leaves(expected), strict=True):
            np.testing.assert_allclose(result.tensor.numpy(), wanted, rtol=1e-5, err_msg=str(function), strict=True)
        compared += 1
    assert compared > 70


def test_a_number_that_does_not_fit_the_array_is_compared_as_it_is():
    runs = [(torch.tensor(values, dtype=torch.uint8),) for values in ([1, 2], [200, 255])]
    matches_eager(on_array(lambda a: [a > 300, a < 256, a * float(a.max())]), runs[0], *runs)


def writes_to_the_reversed(a):
    backwards = a[::-1]
    backwards[backwards > 100] = 0
    return [a]


def writes_to_the_original(a):
    backwards = np.flip(a)
    a[a > 100] = 0
    return [backwards.copy()]


@pytest.mark.parametrize("function", [writes_to_the_reversed, writes_to_the_original])
def test_a_write_that_a_reversed_view_would_share_is_refused(function):
    with pytest.raises(ExportError, match="reversed array"):
        matches(on_array(lambda a: function(a.copy())))


def test_exports_in_several_threads_leave_numpy_as_it_was():
    zeros = np.zeros
    with ThreadPoolExecutor() as pool:
        programs = list(pool.map(lambda n: rushlight.export(on_array(lambda a: [a * n]), torch.ones(1)), range(3)))
    assert [rushlight.load(program.buffer)(torch.ones(1))[0][0] for program in programs] == [0, 1, 2]
    assert np.zeros is zeros
