"""Values that NumPy code computes inside a graph, whose types the compiler does not know."""

import mindspore as ms
import numpy as np
import pytest
from helpers import assert_close, make_normal, make_tensor
from mindspore import Tensor, nn, ops

import mindspore_losses as losses
from mindspore_losses import functional
from mindspore_losses._compat.probe import VERSION

pytestmark = [pytest.mark.slow_on_fallback_backends, pytest.mark.usefixtures("backend")]


def find_best_classes(scores):
    return Tensor.from_numpy(np.argmax(scores.asnumpy(), 1).astype(np.int32))


def test_sparse_labels():
    loss, scores = losses.SoftmaxCrossEntropyWithLogits(True, "mean"), make_normal(4, 19)

    @ms.jit
    def compute_loss(scores):
        return loss(scores, find_best_classes(scores))

    expected = nn.SoftmaxCrossEntropyWithLogits(True, "mean")(scores, find_best_classes(scores))
    assert_close(compute_loss(scores), expected)


@pytest.mark.skipif(VERSION < (2, 10), reason="on MindSpore 2.7 this program fails with the built-ins too")
def test_gradient_passes_an_input_of_unknown_type():
    def compute_loss(x):
        factor = Tensor.from_numpy(np.full_like(x.asnumpy(), 3))
        return functional.mse_loss(ops.mul(factor, x), factor, "sum")

    x = make_normal(4, 19)
    assert_close(ms.grad(ms.jit(compute_loss))(x), 18 * (x - 1), atol=1e-5)


def test_inputs_of_known_type_are_not_converted():
    loss = losses.SmoothL1Loss(reduction="sum")

    @ms.jit
    def compute_loss(x):
        return loss(x, Tensor.from_numpy(np.zeros_like(x.asnumpy())))

    assert_close(compute_loss(make_tensor([3.0, 4.0], "float64")), 6.0, dtype="float64")


def test_probabilities_for_cross_entropy():
    scores = make_normal(4, 19)

    @ms.jit
    def compute_loss(scores):
        return functional.cross_entropy(scores, Tensor.from_numpy(np.full_like(scores.asnumpy(), 1 / 19)))

    assert_close(compute_loss(scores), -ops.log_softmax(scores).asnumpy().mean())


def test_class_indices_for_cross_entropy_are_rejected():
    @ms.jit
    def compute_loss(scores):
        return functional.cross_entropy(scores, find_best_classes(scores))

    with pytest.raises(TypeError, match="For cross_entropy, the dtype of 'target' is unknown"):
        compute_loss(make_normal(4, 19))


def test_option_with_a_stated_dtype():
    def compute_loss(scores, labels):
        return functional.cross_entropy(scores, labels, ignore_index=Tensor(np.max(labels.asnumpy()), ms.int32))

    inputs = make_normal(4, 19), make_tensor([0, 7, 2, 7], "int32")
    assert_close(ms.jit(compute_loss)(*inputs), ops.cross_entropy(*inputs, ignore_index=7))
