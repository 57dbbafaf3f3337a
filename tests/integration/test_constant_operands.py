"""An operand that a built-in treats as a constant passes no gradient in the replacement either."""

import mindspore as ms
import numpy as np
import pytest
from helpers import FunctionCell, assert_close, compute_gradient, make_tensor
from mindspore import nn, ops

import mindspore_losses as losses
from mindspore_losses import functional

pytestmark = pytest.mark.usefixtures("all_modes_and_backends")


def compute_focal_bce(logits, labels):
    return functional.binary_cross_entropy_with_logits(logits, labels, (labels - logits.sigmoid()) ** 2)


def test_focal_weight_is_a_constant():
    logits, labels = make_tensor([0.5, -1, 2]), make_tensor([1, 1, 0])
    assert_close(compute_gradient(compute_focal_bce, logits, labels), [-0.018, -0.130, 0.228], atol=5e-4)


def add_binary_losses(module):
    def compute_loss(x, y, weight, pos_weight):
        return module.binary_cross_entropy_with_logits(x, y, weight, pos_weight, "sum") + module.binary_cross_entropy(
            x, y, weight, "sum"
        )

    return compute_loss


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("builtin", "replacement", "input_count"),
    [
        (add_binary_losses(ops), add_binary_losses(functional), 4),
        (nn.SoftmaxCrossEntropyWithLogits(), losses.SoftmaxCrossEntropyWithLogits(), 2),
    ],
    ids=["bce", "softmax"],
)
def test_gradients_of_all_operands_match_builtin(builtin, replacement, input_count):
    inputs = [make_tensor(x) for x in np.random.default_rng(0).dirichlet(np.full(19, 5), (input_count, 3))]
    positions = tuple(range(input_count))
    expected, actual = (FunctionCell(ms.grad(loss, positions))(*inputs) for loss in (builtin, replacement))
    assert not actual[-1].asnumpy().any()
    for gradient, expected_gradient in zip(actual, expected, strict=True):
        assert_close(gradient, expected_gradient, 1e-4, 1e-5)
