"""Compilation, higher derivatives, `jvp` and `vmap`."""

import sys

import mindspore as ms
import numpy as np
import pytest
from helpers import (
    FunctionCell,
    HessianVectorProduct,
    VmapSum,
    assert_close,
    compute_gradient,
    make_normal,
    make_tensor,
    parametrize_losses,
    run_in_new_thread,
)
from mindspore import Tensor, nn, ops

from mindspore_losses import CrossEntropyLoss, L1Loss, RMSELoss, functional
from mindspore_losses._testing import LOSSES, Case, SampleInput, create_default_case, create_full_case
from mindspore_losses._testing.accuracy import compare_results, describe_failure

STEP_SIZE = 1e-6


def create_sample(name, seed=0):
    return SampleInput(create_default_case(name, options=LOSSES[name].options), seed)


@pytest.mark.parametrize("level", ["O0", "O1"])
def test_jit_levels(level, all_modes_and_backends):
    loss = L1Loss()

    @ms.jit(jit_level=level)
    def run_step(x, y):
        return ms.value_and_grad(loss, 0)(x, y)

    value, gradient = run_step(make_tensor([1, -3]), make_tensor([0, 0]))
    assert_close(value, 2)
    assert_close(gradient, [0.5, -0.5])


def test_eager_gradient_of_a_jit_function(backend):
    assert_close(ms.grad(ms.jit(functional.mse_loss), 0)(make_tensor([1, -3]), make_tensor([0, 0])), [1, -3])


@pytest.mark.parametrize("capture_mode", ["trace", "bytecode"])
def test_other_capture_modes(capture_mode, backend):
    if capture_mode == "bytecode" and sys.version_info >= (3, 12):
        pytest.skip("MindSpore has no bytecode capture on this Python")
    loss = L1Loss()
    compiled = ms.jit(lambda x, y: loss(x, y), capture_mode=capture_mode)
    for value in (1, 2, 3):
        assert_close(run_in_new_thread(compiled, make_tensor([value, -value]), make_tensor([0, 0])), value)


@ms.jit_class
class LossHolder:
    def __init__(self):
        self.loss = L1Loss()

    def compute_loss(self, x, y):
        return self.loss(x, y)


def test_jit_class(all_modes_and_backends):
    holder = LossHolder()

    @ms.jit
    def compute_loss(x, y):
        return holder.compute_loss(x, y)

    assert_close(compute_loss(make_tensor([1, -3]), make_tensor([0, 0])), 2)


def assert_close_to_finite_difference(actual, gradients):
    """Elements of a Hessian-vector product can cancel, so the tolerance includes a fraction of their typical size."""
    expected = (gradients[0] - gradients[1]) / (2 * STEP_SIZE)
    assert_close(actual, expected, rtol=1e-3, atol=1e-3 * np.abs(expected).mean() + 1e-9)


@parametrize_losses(lambda info: not info.is_kernel_wrapper)
def test_second_derivative(name, all_modes_and_backends):
    sample = create_sample(name)
    logits, direction, gradients = sample.inputs[0], make_normal(*sample.case.shape, seed=3), []
    actual = HessianVectorProduct(sample.create_loss())(*sample.create_tensors(), direction)
    for step in (STEP_SIZE, -STEP_SIZE):
        sample.inputs[0] = logits + step * direction.asnumpy().astype(np.float64)
        gradients.append(sample.compute_expected().gradients[0])
    assert_close_to_finite_difference(actual, gradients)


class BFloat16GradientSum(nn.Cell):
    def __init__(self):
        super().__init__()
        self.compute_gradient = ms.grad(RMSELoss(), 0)

    def construct(self, x, y):
        return self.compute_gradient(x.astype(ms.bfloat16), y).astype(ms.float32).sum()


def test_second_derivative_in_bfloat16(backend):
    actual = compute_gradient(BFloat16GradientSum(), make_tensor([3, 4]), make_tensor([0, 0], "bfloat16"))
    assert_close(actual, [0.0226, -0.0170], rtol=0.05)


class NonlinearWrapper(nn.Cell):
    """Has a nonzero second derivative before the loss and after it."""

    def __init__(self, loss):
        super().__init__()
        self.loss = loss

    def construct(self, x, y):
        return ops.exp(self.loss(x * x * x, y))


