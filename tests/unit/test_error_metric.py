"""Negative controls: the comparison with the references must reject wrong results."""

import numpy as np
import pytest
from helpers import INF, NAN
from mindspore import Tensor

from mindspore_losses._testing import LOSSES, Case, SampleInput, create_full_case
from mindspore_losses._testing.accuracy import compare_results, compute_relative_error, describe_failure
from mindspore_losses._testing.reference import TermSum


def find_failure(sample, *results):
    tensors = [Tensor(np.asarray(result, np.float32)) for result in results]
    return describe_failure(compare_results(sample, sample.compute_reference(), tensors))


def test_zeroed_small_gradient_elements_are_rejected():
    sample = SampleInput(Case("cross_entropy", (7, 70001)))
    value, (gradient, _) = sample.compute_expected()
    assert find_failure(sample, value, gradient) is None
    # A metric relative to the largest element accepts this mutation.
    is_small = np.abs(gradient) < 3e-5 * np.abs(gradient).max()
    assert is_small.mean() > 0.85
    assert "gradient of input 0" in find_failure(sample, value, np.where(is_small, 0, gradient))


@pytest.mark.parametrize("name", LOSSES)
def test_one_wrong_element_is_rejected(name):
    sample = SampleInput(create_full_case(name))
    value, (gradient, *_) = sample.compute_expected()
    assert find_failure(sample, value, gradient) is None
    assert "value" in find_failure(sample, value * 1.01, gradient)
    median_magnitude = np.quantile(np.abs(gradient[gradient != 0]), 0.5, method="lower")
    mutated = gradient.copy()
    mutated.flat[np.argmax(np.abs(gradient) == median_magnitude)] *= 1.05
    assert "gradient" in find_failure(sample, value, mutated)


def test_wrong_dtype_is_rejected():
    sample = SampleInput(Case("l1", (3,), "float16"))
    assert "inf" in find_failure(sample, sample.compute_expected().value)


@pytest.mark.parametrize(
    ("actual", "expected", "error"),
    [
        ([1e6, 1], [1e6, 2], 0.5),
        ([NAN, INF, 0], [NAN, INF, 0], 0),
        ([NAN], [1], INF),
        ([1], [NAN], INF),
        ([1], [INF], INF),
        ([INF], [1], INF),
        ([1e-20], [0], INF),
        ([0], [1e-40], 0),
        ([1, 1], [1], INF),
    ],
)
def test_relative_error(actual, expected, error):
    assert compute_relative_error(np.array(actual, np.float32), np.array(expected, np.float64)) == error


def test_cancellation_allowance_is_local_and_has_float32_precision():
    expected = TermSum.wrap(np.array([1.0, 1e-3])) - np.array([1.0, 0.0])
    assert compute_relative_error(np.array([1e-6, 1e-3], np.float32), expected) == pytest.approx(5e-7)
    assert compute_relative_error(np.array([0, 1e-3 + 1e-6], np.float32), expected) > 9e-4
    assert compute_relative_error(np.array([5e-4, 1e-3], np.float16), expected) > 1e-3
