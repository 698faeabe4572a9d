import numpy as np
import pytest

from rushlight import RunError
from rushlight.text.sampling import Sampler
from rushlight.text.settings import Settings

PROBABILITIES = np.array([0.1, 0.4, 0.2, 0.3, 0.0])


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p", "weights"),
    [
        (0, None, 1, [0, 1, 0, 0, 0]),
        (1e-320, None, 1, [0, 1, 0, 0, 0]),
        (1, None, 1, [1, 4, 2, 3, 0]),
        (0.5, 99, 1, [1, 16, 4, 9, 0]),
        (1, 2, 1, [0, 4, 0, 3, 0]),
        (1, None, 0.75, [0, 4, 2, 3, 0]),
        (1, 3, 0.75, [0, 4, 0, 3, 0]),
        (1, None, 1e-9, [0, 1, 0, 0, 0]),
    ],
)
def test_tokens_come_as_often_as_they_should(temperature, top_k, top_p, weights):
    with np.errstate(divide="ignore"):
        logits = np.log(PROBABILITIES).astype(np.float32)
    sampler = Sampler(Settings(temperature, top_k, top_p), seed=0)
    counts = np.bincount([sampler.choose(logits) for _ in range(4000)], minlength=5)
    assert (counts > 0).tolist() == [weight > 0 for weight in weights]
    # Four standard deviations.
    np.testing.assert_allclose(counts / 4000, np.divide(weights, sum(weights)), atol=2 / 4000**0.5)


@pytest.mark.parametrize(
    "options", [(-1, None, 1, 0), (np.nan, None, 1, 0), (1, -1, 1, 0), (1, None, 0, 0), (1, 1, 1, -1)]
)
def test_wrong_options_are_refused(options):
    with pytest.raises(RunError, match="expected"):
        Sampler(Settings(*options[:-1]), options[-1])


def test_a_nan_is_no_token():
    with pytest.raises(RunError, match="nan"):
        Sampler(Settings(0), None).choose(np.array([1, np.nan], np.float32))