@pytest.mark.parametrize("name", ["mse", "relative_l2", "cross_entropy"])
def test_second_derivative_between_other_ops(name, all_modes_and_backends):
    sample, direction = SampleInput(Case(name, (6, 5), options=LOSSES[name].options)), make_normal(6, 5, seed=3)
    x, y, gradients = sample.inputs[0].astype(np.float64) / 2, sample.create_tensors()[1], []
    for step in (STEP_SIZE, -STEP_SIZE):
        shifted = x + step * direction.asnumpy().astype(np.float64)
        sample.inputs[0] = shifted**3
        expected = sample.compute_expected()
        gradients.append(np.exp(expected.value) * expected.gradients[0] * 3 * shifted**2)
    actual = HessianVectorProduct(NonlinearWrapper(sample.create_loss()))(make_tensor(x), y, direction)
    assert_close_to_finite_difference(actual, gradients)


class JacobianVectorProduct(nn.Cell):
    def __init__(self, loss, other_inputs):
        super().__init__()
        self.loss, self.other_inputs = loss, other_inputs

    def compute_loss(self, x):
        return self.loss(x, *self.other_inputs)

    def construct(self, x, direction):
        return ms.jvp(self.compute_loss, x, direction)[1]


@parametrize_losses(lambda info: not info.is_kernel_wrapper)
@pytest.mark.slow_on_fallback_backends
def test_jvp(name, all_modes_and_backends):
    sample = create_sample(name)
    (x, *other_inputs), direction = sample.create_tensors(), make_normal(*sample.case.shape, seed=3)
    terms = sample.compute_expected().gradients[0] * direction.asnumpy()
    actual = JacobianVectorProduct(sample.create_loss(), tuple(other_inputs))(x, direction)
    assert_close(actual, terms.sum(), atol=3e-5 * np.abs(terms).sum())


@parametrize_losses(lambda info: not info.is_kernel_wrapper)
@pytest.mark.slow_on_fallback_backends
@pytest.mark.slow_in_graph_mode
def test_vmap_inside_and_outside_grad(name, mode, backend):
    samples = [create_sample(name, seed) for seed in range(2)]
    inputs = [Tensor(np.stack(arrays)) for arrays in zip(*(sample.inputs for sample in samples), strict=True)]
    loss = samples[0].create_loss()
    values, inner_gradients = FunctionCell(ms.vmap(ms.value_and_grad(loss, 0)))(*inputs)
    for gradients in (inner_gradients, compute_gradient(VmapSum(loss), *inputs)):
        for index, sample in enumerate(samples):
            results = [Tensor(np.array(batch.asnumpy()[index])) for batch in (values, gradients)]
            assert describe_failure(compare_results(sample, sample.compute_reference(), results)) is None


@pytest.mark.slow
@pytest.mark.parametrize("name", ["huber", "cross_entropy", "nll", "soft_dice", "ssim", "total_variation"])
def test_vmap_with_shared_labels_and_mask(name):
    sample = SampleInput(create_full_case(name))
    loss, (first, *shared) = sample.create_loss(), sample.create_tensors()

    def compute_loss(x):
        return loss(x, *shared)

    arrays = [first.asnumpy(), 0.5 * first.asnumpy()]
    batches = ms.vmap(ms.value_and_grad(compute_loss, 0))(Tensor(np.stack(arrays)))
    for index, array in enumerate(arrays):
        sample.inputs[0] = array
        results = [Tensor(np.array(batch.asnumpy()[index])) for batch in batches]
        assert describe_failure(compare_results(sample, sample.compute_reference(), results)) is None


def test_result_feeds_other_ops(all_modes_and_backends):
    loss = CrossEntropyLoss(reduction="none")

    def compute_focal_loss(x, y):
        terms = loss(2 * x, y)
        return (terms * (1 - ops.exp(-terms))).sum() + loss(x, y).sum()

    assert_close(
        compute_gradient(compute_focal_loss, make_tensor([[0, 0]]), make_tensor([0], "int32")), [[-1.346574, 1.346574]]
    )
