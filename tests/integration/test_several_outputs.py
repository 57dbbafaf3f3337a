"""A definition with a tuple of results, in every binding."""

import mindspore as ms
import numpy as np
import pytest
from helpers import FunctionCell, HessianVectorProduct, assert_close, make_tensor
from mindspore import Tensor, ops

from mindspore_losses._api.loss import Loss
from mindspore_losses._compiler import functions as F
from mindspore_losses._definitions.options import REDUCTION
from mindspore_losses._definitions.spec import LossSpec
from mindspore_losses._integration.dispatch import apply_loss


def define_outputs(x, y, *, reducer):
    error = x - y
    return F.reshape(F.reduce_sum(F.square(error), None), ()), F.sqrt(abs(error)), error > 0


class ThreeOutputs(Loss):
    """The second result has no finite gradient where the inputs are equal."""

    _spec = LossSpec("three_outputs", ("x", "y"), (REDUCTION,), define_outputs)

    def construct(self, x, y):
        return apply_loss(self, x, y)


def test_values(all_modes_and_backends):
    total, roots, is_positive = ThreeOutputs()(make_tensor([5, 1]), make_tensor([1, 1]))
    assert_close(total, 16)
    assert_close(roots, [2, 0])
    assert_close(is_positive, [True, False], dtype="bool")


@pytest.mark.parametrize("is_dynamic", [False, True])
def test_gradients_of_used_outputs_only(is_dynamic, all_modes_and_backends):
    loss = ThreeOutputs()

    def use_first(x, y):
        total, roots, _ = loss(x, y)
        return total, ops.stop_gradient(roots)

    def use_both(x, y):
        total, roots, _ = loss(x, y)
        return 3 * total + (8 * roots).sum()

    first_step, both_step = FunctionCell(ms.grad(use_first, 0, has_aux=True)), FunctionCell(ms.grad(use_both, (0, 1)))
    if is_dynamic:
        if ms.get_context("device_target") != "CPU" or ms.get_context("mode") != ms.GRAPH_MODE:
            pytest.skip("dynamic shapes need a graph, and MindSpore computes them on the CPU")
        for step in (first_step, both_step):
            step.set_inputs(*[Tensor(shape=[None], dtype=ms.float32)] * 2)
    first, _ = first_step(make_tensor([5, 1]), make_tensor([1, 1]))
    grad_x, grad_y = both_step(make_tensor([5, 1]), make_tensor([1, 2]))
    assert_close(first, [8, 0])
    assert_close(grad_x, [26, -10])
    assert_close(grad_y, [-26, 10])


def test_second_derivative(all_modes_and_backends):
    loss = ThreeOutputs()

    def use_both(x, y):
        total, roots, _ = loss(x, y)
        return total + 32 * roots.sum()

    product = HessianVectorProduct(FunctionCell(use_both))
    assert_close(product(make_tensor([5, 2]), make_tensor([1, 1]), make_tensor([1, 1])), [1, -6])


def test_vmap(all_modes_and_backends):
    mapped = FunctionCell(ms.vmap(ThreeOutputs()))
    total, roots, _ = mapped(make_tensor([[5, 1], [1, 10]]), make_tensor(np.ones((2, 2))))
    assert_close(total, [16, 81])
    assert_close(roots, [[2, 0], [0, 3]])
