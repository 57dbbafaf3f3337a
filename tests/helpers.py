"""Tensor factories, assertions and Cell wrappers that the tests share."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mindspore as ms
import numpy as np
import pytest
from mindspore import Tensor, nn

from mindspore_losses._testing import LOSSES, SampleInput, accuracy, devices

ROOT = Path(__file__).parent.parent
INF, NAN = float("inf"), float("nan")
# The losses that the native back end takes on a CPU.
NATIVE_CPU_LOSSES = {
    "binary_cross_entropy",
    "cross_entropy",
    "softmax_cross_entropy",
    "bce",
    "kl_div",
    "softmax_focal",
    "soft_dice",
    "ssim",
    "multi_scale_ssim",
    "multi_label_soft_margin",
    "token_log_probs",
    "linear_cross_entropy",
    "linear_token_log_probs",
}
FAST_TIER_LOSSES = ("huber", "cross_entropy")


def select_losses(predicate):
    """The names of the losses whose `LossInfo` satisfies `predicate`."""
    return [name for name, info in LOSSES.items() if predicate(info)]


def parametrize_losses(predicate=lambda info: True, is_sampled=True):
    """Parametrize `name`. `FAST_TIER_LOSSES` run on every back end, and the others on two, in the slow tier."""
    other_marks = [pytest.mark.slow, pytest.mark.one_fallback] + [pytest.mark.sampled_loss] * is_sampled
    parameters = [
        pytest.param(name, marks=[] if name in FAST_TIER_LOSSES else other_marks) for name in select_losses(predicate)
    ]
    return pytest.mark.parametrize("name", parameters)


def skip_unsupported_dtype(dtype):
    device = ms.get_context("device_target")
    if "float" in dtype and dtype not in devices.get_float_dtypes(device):
        pytest.skip(f"{dtype} is not supported on {device}")


def make_tensor(values, dtype="float32"):
    skip_unsupported_dtype(dtype)
    return Tensor(np.asarray(values).astype(dtype))


def make_normal(*shape, seed=0):
    return make_tensor(np.random.default_rng(seed).standard_normal(shape))


def assert_close(actual, expected, rtol=3e-5, atol=0.0, dtype=None):
    actual = actual.asnumpy()
    expected = expected.asnumpy() if isinstance(expected, Tensor) else np.asarray(expected)
    assert actual.shape == expected.shape
    assert dtype in (None, actual.dtype.name)
    np.testing.assert_allclose(actual.astype(np.float64), expected.astype(np.float64), rtol=rtol, atol=atol)


def assert_matches_reference(case, interface="class", seed=0):
    sample = SampleInput(case, seed)
    failure = accuracy.describe_failure(accuracy.compute_errors(sample, sample.create_loss(interface)))
    assert failure is None, f"{failure}: {case}"


def assert_training_step_matches_reference(case):
    sample = SampleInput(case)
    failure = accuracy.describe_failure(accuracy.compute_training_errors(sample, sample.create_loss()))
    assert failure is None, f"{failure}: {case}"


class FunctionCell(nn.Cell):
    """Runs a function in the current mode."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def construct(self, *inputs):
        return self.function(*inputs)


class HessianVectorProduct(nn.Cell):
    """Takes the inputs of `loss` and then a vector. Differentiates twice with respect to the first input."""

    def __init__(self, loss):
        super().__init__()
        self.loss = loss

    def compute_loss(self, x, other_inputs):
        return self.loss(x, *other_inputs)

    def compute_directional_derivative(self, x, other_inputs, direction):
        return (ms.grad(self.compute_loss, 0)(x, other_inputs) * direction).sum()

    def construct(self, *inputs):
        return ms.grad(self.compute_directional_derivative, 0)(inputs[0], inputs[1:-1], inputs[-1])


class VmapSum(nn.Cell):
    """Maps `loss` over the first axis of every input, and sums the results."""

    def __init__(self, loss):
        super().__init__()
        self.mapped_loss = ms.vmap(FunctionCell(loss))

    def construct(self, *inputs):
        return self.mapped_loss(*inputs).sum()


def compute_gradient(loss, *inputs, position=0):
    return FunctionCell(ms.grad(loss, position))(*inputs)


def run_in_new_thread(function, *inputs):
    """Tracing reads the source of every caller, and a pytest-xdist worker has callers without source."""
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(function, *inputs).result()


def run_python(*arguments, timeout=900, **options):
    return subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, timeout=timeout, **options
    )


def get_python_output(*arguments, **options):
    result = run_python(*arguments, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout
